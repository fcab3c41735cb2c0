"""The ops that run as generated kernels: a whole region, and the base of those that can be a part of one."""

from abc import abstractmethod
from collections import Counter
from functools import lru_cache
from typing import Any

from mila.backend.contracts import primitives as contracts
from mila.backend.core import DeviceContext, Ints, Operation
from mila.backend.policy import create_operation
from mila.backend.regions import Region
from mila.graph.op import Op, Single
from mila.graph.tensor import Node, Tensor

Kinds = tuple[tuple[Ints, str], ...]
"""The shapes and dtypes of a node's inputs, and then of its output."""


class _Fused(Op):
    def label(self, node: Node) -> str:
        """Its reductions first, and then its other functions, each once."""
        code = sorted(node.settings["region"].code, key=lambda each: each.span is None)
        counts = Counter(each.function for each in code if each.function not in ("load", "store", "constant", "cast"))
        names = [f"{name}×{count}" if count > 1 else name for name, count in counts.items()]
        return f"region[{' '.join(names) or 'copy'}]"

    def updated_slots(self, node: Node) -> list[int | None]:
        return list(node.settings["continued"])

    def overwritable(self, node: Node, index: int) -> list[Tensor]:
        if (slot := node.settings["continued"][index]) is not None:
            return [node.inputs[slot]]
        return _overwritable(node, node.settings["region"], index)


region = _Fused(contracts.region)


class Fusible(Single):
    """A pass joins it with its neighbours. Alone, it runs as a region of one instruction."""

    @abstractmethod
    def alone(self, kinds: Kinds, **settings: Any) -> Region: ...

    def build(self, node: Node, context: DeviceContext) -> Operation[Any]:
        operation = create_operation("region", context, owner=node.owner)
        operation.build(*node.specs, region=self._region(node), outputs=(node.outputs[0].spec,), continued=(None,))
        return operation

    def overwritable(self, node: Node, index: int) -> list[Tensor]:
        return _overwritable(node, self._region(node), index)

    def _region(self, node: Node) -> Region:
        return _alone(self, tuple((x.shape, x.dtype) for x in (*node.inputs, *node.outputs)), **node.settings)


@lru_cache(maxsize=4096)
def _alone(op: Fusible, kinds: Kinds, **settings: Any) -> Region:
    return op.alone(kinds, **settings)


def _overwritable(node: Node, code: Region, index: int) -> list[Tensor]:
    if node.overwritable is None:
        node.overwritable = code.overwritable([y.size for y in node.outputs])
    out, candidates = node.outputs[index].spec, (node.inputs[slot] for slot in node.overwritable[index])
    return [x for x in candidates if x.size == out.size and x.spec.itemsize == out.itemsize]

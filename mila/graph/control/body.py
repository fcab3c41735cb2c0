"""`Body`: the nodes of a loop or a branch, as a function of their inputs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

from mila.graph import primitives
from mila.graph.scope import Tape, scope, scoped
from mila.graph.tensor import Node, Tensor
from mila.graph.trace import Trace, needed

Values: TypeAlias = dict[Any, Any]
"""For some tensors, those that stand in their places. Any other stands for itself."""


@dataclass(frozen=True, eq=False)
class Body:
    """It is closed: its nodes read its inputs, each other's results and constants, and touch no variable."""

    trace: Trace
    inputs: tuple[Tensor, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Any, ...]

    def __call__(self, *arguments: Tensor) -> list[Any]:
        """Does its work here: in the open trace, or at once."""
        values = dict(zip(self.inputs, arguments, strict=True))
        replay(self.nodes, values)
        return looked_up(values, self.outputs)

    @cached_property
    def can_fault(self) -> bool:
        return any(node.op.contract.checks for node in self.nodes)

    def needed_for(self, outputs: Iterable[int]) -> tuple[list[Node], set[int]]:
        """The nodes that its effects and these outputs need, and the positions of the inputs that they do."""
        nodes, read = needed(self.nodes, (self.outputs[index] for index in outputs))
        return nodes, {slot for slot, x in enumerate(self.inputs) if x in read}


def looked_up(values: Values, tensors: Sequence[Any]) -> list[Any]:
    return list(map(values.get, tensors, tensors))


def replay(nodes: Iterable[Node], values: Values) -> None:
    """Emits the nodes again, and adds their results to `values`. They stay on their own tapes, and join those open."""
    tapes = scope.tapes
    with scoped(owner=scope.owner, tapes=tapes):
        for node in nodes:
            scope.owner, scope.tapes = node.owner, (*tapes, *map(Tape, node.tapes))
            again = node.op.emit(node.on(looked_up(values, node.inputs)))
            values.update(zip(node.results, again.results, strict=False))  # An eager node may save more.


def is_light(node: Node) -> bool:
    """Whether it can join a region, and so costs little more than the memory that it reads."""
    op = node.op
    is_composite = op.dissolves or (op.body is not None and op.rule is not None and not op.contract.checks)
    return op.pointwise or op.moves or op.is_view or is_composite or op in (primitives.split, primitives.reduce)

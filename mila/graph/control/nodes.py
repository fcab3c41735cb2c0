"""The ops of loops and branches. Their contracts say what they take and give."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from mila.backend.contracts import control as contracts
from mila.backend.core import Operation
from mila.graph import primitives
from mila.graph.control.body import Body
from mila.graph.op import Buffers, Op, only_read_once
from mila.graph.scope import eagerly
from mila.graph.tensor import Node, Tensor


class Control(Op):
    """Its carries are its first inputs and outputs, and are updated in place."""

    interpret: Callable[..., Sequence[Tensor]]
    """Gives its outputs for inputs that have values, by a loop or a branch in Python."""

    def bodies(self, node: Node) -> tuple[Body, ...]:
        return (node.settings["body"],)

    def arguments(self, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        """Those of a node's inputs that its bodies have an input for."""
        return inputs

    def with_bodies(self, node: Node, bodies: Sequence[Body]) -> dict[str, Any]:
        """The node's settings, with other bodies."""
        return node.settings | {"body": bodies[0]}

    def needs(self, settings: dict[str, Any], wanted: set[int]) -> tuple[set[int], set[int]]:
        """The outputs that it must compute to give those wanted, and the inputs that it then reads."""
        carries = set(range(settings["carries"]))
        while True:
            _, inputs = settings["body"].needed_for(wanted)
            if inputs & carries <= wanted:
                return wanted, inputs | (wanted & carries)
            wanted = wanted | (inputs & carries)

    def run(self, node: Node) -> None:
        with eagerly():
            for output, value in zip(node.outputs, self.interpret(*node.inputs, **node.settings), strict=True):
                output.share(primitives.zeros(output.shape, output.dtype) if value is None else value)

    def has_effect(self, node: Node) -> bool:
        return any(inner.op.has_effect(inner) for body in self.bodies(node) for inner in body.nodes)

    def label(self, node: Node) -> str:
        counts = (sum(not inner.op.is_view for inner in body.nodes) for body in self.bodies(node))
        turns = f"{node.settings['length']} × " if "length" in node.settings else ""
        return f"{self.name}[{turns}{' or '.join(map(str, counts))} operations]"

    def overwritable(self, node: Node, index: int) -> list[Tensor]:
        return only_read_once(node, node.inputs[index : index + 1]) if index < node.settings.get("carries", 0) else []

    def enqueue(self, node: Node, operation: Operation[Any], buffers: Buffers) -> None:
        outputs, inputs = list(map(buffers, node.outputs)), list(map(buffers, node.inputs))
        for carry, first in zip(outputs[: node.settings.get("carries", 0)], inputs, strict=False):
            if carry.address != first.address:
                operation.context.copy(carry, first)
        operation.forward(*outputs, *inputs)


class _Scan(Control):
    def interpret(
        self, *inputs: Tensor, body: Body, carries: int, sequences: int, length: int, reverse: bool, **_: Any
    ) -> Sequence[Tensor]:
        state, constants, slices = inputs[:carries], inputs[carries + sequences :], []
        for turn in reversed(range(length)) if reverse else range(length):
            outputs = body(*state, *(x[turn] for x in inputs[carries : carries + sequences]), *constants)
            state = tuple(outputs[:carries])
            slices.append([y[None] for y in outputs[carries:]])
        stacks = zip(*(reversed(slices) if reverse else slices), strict=True)
        return *state, *(primitives.concatenate(*parts, axis=0) for parts in stacks)


class _Repeat(Control):
    def needs(self, settings: dict[str, Any], wanted: set[int]) -> tuple[set[int], set[int]]:
        return super().needs(settings, wanted | {0})

    def interpret(self, *inputs: Tensor, body: Body, carries: int, **_: Any) -> Sequence[Tensor]:
        state: Sequence[Tensor] = inputs[:carries]
        while state[0]:
            state = body(*state, *inputs[carries:])
        return state


class _Branch(Control):
    def bodies(self, node: Node) -> tuple[Body, ...]:
        return tuple(node.settings["bodies"])

    def arguments(self, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        return inputs[1:]

    def with_bodies(self, node: Node, bodies: Sequence[Body]) -> dict[str, Any]:
        return {"bodies": tuple(bodies)}

    def needs(self, settings: dict[str, Any], wanted: set[int]) -> tuple[set[int], set[int]]:
        return wanted, {0, *(slot + 1 for body in settings["bodies"] for slot in body.needed_for(wanted)[1])}

    def interpret(self, index: Tensor, *operands: Tensor, bodies: Sequence[Body]) -> Sequence[Tensor]:
        return bodies[int(index)](*operands)


scan, repeat, branch = _Scan(contracts.scan), _Repeat(contracts.repeat), _Branch(contracts.branch)


def all_nodes(nodes: Sequence[Node]) -> Iterator[Node]:
    """These, and those in their bodies."""
    for node in nodes:
        yield node
        for body in node.op.bodies(node) if isinstance(node.op, Control) else ():
            yield from all_nodes(body.nodes)

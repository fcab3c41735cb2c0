"""The node that runs the `backward` kernels of an earlier node's operation."""

from collections.abc import Hashable, Sequence
from typing import Any

from mila import dtypes
from mila.backend.core import DeviceContext, Operation
from mila.backend.core.contract import Contract, like
from mila.graph.op import Buffers, Gradients, Op, only_read_once, same_as_input, targets
from mila.graph.tensor import Node, Tensor, blanks


class Backward(Op):
    """Inputs: the gradients of the forward node's outputs, what `backward` reads, the parameters, and what was saved.

    Outputs: a gradient, or None, for each input that the forward contract differentiates and each parameter.
    Its setting `forward` is a copy of the forward node, tied to no graph, from which it builds its own operation.
    """

    def of(self, forward: Node, output_gradients: Gradients, wanted: Sequence[bool]) -> Gradients:
        """The gradients of the inputs of `forward`."""
        contract = forward.op.contract
        named = {name: (x,) for name, x in zip(contract.inputs, forward.inputs, strict=True)} | {"out": forward.outputs}
        reads = [x for name in (*contract.backward_reads, *contract.parameters) for x in named[name]]
        first_parameter = len(forward.inputs) - len(contract.parameters)

        def gradient(slot: int) -> Tensor:
            x = forward.inputs[slot]
            return Tensor(like(x.spec, dtypes.accumulator(x.dtype) if slot >= first_parameter else x.dtype))

        gradients = {slot: gradient(slot) if wanted[slot] else None for slot in contract.gradient_slots}
        copy = forward.on(blanks(forward.inputs))
        if not forward.replaced_class:
            copy.binding = None  # Or a cached operation would keep the layer alive.
        inputs, settings = (*output_gradients, *reads, *forward.saved), {"forward": copy}
        self.emit(Node(self, inputs, settings, tuple(gradients.values())))
        return [gradients.get(slot) for slot in range(len(forward.inputs))]

    def label(self, node: Node) -> str:
        return f"{forward_of(node).op.name}.backward"

    def signature(self, node: Node) -> Hashable:
        forward = forward_of(node)
        kinds = [None if x is None else x.dtype for x in (*node.inputs, *node.outputs)]
        return None if (own := forward.op.signature(forward)) is None else (self, own, *kinds)

    def build(self, node: Node, context: DeviceContext) -> Operation[Any]:
        return forward_of(node).op.build(forward_of(node), context)

    def enqueue(self, node: Node, operation: Operation[Any], buffers: Buffers) -> None:
        gradients, inputs = targets(node, buffers), [buffers(x) for x in node.inputs]
        first_saved, count = len(inputs) - len(operation.saved_state), len(operation.contract.parameters)
        operation.bind(inputs[first_saved - count : first_saved], gradients[len(gradients) - count :])
        operation.place_saved(inputs[first_saved:])
        operation.backward(*gradients[: len(gradients) - count], *inputs[: first_saved - count])

    def overwritable(self, node: Node, index: int) -> list[Tensor]:
        forward = forward_of(node)
        name = forward.op.contract.gradient_overwrites
        if index or name is None:
            return super().overwritable(node, index)
        slot = 0 if name == "dout" else len(forward.outputs) + forward.op.contract.backward_reads.index(name)
        return only_read_once(node, [node.inputs[slot]])

    def accumulates(self, node: Node, index: int, context: DeviceContext) -> bool:
        forward = forward_of(node)
        contract = forward.op.contract
        name = contract.inputs[contract.gradient_slots[index]]
        return name in contract.parameters or (
            name in contract.accumulates and forward.op.absorbs("addend", forward, context)
        )


backward = Backward(Contract(same_as_input), name="backward")


def forward_of(node: Node) -> Node:
    """The forward node that a backward node differentiates. Any other node stands for itself."""
    forward: Node = node.settings["forward"] if node.op is backward else node
    return forward

"""The node that runs the `backward` kernels of an earlier node's operation."""

from collections.abc import Sequence
from typing import Any

from mila import dtypes
from mila.backend.core.context import DeviceContext
from mila.backend.core.contract import Contract, like
from mila.backend.core.operation import Operation
from mila.graph.op import Buffers, Gradients, Op, only_read_once, same_as_input, targets
from mila.graph.tensor import Node, Tensor


class Backward(Op):
    """Inputs: the forward node's state, its outputs' gradients, what `backward` reads, and the parameters.

    Outputs: a gradient, or None, for each input that the forward contract differentiates and each parameter.
    """

    def of(self, forward: Node, output_gradients: Gradients, wanted: Sequence[bool]) -> Gradients:
        """The gradients of the inputs of `forward`."""
        contract = forward.op.contract
        named = {name: (x,) for name, x in zip(contract.inputs, forward.inputs, strict=True)} | {"out": forward.outputs}
        reads = [x for name in (*contract.backward_reads, *contract.parameters) for x in named[name]]
        first_parameter = len(forward.inputs) - len(contract.parameters)

        def spec(slot: int) -> Any:
            x = forward.inputs[slot]
            return like(x.spec, dtypes.accumulator(x.dtype) if slot >= first_parameter else x.dtype)

        specs = [spec(slot) if wanted[slot] else None for slot in contract.gradient_slots]
        settings = {"forward": contract, "outputs": len(forward.outputs), "wanted": tuple(wanted)}
        node = self.emit((forward.state, *output_gradients, *reads), settings, specs)
        gradients = dict(zip(contract.gradient_slots, node.outputs, strict=True))
        return [gradients.get(slot) for slot in range(len(forward.inputs))]

    def label(self, node: Node) -> str:
        return f"{node.settings['forward'].type}.backward"

    def build(self, node: Node, context: DeviceContext, training: bool) -> Operation[Any]:
        operation: Operation[Any] = node.inputs[0].operation
        return operation

    def enqueue(self, node: Node, operation: Operation[Any], buffers: Buffers) -> None:
        count = len(operation.contract.parameters)
        gradients, inputs = targets(node, buffers), [buffers(x) for x in node.inputs[1:]]
        operation.bind(inputs[len(inputs) - count :], gradients[len(gradients) - count :])
        operation.backward(*gradients[: len(gradients) - count], *inputs[: len(inputs) - count])

    def overwritable(self, node: Node, index: int) -> list[Tensor]:
        contract: Contract = node.settings["forward"]
        name = contract.gradient_overwrites
        if index or name is None:
            return super().overwritable(node, index)
        slot = 1 if name == "dout" else 1 + node.settings["outputs"] + contract.backward_reads.index(name)
        return only_read_once(node, [node.inputs[slot]])

    def accumulates(self, node: Node, index: int) -> bool:
        contract: Contract = node.settings["forward"]
        return contract.inputs[contract.gradient_slots[index]] in (*contract.accumulates, *contract.parameters)


backward = Backward(Contract(same_as_input), name="backward")

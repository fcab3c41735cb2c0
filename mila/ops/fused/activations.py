"""ReLU, GELU, softmax and the sum of a residual."""

from mila.backend.contracts import fused as contracts
from mila.backend.portable.activations import gelu_gate, gelu_slope
from mila.compiler.composed import composed
from mila.graph import Node, Tensor, as_dtype, elementwise
from mila.graph.elementwise import scalar, where
from mila.graph.op import Gradients, Single, composite, fused, same_as_input
from mila.graph.tensor import Activation
from mila.ops.fused.lines import along, shifted
from mila.ops.operands import widened


@composite(shape=same_as_input)
def relu(x: Tensor) -> Tensor:
    return elementwise.maximum(x, scalar(0, x.dtype))


def through_relu(dy: Tensor, y: Tensor) -> Tensor:
    return where(y > 0, dy, scalar(0, dy.dtype))


@relu.gradient
def _(dy: Tensor, y: Tensor, x: Tensor) -> Gradients:
    return (through_relu(dy, y),)


def _apply(function: str, x: Tensor) -> Tensor:
    result: Tensor = getattr(elementwise, function)(x)
    return result


@composite(shape=same_as_input)
def _gated(x: Tensor, *, approximate: bool) -> Tensor:
    z = widened(x)
    return as_dtype(z * gelu_gate(z, approximate, _apply), x.dtype)


def through_gelu(dy: Tensor, x: Tensor, approximate: bool) -> Tensor:
    return as_dtype(widened(dy) * gelu_slope(widened(x), approximate, _apply), dy.dtype)


@_gated.gradient
def _(dy: Tensor, y: Tensor, x: Tensor, *, approximate: bool) -> Gradients:
    return (through_gelu(dy, x, approximate),)


@composed
@fused(contracts.gelu)
def gelu(x: Tensor, *, approximate: bool) -> Tensor:
    return _gated(x, approximate=approximate)


@composed
@fused(contracts.residual)
def residual(x: Tensor, y: Tensor) -> Tensor:
    return x + y


@composite(shape=same_as_input)
def _normalized_exponentials(x: Tensor, *, axis: int) -> Tensor:
    weights = elementwise.exp(shifted(widened(x), axis))
    return as_dtype(weights * (1 / along(weights, "sum", axis)), x.dtype)


@_normalized_exponentials.gradient
def _(dy: Tensor, y: Tensor, x: Tensor, *, axis: int) -> Gradients:
    g, weights = widened(dy), widened(y)
    return (as_dtype(weights * (g - along(g * weights, "sum", axis)), x.dtype),)


class _Softmax(Single):
    def emit(self, node: Node) -> Node:
        super().emit(node)
        node.outputs[0].activation = Activation("softmax", node.inputs[0], node.settings["axis"])
        return node


softmax = composed(_Softmax(contracts.softmax, _normalized_exponentials))

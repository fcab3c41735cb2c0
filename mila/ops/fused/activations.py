"""ReLU, GELU, softmax and the sum of a residual."""

import math

from mila.backend.contracts import fused as contracts
from mila.graph import Node, Tensor, as_dtype, elementwise
from mila.graph.elementwise import scalar, where
from mila.graph.op import Gradients, Single, composite, fused, same_as_input
from mila.graph.tensor import Activation
from mila.ops.fused.lines import along, shifted
from mila.ops.operands import widened


@composite(shape=same_as_input)
def relu(x: Tensor) -> Tensor:
    return elementwise.maximum(x, scalar(0, x.dtype))


@relu.gradient
def _(dy: Tensor, y: Tensor, x: Tensor) -> Gradients:
    return (where(y > 0, dy, scalar(0, dy.dtype)),)


@fused(contracts.gelu)
def gelu(x: Tensor, *, approximate: bool) -> Tensor:
    z = widened(x)
    if approximate:
        step = elementwise.tanh(math.sqrt(2 / math.pi) * (z + 0.044715 * z * z * z))
    else:
        step = elementwise.erf(z * math.sqrt(0.5))
    return as_dtype(0.5 * z * (1 + step), x.dtype)


@fused(contracts.residual)
def residual(x: Tensor, y: Tensor) -> Tensor:
    return x + y


def _softmax(x: Tensor, *, axis: int) -> Tensor:
    weights = elementwise.exp(shifted(widened(x), axis))
    return as_dtype(weights / along(weights, "sum", axis), x.dtype)


class _Softmax(Single):
    def emit(self, node: Node) -> Node:
        super().emit(node)
        node.outputs[0].activation = Activation("softmax", node.inputs[0], node.settings["axis"])
        return node


softmax = _Softmax(contracts.softmax, _softmax)

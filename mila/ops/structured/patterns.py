"""Moves biases and ReLUs into the convolution or pooling beside them, or out where they would cost it a pass."""

from typing import Any

from mila.compiler.passes.patterns import Match, pattern
from mila.graph import Node, Op, Tensor, as_dtype, elementwise
from mila.ops import fused
from mila.ops.operands import widened
from mila.ops.structured.windows import convolution, pool


def _producer(match: Match, x: Tensor, op: Op, *, relu: bool) -> Node | None:
    node = match.producer(x, op)
    return node if node and node.settings["relu"] == relu else None


def _again(node: Node, *, relu: bool) -> Any:
    return node.op(*node.inputs, **node.settings | {"relu": relu})


@pattern(fused.relu)
def _fused_relu(match: Match, x: Tensor) -> Any:
    node = _producer(match, x, convolution, relu=False) or _producer(match, x, pool, relu=False)
    if node is None or node.settings.get("kind") == "average" or not node.op.absorbs("relu", node, match.context):
        return None
    return _again(node, relu=True)


@pattern(pool)
def _relu_after_maximum(match: Match, x: Tensor, **settings: Any) -> Any:
    """A ReLU commutes with a maximum. After it there are fewer values, and the gradient needs no pass for a mask."""
    if settings["kind"] != "max":
        return None
    if node := _producer(match, x, convolution, relu=True):
        return pool(_again(node, relu=False), **settings | {"relu": True})
    node = match.producer(x, fused.relu)
    return node and pool(node.inputs[0], **settings | {"relu": True})


@pattern(elementwise.add)
def _convolution_plus_bias(match: Match, a: Tensor, b: Tensor) -> Any:
    for product, bias in ((a, b), (b, a)):
        node = _producer(match, product, convolution, relu=False)
        is_bias = bias.shape == product.shape[-1:]
        if node and node.inputs[2] is None and is_bias and convolution.absorbs("bias", node, match.context):
            return convolution(*node.inputs[:2], bias, **node.settings)
    return None


@pattern(convolution)
def _bias_apart(match: Match, x: Tensor, kernel: Tensor, bias: Tensor | None, **settings: Any) -> Any:
    if bias is None or settings["relu"] or convolution.absorbs("bias", match.root, match.context):
        return None
    return as_dtype(widened(convolution(x, kernel, None, **settings)) + widened(bias), x.dtype)

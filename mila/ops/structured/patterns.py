"""Moves biases, skip connections and ReLUs into the convolution, batch normalization or pooling beside them."""

from typing import Any

from mila.compiler.passes.patterns import Match, pattern
from mila.graph import Node, Op, Tensor, elementwise
from mila.ops import fused
from mila.ops.structured.normalization import batch_norm
from mila.ops.structured.windows import convolution, pool


def _producer(match: Match, x: Tensor, *ops: Op, relu: bool) -> Node | None:
    nodes = (match.producer(x, op) for op in ops)
    return next((node for node in nodes if node and node.settings["relu"] == relu), None)


def _again(node: Node, *, relu: bool) -> Any:
    return node.op(*node.inputs, **node.settings | {"relu": relu})


@pattern(fused.relu)
def _fused_relu(match: Match, x: Tensor) -> Any:
    node = _producer(match, x, convolution, batch_norm, pool, relu=False)
    return None if node is None or node.settings.get("kind") == "average" else _again(node, relu=True)


@pattern(pool)
def _relu_after_maximum(match: Match, x: Tensor, **settings: Any) -> Any:
    """A ReLU commutes with a maximum. After it there are fewer values, and the gradient needs no pass for a mask."""
    node = _producer(match, x, convolution, batch_norm, relu=True)
    if node is None or settings["kind"] != "max":
        return None
    return pool(_again(node, relu=False), **settings | {"relu": True})


@pattern(elementwise.add)
def _convolution_plus_bias(match: Match, a: Tensor, b: Tensor) -> Any:
    for product, bias in ((a, b), (b, a)):
        node = _producer(match, product, convolution, relu=False)
        if node and node.inputs[2] is None and bias.shape == product.shape[-1:]:
            return convolution(*node.inputs[:2], bias, **node.settings)
    return None


@pattern(elementwise.add)
def _batch_norm_plus_residual(match: Match, a: Tensor, b: Tensor) -> Any:
    for normalized, residual in ((a, b), (b, a)):
        node = _producer(match, normalized, batch_norm, relu=False)
        if node and node.inputs[1] is None and residual.shape == normalized.shape:
            return batch_norm(node.inputs[0], residual, *node.inputs[2:], **node.settings)
    return None

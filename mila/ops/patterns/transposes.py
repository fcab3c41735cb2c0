"""Transposes that need not happen. One that moves the last axis is a pass over memory that no region absorbs."""

from typing import Any

from mila.backend.core import Ints
from mila.compiler.passes.patterns import Match, pattern
from mila.graph import Node, Tensor, as_dtype, elementwise, primitives
from mila.ops import fused
from mila.ops.operands import widened

_PRODUCTS = fused.linear, fused.matmul_bias_gelu, fused.matmul_bias_relu


@pattern(primitives.transpose)
def _products_between_transposes(match: Match, x: Tensor, *, axes: Ints) -> Any:
    """`(xᵀ W)ᵀ` is `Wᵀ x`, so dense layers across the last axis but one can leave their input as it lies."""
    products = []
    while node := next(filter(None, (match.producer(x, op) for op in _PRODUCTS)), None):
        products.append(node)
        x = node.inputs[0]
    first, last_two = match.producer(x, primitives.transpose), (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2)
    if not products or first is None or not axes == first.settings["axes"] == last_two:
        return None
    x = first.inputs[0]
    if any(node.outputs[0].shape[-1] > x.shape[-1] for node in products):
        return None  # A weight for each sample would outweigh the transposes.
    for node in reversed(products):
        x = _from_the_left(node, x)
    return x


def _from_the_left(product: Node, x: Tensor) -> Tensor:
    """The parameters are broadcast in float32, so that their gradients are summed in it."""
    _, weight, bias = product.inputs
    weights = as_dtype(elementwise.broadcast(widened(weight), shape=(*x.shape[:-2], *weight.shape)), x.dtype)
    y = primitives.matmul(weights, x, transpose_a=not product.settings.get("transposed"), transpose_b=False)
    if bias is not None:
        y = as_dtype(widened(y) + widened(bias)[:, None], x.dtype)
    if product.op is fused.linear:
        return y
    return fused.relu(y) if product.op is fused.matmul_bias_relu else fused.gelu(y, **product.settings)

"""Transposes that need not happen. One that moves the last axis is a pass over memory that no region absorbs."""

from typing import Any

from mila.backend.core import Ints
from mila.compiler.passes.patterns import Match, pattern
from mila.graph import Node, Tensor, as_dtype, elementwise, primitives
from mila.ops import fused
from mila.ops.operands import widened
from mila.ops.shapes import transpose

_PRODUCTS = fused.linear, fused.matmul_bias_gelu, fused.matmul_bias_relu


@pattern(primitives.transpose)
def _two_in_a_row(match: Match, x: Tensor, *, axes: Ints) -> Any:
    if match.root.outputs[0] in match.sources:  # If the two cancel, it would share their input's gradient.
        return None
    first = match.producer(x, primitives.transpose)
    return first and transpose(first.inputs[0], [first.settings["axes"][axis] for axis in axes])


@pattern(primitives.matmul)
def _transposed_operand(match: Match, a: Tensor, b: Tensor, **flags: bool) -> Any:
    """A product reads a matrix either way round, so the last axis can stay last."""
    operands = [a, b]
    for side, flag in enumerate(("transpose_a", "transpose_b")):
        node = match.producer(operands[side], primitives.transpose, sole=False)
        if node and node.settings["axes"][-2] == a.ndim - 1:
            *leading, rows, cols = node.settings["axes"]
            operands[side] = transpose(node.inputs[0], (*leading, cols, rows))
            return primitives.matmul(*operands, **flags | {flag: not flags[flag]})
    return None


@pattern(primitives.transpose)
def _transposed_product(match: Match, x: Tensor, *, axes: Ints) -> Any:
    """`(a b)ᵀ` is `bᵀ aᵀ`."""
    node, rows, cols = match.producer(x, primitives.matmul), x.ndim - 2, x.ndim - 1
    if node is None or axes[-1] != rows:
        return None
    (a, b), flags = node.inputs, node.settings
    product = primitives.matmul(b, a, transpose_a=not flags["transpose_b"], transpose_b=not flags["transpose_a"])
    return transpose(product, [{rows: cols, cols: rows}.get(axis, axis) for axis in axes])


@pattern(primitives.transpose)
def _products_between_transposes(match: Match, x: Tensor, *, axes: Ints) -> Any:
    """`(xᵀ W)ᵀ` is `Wᵀ x`, so dense layers across the last axis but one can leave their input as it lies."""
    products = []
    while node := next(filter(None, (match.producer(x, op) for op in _PRODUCTS)), None):
        products.append(node)
        x = node.inputs[0]
    first = match.producer(x, primitives.transpose)
    last_two_swapped = (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2)
    if not products or first is None or not axes == first.settings["axes"] == last_two_swapped:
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

"""A product takes in its bias, its activation and the transpose of its weight."""

from typing import Any

from mila.backend.core import round_up
from mila.compiler.passes.patterns import Match, pattern
from mila.graph import Node, Tensor, elementwise, primitives
from mila.ops import fused

_WORTH_PADDING = 1 << 27
"""Multiplications in a product, from which padding its width gains more than the copies cost."""
_REPAYS_A_COPY = 256
"""Multiplications for each element of an operand."""


def _plain_linear(match: Match, x: Tensor) -> Node | None:
    node = match.producer(x, fused.linear)
    return None if node is None or node.settings.get("transposed") else node


@pattern(fused.gelu)
def _linear_then_gelu(match: Match, x: Tensor, *, approximate: bool) -> Any:
    """Where only regions read the result, they compute it on their way, so the product need not write it."""
    node = _plain_linear(match, x)
    if node is None or all(map(_joins_a_region, match.readers[match.root.outputs[0]])):
        return None
    return fused.matmul_bias_gelu(*node.inputs, approximate=approximate)


def _joins_a_region(node: Node | None) -> bool:
    return node is not None and (node.op.pointwise or node.op.dissolves or node.op is primitives.split)


@pattern(fused.relu)
def _linear_then_relu(match: Match, x: Tensor) -> Any:
    node = _plain_linear(match, x)
    return node and fused.matmul_bias_relu(*node.inputs)


@pattern(elementwise.add)
def _product_plus_bias(match: Match, a: Tensor, b: Tensor) -> Any:
    for product, bias in ((a, b), (b, a)):
        node = match.producer(product, fused.linear) or match.producer(product, fused.float8_linear)
        if node and node.inputs[2] is None and bias.shape == product.shape[-1:]:
            return node.op(*node.inputs[:2], bias, *node.inputs[3:], **node.settings)
    return None


@pattern(fused.linear)
@pattern(fused.float8_linear)
def _product_with_transpose(match: Match, x: Tensor, weight: Tensor, *others: Any, **settings: Any) -> Any:
    node = match.producer(weight, primitives.transpose, sole=False)
    if node is None or node.settings["axes"] != (1, 0):
        return None
    return match.root.op(x, node.inputs[0], *others, **settings | {"transposed": not settings.get("transposed")})


@pattern(fused.linear)
@pattern(fused.float8_linear)
def _product_of_odd_width(match: Match, x: Tensor, weight: Tensor, bias: Any, *others: Any, **settings: Any) -> Any:
    """Tensor cores need rows of whole 16-byte units: a vocabulary of 50,257 is far slower than one of 50,304."""
    transposed = settings.get("transposed")
    width = weight.shape[0 if transposed else 1]
    if not _is_worth_padding(match, x, width, width):
        return None
    padded = round_up(width, match.context.product_alignment)
    weight = primitives.padded_to(weight, (padded, x.shape[-1]) if transposed else (x.shape[-1], padded))
    bias = None if bias is None else primitives.padded_to(bias, (padded,))
    return primitives.cropped_to(match.root.op(x, weight, bias, *others, **settings), (*x.shape[:-1], width))


@pattern(fused.linear)
def _product_of_odd_depth(match: Match, x: Tensor, weight: Tensor, bias: Any, *, transposed: bool = False) -> Any:
    """The same for the rows of `x`, such as 300 features in 16 bits. Both copies must be small beside the product."""
    rows, depth, _ = x.spec.around(-1)
    width = weight.shape[0 if transposed else 1]
    if not _is_worth_padding(match, x, depth, width) or min(rows, width) < _REPAYS_A_COPY:
        return None
    padded = round_up(depth, 16 // x.spec.itemsize)
    weight = primitives.padded_to(weight, (width, padded) if transposed else (padded, width))
    return fused.linear(primitives.padded_to(x, (*x.shape[:-1], padded)), weight, bias, transposed=transposed)


def _is_worth_padding(match: Match, x: Tensor, length: int, width: int) -> bool:
    return match.is_odd(length, x) and x.size * width >= _WORTH_PADDING and x.dtype != "float64"

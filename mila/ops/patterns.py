"""The subgraphs that become fused ops, however a model spells them."""

import math
from typing import Any

import numpy as np

from mila import dtypes
from mila.backend.core import round_up
from mila.compiler.passes.patterns import Match, pattern
from mila.graph import Node, Tensor, elementwise, primitives
from mila.ops import fused

_WORTH_PADDING = 1 << 27
"""Multiplications in a product, from which padding its width gains more than the copies cost."""


def _plain_linear(match: Match, x: Tensor) -> Node | None:
    node = match.producer(x, fused.linear)
    return None if node is None or node.settings.get("transposed") else node


@pattern(fused.gelu)
def _linear_then_gelu(match: Match, x: Tensor, *, approximate: bool) -> Any:
    node = _plain_linear(match, x)
    return node and fused.matmul_bias_gelu(*node.inputs, approximate=approximate)


@pattern(fused.relu)
def _linear_then_relu(match: Match, x: Tensor) -> Any:
    node = _plain_linear(match, x)
    return node and fused.matmul_bias_relu(*node.inputs)


@pattern(elementwise.add)
def _product_plus_bias(match: Match, a: Tensor, b: Tensor) -> Any:
    for product, bias in ((a, b), (b, a)):
        node = match.producer(product, fused.linear)
        if node and node.inputs[2] is None and bias.shape == product.shape[-1:]:
            return fused.linear(*node.inputs[:2], bias, **node.settings)
    return None


@pattern(fused.linear)
def _product_with_transpose(match: Match, x: Tensor, weight: Tensor, bias: Any, *, transposed: bool = False) -> Any:
    node = match.producer(weight, primitives.transpose, sole=False)
    if node is None or node.settings["axes"] != (1, 0):
        return None
    return fused.linear(x, node.inputs[0], bias, transposed=not transposed)


@pattern(fused.linear)
def _product_of_odd_width(match: Match, x: Tensor, weight: Tensor, bias: Any, *, transposed: bool = False) -> Any:
    """Tensor cores need rows of whole 16-byte units: a vocabulary of 50,257 is far slower than one of 50,304."""
    width, alignment = weight.shape[0 if transposed else 1], match.context.product_alignment
    aligned = width * x.spec.itemsize % 16 == 0
    if alignment == 1 or aligned or x.size * width < _WORTH_PADDING or x.dtype == "float64":
        return None
    padded = round_up(width, alignment)
    weight = _corner(primitives.pad, weight, (padded, x.shape[-1]) if transposed else (x.shape[-1], padded))
    bias = None if bias is None else _corner(primitives.pad, bias, (padded,))
    return _corner(primitives.window, fused.linear(x, weight, bias, transposed=transposed), (*x.shape[:-1], width))


def _corner(op: Any, x: Tensor, shape: tuple[int, ...]) -> Any:
    return op(x, starts=(0,) * x.ndim, steps=(1,) * x.ndim, shape=shape)


@pattern(fused.softmax_cross_entropy)
def _loss_of_leading_columns(match: Match, logits: Tensor, targets: Tensor, **settings: Any) -> Any:
    node = match.producer(logits, primitives.window, sole=False)
    if node is None or any(node.settings["starts"]) or set(node.settings["steps"]) != {1}:
        return None
    (whole,) = node.inputs
    return fused.softmax_cross_entropy(whole, targets, **settings) if whole.shape[:-1] == targets.shape else None


@pattern(fused.softmax_cross_entropy)
def _loss_of_widened_logits(match: Match, logits: Tensor, targets: Tensor, **settings: Any) -> Any:
    node = match.producer(logits, elementwise.cast, sole=False)
    if node is None or node.inputs[0].dtype not in dtypes.HALVES or logits.dtype != "float32":
        return None
    return fused.softmax_cross_entropy(node.inputs[0], targets, **settings)


@pattern(elementwise.add)
def _tokens_plus_positions(match: Match, a: Tensor, b: Tensor) -> Any:
    for pair in ((a, b), (b, a)):
        tokens, positions = (match.producer(x, primitives.gather) for x in pair)
        if tokens and positions and _looks_up_ids(tokens) and _looks_up_ids(positions):
            (table, ids), (position_table, places) = tokens.inputs, positions.inputs
            fits = table.shape[1] == position_table.shape[1] and places.size <= position_table.shape[0]
            if fits and places.ndim <= ids.ndim and _counts_to(places, ids.shape[-1:]):
                return fused.encoder(ids, table, position_table)
    return None


def _looks_up_ids(node: Node) -> bool:
    table = node.inputs[0]
    return (
        table.ndim == 2
        and dtypes.is_float(table.dtype)
        and (node.settings["axis"], node.settings["what"]) == (0, "ids")
    )


def _counts_to(places: Tensor, length: tuple[int, ...]) -> bool:
    if places.shape[-1:] != length or places.size != math.prod(length) or not length:
        return False
    while places.node is not None and places.node.op is primitives.reshape:
        places = places.node.inputs[0]
    return places.host is not None and np.array_equal(places.host.ravel(), np.arange(places.size))

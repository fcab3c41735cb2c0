"""One query's softmax in attention, with its cap, mask and dropout, and the gradient of all that."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

from mila.backend.contracts.attention import Attention
from mila.backend.core import Buffer, strides
from mila.backend.cpu.codegen.kernel import helper
from mila.backend.cpu.codegen.maths import exp, tanh, uniform
from mila.backend.cpu.codegen.pointers import Floats, Ints, Pointer, copy_elements
from mila.backend.cpu.codegen.vectors import LANES, Vector, lane_numbers, largest, load, select, splat, store, total
from mila.backend.cpu.runtime.context import CpuContext

Span: TypeAlias = tuple[int, int]
"""The keys that have scores: from a multiple of `LANES` up to a stop."""


class Problem(NamedTuple):
    heads: int
    queries: int
    keys: int
    depth: int
    value_depth: int
    sharers: int
    query_stride: int
    key_stride: int
    value_stride: int
    scale: float
    cap: float
    causal: int
    mask: Pointer
    bias: Floats
    """A mask that is added."""
    mask_strides: tuple[int, ...]
    dropout: float
    key: Ints
    segments: Ints
    starts: Ints
    """In a cache, the slot of each sample's first query."""
    window: int


def problem_of(
    context: CpuContext,
    sizes: Attention,
    settings: Mapping[str, Any],
    mask: Buffer | None,
    key: Buffer | None = None,
    segments: Buffer | None = None,
    starts: Buffer | None = None,
) -> Problem:
    null, mask_strides = context.null, strides.broadcast(mask.shape if mask else (), sizes.scores)
    scoring = float(settings["scale"]), float(settings.get("cap", 0))
    flags: Any = mask if mask and mask.dtype == "bool" else null("bool")
    bias: Any = mask if mask and mask.dtype != "bool" else null("float32")
    dropping: Any = float(settings["dropout"]), key or null("int64")
    places: Any = segments or null("int32"), starts or null("int32"), settings.get("window", 0)
    return Problem(*sizes.layout, *scoring, settings["causal"], flags, bias, mask_strides, *dropping, *places)


@helper
def keys_seen(p: Problem, sample: int, query: int, count: int) -> tuple[int, int]:
    """The start and stop of those that their places let so many queries see."""
    slot = query + p.starts[sample] if p.starts else query
    stop = min(slot + count, p.keys) if p.causal else p.keys
    return max(min(slot + 1, stop) - p.window, 0) if p.window else 0, stop


@helper
def _bend(products: Floats, p: Problem, span: Span) -> None:
    """One query's products become its scores, as shares of their cap."""
    for i in range(*span, LANES):
        store(products, i, tanh(load(products, i) * (p.scale / p.cap)))


@helper
def _hide(scores: Floats, p: Problem, item: int, query: int, span: Span) -> Vector:
    """Scales and masks one query's scores. Those of the keys that it may not see become −∞, up to a whole vector.

    Gives the highest score of each lane.
    """
    (by_sample, by_head, by_query, by_key), (start, stop) = p.mask_strides, span
    row = item // p.heads * by_sample + item % p.heads * by_head + query * by_query
    ids = p.segments + item // p.heads * p.keys
    oldest, visible = keys_seen(p, item // p.heads, query, 1)
    visible, highest = min(visible, stop), splat(-3e38)
    if p.mask and not by_key and not p.mask[row]:
        visible = 0
    for i in range(start, stop, LANES):
        values = load(scores, i) * (p.cap or p.scale)
        if p.bias:
            bias = load(p.bias, row + i, stop - i)
            values = select(bias == -math.inf, bias, values + bias)
        elif by_key:
            values = select(load(p.mask, row + i, stop - i), values, -math.inf)
        if p.segments:
            values = select(load(ids, i, stop - i) == ids[query], values, -math.inf)
        if i < oldest:
            values = select(lane_numbers() < oldest - i, -math.inf, values)
        values = select(lane_numbers() < visible - i, values, -math.inf)
        store(scores, i, values)
        highest = select(values > highest, values, highest)
    return highest


@helper
def _dropped(values: Vector, p: Problem, index: int) -> Vector:
    return select(uniform(p.key[0], index) >= p.dropout, values * (1 / (1 - p.dropout)), 0.0) if p.dropout else values


@helper
def weigh(scores: Floats, log_sums: Floats, p: Problem, item: int, query: int, span: Span) -> float:
    """In place: one query's products become its weights after dropout, but for a factor, which it gives."""
    if p.cap:
        _bend(scores, p, span)
    number, highest, sums = item * p.queries + query, largest(_hide(scores, p, item, query, span)), splat(0.0)
    for i in range(*span, LANES):
        weights = exp(load(scores, i) - highest)
        store(scores, i, _dropped(weights, p, number * p.keys + i))
        sums += weights
    weight: float = total(sums)
    if log_sums:
        log_sums[number] = math.inf if weight == 0 else highest + math.log(weight)
    return 0.0 if weight == 0 else 1 / weight


@helper
def weigh_backward(
    scores: Floats,
    dweights: Floats,
    dmask: Floats,
    bent: Floats,
    log_sums: Floats,
    p: Problem,
    item: int,
    query: int,
    span: Span,
) -> None:
    """In place: products become weights after dropout, and those weights' gradients become the products' gradients."""
    start, stop = span
    if p.cap:
        _bend(scores, p, span)
        copy_elements(bent + start, scores + start, stop - start)
    _hide(scores, p, item, query, span)
    number = item * p.queries + query
    log_sum, index = log_sums[number], number * p.keys
    products = splat(0.0)
    for i in range(start, stop, LANES):
        weights, gradient = exp(load(scores, i) - log_sum), _dropped(load(dweights, i, stop - i), p, index + i)
        store(scores, i, weights)
        store(dweights, i, gradient)
        products += weights * gradient
    mean = total(products)
    for i in range(start, stop, LANES):
        weights = load(scores, i)
        gradient = weights * (load(dweights, i) - mean)
        if dmask:
            store(dmask, index + i, gradient, stop - i)
        if p.cap:
            gradient *= 1.0 - load(bent, i) * load(bent, i)
        store(dweights, i, gradient * p.scale)
        store(scores, i, _dropped(weights, p, index + i))

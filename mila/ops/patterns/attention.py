"""Attention that is spelled as two products around a softmax, perhaps with scales, masks, biases, a cap and dropout."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from mila import dtypes
from mila.compiler.passes.patterns import Match, pattern
from mila.graph import Node, Tensor, as_dtype, as_shape, elementwise, primitives
from mila.graph.elementwise import scalar, where
from mila.ops import fused, reductions
from mila.ops.shapes import transpose

_SHORTEST, _DEEPEST = 32, 128
"""Shorter rows leave the kernels' tiles mostly empty, and deeper heads cost them further passes."""
_SHORTEST_LEARNED = 128
"""A learned bias and its gradient are as large as the scores, so the kernels gain only on longer rows."""
_HIDDEN = -1e7
"""A score below this gets no weight beside an ordinary one."""
_BELOW_BIASES = -1e20
"""The masks that people add are either far above such a fill, or the lowest float."""


class _Mask(NamedTuple):
    condition: Tensor
    shows: bool
    """The condition's value for the keys that count."""
    fill: float
    """The score of the others."""

    def applied_to(self, scores: Tensor) -> Tensor:
        return where(self.condition if self.shows else ~self.condition, scores, scalar(self.fill, scores.dtype))


class _Bias(NamedTuple):
    addend: Tensor
    scale: float

    def applied_to(self, scores: Tensor) -> Tensor:
        return scores + as_dtype(self.addend, scores.dtype) * self.scale


_Changes = tuple[_Mask | _Bias, ...]


class _Scores(NamedTuple):
    product: Node
    scale: float
    cap: float
    changes: _Changes
    """What is done to the scaled and capped product, in order."""


@pattern(primitives.matmul)
def _spelled_out(match: Match, weights: Tensor, v: Tensor, *, transpose_a: bool, transpose_b: bool) -> Any:
    shape = weights.shape
    if transpose_a or transpose_b or len(shape) not in (3, 4) or min(shape[-2:]) < _SHORTEST:
        return None
    weights, key, rate = _before_dropout(match, _before_casts(match, weights))
    weights, zeroed_unless = _before_zeros(match, weights)
    softmax = match.producer(weights, fused.softmax)
    if softmax is None or softmax.settings["axis"] != -1:
        return None
    scores = _scores(match, softmax.inputs[0])
    if scores is None or scores.product.outputs[0].shape != shape or not _suits_kernels(scores, v):
        return None
    if zeroed_unless is not None and not _zeroes_what_it_hid(scores.changes, zeroed_unless):
        return None
    learns = any(isinstance(change, _Bias) and match.is_learned(change.addend) for change in scores.changes)
    if learns and min(shape[-2:]) < _SHORTEST_LEARNED:
        return None

    q, k = scores.product.inputs
    mask, causal = None, False
    if scores.changes:
        q, mask, causal = _masking(match, q, shape, scores.changes, zeroed_unless)
    if mask is not None:
        mask = _with_heads(elementwise.broadcast(mask, shape=shape) if learns else mask)
    q, k, v = (transpose(_with_heads(x), (0, 2, 1, 3)) for x in (q, k, v))
    settings = {"scale": scores.scale, "causal": causal, "dropout": rate, "cap": scores.cap, "learns_mask": learns}
    mixed = fused.multi_head_attention(q, k, v, mask, key, None, **settings)
    return as_shape(transpose(mixed, (0, 2, 1, 3)), match.root.outputs[0].shape)


def _suits_kernels(scores: _Scores, v: Tensor) -> bool:
    q, _ = scores.product.inputs
    is_plain = scores.product.settings == {"transpose_a": False, "transpose_b": True} and 0 < scores.scale < math.inf
    return is_plain and q.dtype == v.dtype != "float64" and max(q.shape[-1], v.shape[-1]) <= _DEEPEST


def _zeroes_what_it_hid(changes: _Changes, kept: Tensor) -> bool:
    """Whether zeroing keys is the same as hiding them. It is not if a kept key is as low, and shares the weight."""
    last = changes[-1] if changes else None
    if not isinstance(last, _Mask) or last.condition is not kept or not last.shows:
        return False
    return all(isinstance(change, _Bias) and last.fill < _BELOW_BIASES for change in changes[:-1])


def _masking(
    match: Match, q: Tensor, shape: tuple[int, ...], changes: _Changes, zeroed_unless: Tensor | None
) -> tuple[Tensor, Tensor | None, bool]:
    """The fused op's `q`, `mask` and `causal`. The mask is what the changes make of scores of 0."""
    mask = primitives.zeros((1,) * (len(shape) - 1) + shape[-1:], "float32")
    for change in changes:
        mask = change.applied_to(mask)
    offset = reductions.max(primitives.stop_gradient(mask), -1, keepdims=True)

    past, known = np.tri(shape[-2], shape[-1], dtype=np.bool_), match.constant(mask)
    if known is not None and np.all((highest := known.max(-1, keepdims=True)) > _HIDDEN):
        causal = bool(np.all(past | (known < highest + _HIDDEN)))
        if causal and np.all(~past | (known == highest)):
            return q, None, True
    else:
        kept = None if zeroed_unless is None else match.constant(zeroed_unless)
        causal = kept is not None and bool(np.all(past | ~kept))
        if zeroed_unless is None or len(changes) > 1:
            # Where a query meets nothing but fills, they swallow its scores.
            q = where(offset < _HIDDEN, scalar(0, q.dtype), q)

    # A softmax ignores a row's offset. Without it, the keys that count keep their precision in 16 bits.
    mask, never = mask - offset, scalar(-math.inf, mask.dtype)
    mask += where(mask < _HIDDEN, never, scalar(0, mask.dtype))
    return q, as_dtype(mask if zeroed_unless is None else where(zeroed_unless, mask, never), q.dtype), causal


def _with_heads(x: Tensor) -> Tensor:
    return x if x.ndim == 4 else as_shape(x, (x.shape[0], 1, *x.shape[1:]))


def _number(match: Match, x: Tensor) -> float | None:
    """The one value of a constant that has no other."""
    if node := match.producer(x, elementwise.broadcast, sole=False):
        x = node.inputs[0]
    values = match.constant(x) if x.size else None
    return None if values is None or np.any(values != values.flat[0]) else float(values.flat[0])


def _before_casts(match: Match, x: Tensor) -> Tensor:
    node = match.producer(x, elementwise.cast)
    return _before_casts(match, node.inputs[0]) if node and dtypes.is_float(node.inputs[0].dtype) else x


def _before_zeros(match: Match, x: Tensor) -> tuple[Tensor, Tensor | None]:
    """`y` and the condition if `x` is `where(condition, y, 0)`, and else `x` and None."""
    node = match.producer(x, where)
    if node is None or _number(match, node.inputs[2]) != 0:
        return x, None
    return _before_casts(match, node.inputs[1]), node.inputs[0]


def _before_dropout(match: Match, x: Tensor) -> tuple[Tensor, Tensor | None, float]:
    """The input, key and rate of the `random.dropout` that gave `x`, if one did."""
    raised, kept = _before_zeros(match, x)
    raising, test = match.producer(raised, elementwise.multiply), match.producer(kept, elementwise.less_equal)
    draw = test and match.producer(test.inputs[1], elementwise.uniform)
    if raising and test and draw and draw.inputs[1].shape == x.shape:
        key, places = draw.inputs
        rate, factor = _number(match, test.inputs[0]) or 0.0, _number(match, raising.inputs[1]) or 0.0
        keeps_the_mean = math.isclose(factor * (1 - rate), 1, rel_tol=1e-5)
        if rate > 0 and keeps_the_mean and match.producer(places, elementwise.index, sole=False):
            return _before_casts(match, raising.inputs[0]), key, rate
    return x, None, 0.0


def _scores(match: Match, x: Tensor, scale: float = 1.0, cap: float = 0.0, changes: _Changes = ()) -> _Scores | None:
    """Follows a softmax's input back to a product. The other arguments are what it has met on the way."""
    x = _before_casts(match, x)
    if node := match.producer(x, primitives.matmul):
        return _Scores(node, scale, cap, changes)
    if node := match.producer(x, elementwise.divide):
        divisor = _number(match, node.inputs[1])
        return _scores(match, node.inputs[0], scale / divisor, cap, changes) if divisor else None
    if node := match.producer(x, elementwise.multiply):
        for rest, other in (node.inputs, node.inputs[::-1]):
            if factor := _number(match, other):
                return _scores(match, rest, scale * factor, cap, changes)
    if cap:
        return None
    if node := match.producer(x, elementwise.tanh):
        return _scores(match, node.inputs[0], scale, abs(scale), changes)
    found = (_scores(match, rest, scale, cap, (change, *changes)) for rest, change in _changes(match, x, scale))
    return next(filter(None, found), None)


def _changes(match: Match, x: Tensor, scale: float) -> Iterator[tuple[Tensor, _Mask | _Bias]]:
    """The ways to read `x` as `where(mask, scores, -1e9)` or `scores ± bias`, each with its scores."""
    if node := match.producer(x, where):
        condition, first, second = node.inputs
        for shows, rest, other in ((True, first, second), (False, second, first)):
            if (fill := _number(match, other)) and fill * scale < _HIDDEN:
                yield rest, _Mask(condition, shows, fill * scale)
    if node := match.producer(x, elementwise.add):
        for rest, addend in (node.inputs, node.inputs[::-1]):
            yield rest, _Bias(addend, scale)
    if node := match.producer(x, elementwise.subtract):
        yield node.inputs[0], _Bias(node.inputs[1], -scale)

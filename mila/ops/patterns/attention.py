"""Attention that is spelled as two products around a softmax, perhaps with a scale, a mask and dropout."""

import math
from typing import Any, NamedTuple

import numpy as np

from mila import dtypes
from mila.compiler.passes.patterns import Match, pattern
from mila.graph import Node, Tensor, as_shape, elementwise, primitives
from mila.graph.elementwise import scalar, where
from mila.ops import fused, reductions
from mila.ops.shapes import transpose

_SHORTEST, _DEEPEST = 32, 128
"""Shorter rows leave the kernels' tiles mostly empty, and deeper heads cost them further passes."""
_HIDDEN = -1e7
"""A score below this gets no weight beside an ordinary one."""


class _Mask(NamedTuple):
    condition: Tensor
    shows: bool
    """The condition's value for the keys that count."""
    fill: float
    """The score of the others."""


class _Scores(NamedTuple):
    product: Node
    scale: float
    mask: _Mask | None


@pattern(primitives.matmul)
def _spelled_out(match: Match, weights: Tensor, v: Tensor, *, transpose_a: bool, transpose_b: bool) -> Any:
    if transpose_a or transpose_b or weights.ndim not in (3, 4) or min(weights.shape[-2:]) < _SHORTEST:
        return None
    weights, key, rate = _before_dropout(match, _before_casts(match, weights))
    weights, zeroed_unless = _before_zeros(match, weights)
    softmax = match.producer(weights, fused.softmax)
    scores = softmax and softmax.settings["axis"] == -1 and _scores(match, softmax.inputs[0])
    if not scores or scores.product.outputs[0].shape != match.root.inputs[0].shape:
        return None
    (q, k), mask = scores.product.inputs, scores.mask
    if scores.product.settings != {"transpose_a": False, "transpose_b": True} or q.dtype != v.dtype:
        return None
    if max(q.shape[-1], v.shape[-1]) > _DEEPEST or not 0 < scores.scale < math.inf:
        return None
    if zeroed_unless is not None and not (mask and mask.shows and mask.condition is zeroed_unless):
        return None

    visible, causal = None, False
    if mask:
        q, visible, causal = _masking(match, q, k, mask, zeroes_blind=zeroed_unless is not None)
    q, k, v = (transpose(_with_heads(x), (0, 2, 1, 3)) for x in (q, k, v))
    mixed = fused.multi_head_attention(q, k, v, visible, key, scale=scores.scale, causal=causal, dropout=rate)
    return as_shape(transpose(mixed, (0, 2, 1, 3)), match.root.outputs[0].shape)


def _masking(match: Match, q: Tensor, k: Tensor, mask: _Mask, zeroes_blind: bool) -> tuple[Tensor, Tensor | None, bool]:
    """The fused op's `q`, `mask` and `causal`."""
    visible = mask.condition if mask.shows else ~mask.condition
    visible = as_shape(visible, (1,) * (q.ndim - visible.ndim) + visible.shape)
    known = match.constant(visible)
    if known is not None and np.all(known == np.tri(q.shape[-2], k.shape[-2])):
        return q, None, True
    if not zeroes_blind and (known is None or not known.any(-1).all()):
        q, visible = _with_even_weights_when_blind(q, visible, mask.fill)
    return q, _with_heads(visible), False


def _with_heads(x: Tensor) -> Tensor:
    return x if x.ndim == 4 else as_shape(x, (x.shape[0], 1, *x.shape[1:]))


def _with_even_weights_when_blind(q: Tensor, visible: Tensor, fill: float) -> tuple[Tensor, Tensor]:
    """A softmax of nothing but fills weighs all keys alike, or is NaN if they are infinite. The kernels give zeros."""
    sees = reductions.any(visible, -1, keepdims=True)
    return where(sees, q, scalar(0 if math.isfinite(fill) else math.nan, q.dtype)), visible | ~sees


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
        rate, factor = _number(match, test.inputs[0]), _number(match, raising.inputs[1])
        is_dropout = rate and factor and rate > 0 and math.isclose(factor * (1 - rate), 1, rel_tol=1e-5)
        if rate and is_dropout and match.producer(places, elementwise.index, sole=False):
            return _before_casts(match, raising.inputs[0]), key, rate
    return x, None, 0.0


def _scores(match: Match, x: Tensor, scale: float = 1.0, mask: _Mask | None = None) -> _Scores | None:
    """Follows a softmax's input back to a product. `scale` and `mask` are those met on the way."""
    x = _before_casts(match, x)
    if node := match.producer(x, primitives.matmul):
        return _Scores(node, scale, mask)
    if node := match.producer(x, elementwise.divide):
        divisor = _number(match, node.inputs[1])
        return _scores(match, node.inputs[0], scale / divisor, mask) if divisor else None
    if node := match.producer(x, elementwise.multiply):
        for rest, other in (node.inputs, node.inputs[::-1]):
            if factor := _number(match, other):
                return _scores(match, rest, scale * factor, mask)
    if mask is None and (found := _selected(match, x, scale) or _lowered(match, x, scale)):
        return _scores(match, found[0], scale, found[1])
    return None


def _selected(match: Match, x: Tensor, scale: float) -> tuple[Tensor, _Mask] | None:
    """The scores and the mask in `where(mask, scores, -1e9)`, either way round."""
    if node := match.producer(x, where):
        condition, first, second = node.inputs
        for shows, rest, other in ((True, first, second), (False, second, first)):
            if (fill := _number(match, other)) and fill * scale < _HIDDEN:
                return rest, _Mask(condition, shows, fill)
    return None


def _lowered(match: Match, x: Tensor, scale: float) -> tuple[Tensor, _Mask] | None:
    """Those in `scores + bias`, for a constant bias that leaves some keys of each query alone and hides the others."""
    if node := match.producer(x, elementwise.add):
        for rest, bias in (node.inputs, node.inputs[::-1]):
            values = match.constant(bias) if bias.ndim else None
            if values is not None:
                visible, hidden = values == 0, values.astype("float64") * scale < _HIDDEN
                if np.all(visible | hidden) and visible.any(-1).all():
                    return rest, _Mask(bias == 0, True, _HIDDEN)
    return None

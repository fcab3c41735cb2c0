"""The norms of vectors and matrices."""

import math

from mila import checks, config
from mila.graph import Tensor, TensorLike, public
from mila.ops import reductions
from mila.ops.arithmetic import maximum
from mila.ops.functions import rsqrt
from mila.ops.linalg.spectra import svd
from mila.ops.operands import Axes, floats, many_axes, tensor, widened
from mila.ops.shapes import expand_dims, moveaxis, squeeze

_OF_SINGULAR_VALUES = {"nuc": reductions.sum, 2: reductions.max, -2: reductions.min}


def _vector_norm(x: Tensor, order: float, axis: Axes) -> Tensor:
    if math.isinf(order):
        extreme = reductions.max if order > 0 else reductions.min
        return extreme(abs(x), axis, keepdims=True)
    if order == 2:
        return reductions.root(reductions.sum(x * x, axis, keepdims=True))
    total = reductions.sum(tensor(x != 0, x.dtype) if order == 0 else abs(x) ** order, axis, keepdims=True)
    if order in (0, 1):
        return total
    return reductions.root(total, order) if order > 0 else total ** (1 / order)


@public
def norm(x: TensorLike, ord: float | str | None = None, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The norm of the vectors along one axis, or of the matrices in two, which take "fro", "nuc", ±1, ±2 or ±inf."""
    x = floats(x)
    axes = many_axes(axis, x.ndim)
    if ord is None or (ord == "fro" and len(axes) == 2):
        result = _vector_norm(widened(x), 2, axes)
    elif len(axes) == 1 and not isinstance(ord, str):
        result = _vector_norm(widened(x), ord, axes)
    elif len(axes) == 2 and ord in (1, -1, math.inf, -math.inf):
        summed, compared = axes if ord in (1, -1) else axes[::-1]
        sums = _vector_norm(widened(x), 1, summed)
        result = _vector_norm(sums, math.copysign(math.inf, float(ord)), compared)
    elif len(axes) == 2 and ord in _OF_SINGULAR_VALUES:
        values = svd(moveaxis(x, axes, (-2, -1)), compute_uv=False)
        result = expand_dims(_OF_SINGULAR_VALUES[ord](values, -1), axes)
    else:
        raise ValueError(
            f"`norm` has no ord={ord!r} for {len(axes)} axes. Use a number for one axis, and for two 'fro', 'nuc', ±1, "
            "±2 or ±inf."
        )
    return tensor(result if keepdims else squeeze(result, axes), x.dtype)


@public
def normalize(x: TensorLike, axis: Axes = -1, order: int = 2, epsilon: float | None = None) -> Tensor:
    """Divides vectors by their norm, or by `epsilon` if that is larger."""
    x, epsilon = floats(x), config.epsilon() if epsilon is None else epsilon
    wide = widened(x)
    if checks.integer("normalize", "order", order) == 2:
        return tensor(wide * rsqrt(maximum(reductions.sum(wide * wide, axis, keepdims=True), epsilon**2)), x.dtype)
    return tensor(wide / maximum(_vector_norm(wide, order, axis), epsilon), x.dtype)

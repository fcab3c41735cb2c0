"""Norms and diagonals."""

import math

import numpy as np

from mila import checks, config
from mila.graph import Tensor, TensorLike, public
from mila.ops import reductions
from mila.ops.arithmetic import maximum
from mila.ops.functions import rsqrt
from mila.ops.joining import pad
from mila.ops.logic import where
from mila.ops.operands import Axes, floats, many_axes, tensor, widened
from mila.ops.shapes import moveaxis, squeeze

__all__ = ["norm"]


def _vector_norm(x: Tensor, order: float, axis: Axes) -> Tensor:
    if math.isinf(order):
        return (reductions.max if order > 0 else reductions.min)(abs(x), axis, keepdims=True)
    if order == 2:
        return reductions.root(reductions.sum(x * x, axis, keepdims=True))
    total = reductions.sum(tensor(x != 0, x.dtype) if order == 0 else abs(x) ** order, axis, keepdims=True)
    if order in (0, 1):
        return total
    return reductions.root(total, order) if order > 0 else total ** (1 / order)


@public
def norm(x: TensorLike, ord: float | str | None = None, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The norm of the vectors along one axis, or of the matrices in two. Those take "fro", ±1 and ±inf as `ord`."""
    x = floats(x)
    axes = many_axes(axis, x.ndim)
    if ord is None or (ord == "fro" and len(axes) == 2):
        result = _vector_norm(widened(x), 2, axes)
    elif len(axes) == 1 and not isinstance(ord, str):
        result = _vector_norm(widened(x), ord, axes)
    elif len(axes) == 2 and ord in (1, -1, math.inf, -math.inf):
        summed, compared = axes if ord in (1, -1) else axes[::-1]
        result = _vector_norm(_vector_norm(widened(x), 1, summed), float(ord) * math.inf, compared)
    else:
        raise ValueError(
            f"`norm` has no ord={ord!r} for {len(axes)} axes. Use a number for one axis, or 'fro', ±1 or ±inf for two."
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


@public
def diagonal(x: TensorLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The elements `offset` places above the diagonal of two axes, along a new last axis."""
    x = moveaxis(x, (axis1, axis2), (-2, -1))
    rows = np.arange(max(-offset, 0), min(x.shape[-2], x.shape[-1] - offset))
    return x[..., rows, rows + offset]


@public
def diag(x: TensorLike, k: int = 0) -> Tensor:
    """Diagonal `k` of a matrix, or the matrix that has a vector as that diagonal."""
    x = tensor(x)
    if x.ndim not in (1, 2):
        raise ValueError(f"`diag` needs a vector or a matrix, but got shape {x.shape}.")
    if x.ndim == 2:
        return diagonal(x, k)
    positions, above, below = tensor(np.arange(len(x))), max(k, 0), max(-k, 0)
    return pad(where(positions[:, None] == positions, x, False), ((below, above), (above, below)))


@public
def trace(x: TensorLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The sum of a `diagonal`."""
    return reductions.sum(diagonal(x, offset, axis1, axis2), -1)

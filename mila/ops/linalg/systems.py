"""Linear systems, inverses and determinants."""

import operator
from typing import Any

import numpy as np

from mila.backend.contracts.primitives import broadcast_shapes
from mila.backend.core.contract import like
from mila.graph import Tensor, TensorLike, public
from mila.graph.op import Gradients
from mila.ops import reductions
from mila.ops.creation import tril, triu
from mila.ops.linalg import matrices
from mila.ops.linalg.matrices import Array, Arrays, matrix_op, stacked, transposed
from mila.ops.operands import promoted, widened
from mila.ops.shapes import broadcast_to

_ROUNDING = 1e-15
"""By about this share, elimination in float64 changes a matrix's elements."""
_BLOCK = 64
"""A triangle of up to this size is solved as any other matrix is."""


def _unless_singular(solution: Array, a: Array, inverse: Array) -> Array:
    """Rounding seldom leaves a pivot of exactly 0. So a matrix is singular if rounding can change its determinant by
    all of its size. Unlike the usual condition number, that does not depend on the scales of rows and columns.
    """
    sensitivity = np.abs(a * inverse.swapaxes(-1, -2)).sum((-2, -1), keepdims=True)
    return np.where(sensitivity * _ROUNDING < 1, solution, np.nan)


def require_regular(name: str, a: Tensor, solution: Tensor, b: Tensor | None = None) -> None:
    is_given = matrices.are_finite(a) if b is None else matrices.are_finite(a) & matrices.are_finite(b)
    matrices.require(
        name,
        matrices.are_finite(solution) | ~is_given,
        "got a singular matrix. Add a small multiple of the identity to it, or use `lstsq` or `pinv`.",
    )


@matrix_op(lambda x: (like(x),))
def _inverse(x: Array) -> Arrays:
    inverse = np.linalg.inv(x)
    return (_unless_singular(inverse, x, inverse),)


@_inverse.gradient
def _(dy: Tensor, y: Tensor, x: Tensor, **_: Any) -> Gradients:
    return (-transposed(y) @ dy @ transposed(y),)


@public
def inv(x: TensorLike) -> Tensor:
    """The inverse of a square matrix. A singular one raises."""
    x = matrices.operand("inv", x, square=True)
    (inverse,) = _inverse(x)
    require_regular("inv", x, inverse)
    return inverse


@matrix_op(lambda a, b: (like(b),))
def _solution(a: Array, b: Array) -> Arrays:
    both = np.linalg.solve(a, np.concatenate([b, np.broadcast_to(np.eye(a.shape[-1]), a.shape)], -1))
    solution, inverse = np.split(both, b.shape[-1:], -1)
    return (_unless_singular(solution, a, inverse),)


@_solution.gradient
def _(dy: Tensor, y: Tensor, a: Tensor, b: Tensor, **_: Any) -> Gradients:
    (db,) = _solution(transposed(a), dy)
    return -db @ transposed(y), db


def _back_substituted(a: Array, b: Array) -> Array:
    """By halves, so that products do most of the work, which is then quadratic for each right-hand side."""
    if a.shape[-1] <= _BLOCK:
        return np.linalg.solve(a, b)
    top, bottom = slice(a.shape[-1] // 2), slice(a.shape[-1] // 2, None)
    later = _back_substituted(a[..., bottom, bottom], b[..., bottom, :])
    earlier = _back_substituted(a[..., top, top], b[..., top, :] - a[..., top, bottom] @ later)
    return np.concatenate([earlier, later], -2)


@matrix_op(lambda a, b, lower: (like(b),))
def _substitution(a: Array, b: Array, *, lower: bool) -> Arrays:
    if lower:
        return (np.flip(_back_substituted(np.flip(a, (-2, -1)), np.flip(b, -2)), -2),)
    return (_back_substituted(a, b),)


@_substitution.gradient
def _(dy: Tensor, y: Tensor, a: Tensor, b: Tensor, *, lower: bool, **_: Any) -> Gradients:
    db = substituted(transposed(a), dy, lower=not lower)
    return -db @ transposed(y), db


def triangle(x: Tensor, lower: bool) -> Tensor:
    return tril(x) if lower else triu(x)


def substituted(a: Tensor, b: Tensor, lower: bool) -> Tensor:
    """`solve_triangular` without checks, for an `a` that is zero outside its triangle."""
    return _substitution(a, b, lower=lower)[0]


def system(name: str, a: TensorLike, b: TensorLike, square: bool = True) -> tuple[Tensor, Tensor, bool]:
    """Both sides as matrices with the same leading axes, and whether `b` held vectors."""
    a, b = map(widened, promoted(a, b, floating=True))
    matrices.checked(name, a, square)
    are_vectors = b.ndim in (1, a.ndim - 1)
    columns = b[..., None] if are_vectors else b
    if columns.ndim < 2 or columns.shape[-2] != a.shape[-2]:
        raise ValueError(
            f"`{name}` needs a row of `b` for each row of `a`, but got shapes {a.shape} and {b.shape}. "
            "`b` holds vectors if it has one axis, or one fewer than `a`, and otherwise matrices."
        )
    batch = broadcast_shapes(a.shape[:-2], columns.shape[:-2])
    return broadcast_to(a, batch + a.shape[-2:]), broadcast_to(columns, batch + columns.shape[-2:]), are_vectors


@public
def solve(a: TensorLike, b: TensorLike) -> Tensor:
    """The `x` for which `a @ x` is `b`, which holds vectors if it has one axis fewer. A singular `a` raises."""
    a, b, are_vectors = system("solve", a, b)
    (x,) = _solution(a, b)
    require_regular("solve", a, x, b)
    return x[..., 0] if are_vectors else x


@public
def solve_triangular(a: TensorLike, b: TensorLike, lower: bool = False) -> Tensor:
    """`solve` for the upper or the `lower` triangle of `a`. Its other elements are not read."""
    a, b, are_vectors = system("solve_triangular", a, b)
    a = triangle(a, lower)
    x = substituted(a, b, bool(lower))
    require_regular("solve_triangular", a, x, b)
    return x[..., 0] if are_vectors else x


@public
def matrix_power(x: TensorLike, n: int) -> Tensor:
    """The product of `n` copies of a square matrix, or of `-n` copies of its inverse."""
    if not isinstance(n, int | np.integer):
        raise TypeError(f"`matrix_power` needs `n` to be an integer, but got n={n!r}.")
    x, n = matrices.checked("matrix_power", x, square=True), operator.index(n)
    if n < 0:
        return matrix_power(inv(x), -n)
    if n < 2:
        return x if n else matrices.identity_like(x)
    half = matrix_power(x, n // 2)
    return half @ half @ x if n % 2 else half @ half


@matrix_op(lambda x: (stacked(x),))
def _determinant(x: Array) -> Arrays:
    return (np.linalg.det(x),)


@_determinant.gradient
def _(dy: Tensor, y: Tensor, x: Tensor, **_: Any) -> Gradients:
    return (dy[..., None, None] * _cofactors(x)[0],)


@matrix_op(lambda x: (like(x),))
def _cofactors(x: Array) -> Arrays:
    """The determinant times the inverse's transpose, in a form that also holds for a singular matrix."""
    u, s, vh = np.linalg.svd(x)
    others = np.where(np.eye(s.shape[-1], dtype=bool), 1, s[..., None, :]).prod(-1)
    return ((u * (np.linalg.det(u @ vh)[..., None] * others)[..., None, :]) @ vh,)


@_cofactors.gradient
def _(dy: Tensor, y: Tensor, x: Tensor, **_: Any) -> Gradients:
    inverse = transposed(_inverse(x)[0])
    return (reductions.sum(dy * y, (-2, -1), keepdims=True) * inverse - y @ transposed(dy) @ inverse,)


@public
def det(x: TensorLike) -> Tensor:
    """The determinant of a square matrix."""
    return _determinant(matrices.operand("det", x, square=True))[0]


@matrix_op(lambda x: (stacked(x), stacked(x)))
def _log_determinant(x: Array) -> Arrays:
    return tuple(np.linalg.slogdet(x))


@_log_determinant.gradient
def _(dy: Any, y: Any, x: Tensor, **_: Any) -> Gradients:
    return (dy[1][..., None, None] * transposed(_inverse(x)[0]),)


@public
def slogdet(x: TensorLike) -> tuple[Tensor, Tensor]:
    """The sign of the determinant and the logarithm of its size, which do not overflow where `det` would."""
    sign, logarithm = _log_determinant(matrices.operand("slogdet", x, square=True))
    return sign, logarithm


@public
def logdet(x: TensorLike) -> Tensor:
    """The logarithm of the determinant's size."""
    return _log_determinant(matrices.operand("logdet", x, square=True))[1]

"""Eigenvalues and singular values, and the ranks and least squares that follow from those."""

from typing import Any

import numpy as np

from mila import checks
from mila.backend.core import Spec
from mila.backend.core.contract import like
from mila.graph import Tensor, TensorLike, public
from mila.graph.op import Gradients
from mila.graph.sizes import larger, smaller
from mila.ops import reductions
from mila.ops.creation import eye
from mila.ops.linalg import matrices
from mila.ops.linalg.matrices import Array, Arrays, matrix_op, stacked, transposed
from mila.ops.linalg.systems import system
from mila.ops.logic import isfinite, where
from mila.ops.operands import tensor


def _quotient(gradient: Tensor, divisor: Tensor) -> Tensor:
    """Where values coincide their vectors have no derivative. That matters only if those have a gradient."""
    return gradient / where((gradient == 0) & (divisor == 0), 1, divisor)


def _over_gaps(gradient: Tensor, values: Tensor) -> Tensor:
    """Element (i, j) divided by `values[j] - values[i]`, with zeros on the diagonal."""
    is_diagonal = eye(values.shape[-1], dtype="bool")
    return _quotient(where(is_diagonal, 0, gradient), values[..., None, :] - values[..., None])


def _on_diagonal(values: Tensor) -> Tensor:
    return where(eye(values.shape[-1], dtype="bool"), values[..., None], 0)


@matrix_op(lambda x: (stacked(x, x.shape[-1]), like(x)))
def _eigh(x: Array) -> Arrays:
    return tuple(np.linalg.eigh(x))


@_eigh.gradient
def _(dy: Any, y: Any, x: Tensor, **_: Any) -> Gradients:
    (values, vectors), (dvalues, dvectors) = y, dy
    inner = _on_diagonal(dvalues) + _over_gaps(transposed(vectors) @ dvectors, values)
    return (vectors @ inner @ transposed(vectors),)


@public
def eigh(x: TensorLike) -> tuple[Tensor, Tensor]:
    """The eigenvalues of `(x + xᵀ) / 2` in rising order, and its eigenvectors as columns."""
    values, vectors = _eigh(matrices.symmetric_part(matrices.operand("eigh", x, square=True)))
    return values, vectors


def _svd_shapes(x: Spec, *, full: bool) -> tuple[Spec, Spec, Spec]:
    rows, columns = x.shape[-2:]
    k = smaller(rows, columns)
    return stacked(x, rows, rows if full else k), stacked(x, k), stacked(x, columns if full else k, columns)


@matrix_op(_svd_shapes)
def _svd(x: Array, *, full: bool) -> Arrays:
    return tuple(np.linalg.svd(x, full))


@_svd.gradient
def _(dy: Any, y: Any, x: Tensor, **_: Any) -> Gradients:
    """The vectors turn among themselves, and those of the longer side also out of the space that they span."""
    s, k = y[1], y[1].shape[-1]
    u, v = y[0][..., :k], transposed(y[2])[..., :k]
    du, dv = (matrices.leading_columns("svd", d, k, "Pass full_matrices=False.") for d in (dy[0], transposed(dy[2])))
    left, right = transposed(u) @ du, transposed(v) @ dv
    row, column = s[..., None, :], s[..., None]

    def turned(gradient: Tensor) -> Tensor:
        half = _over_gaps(gradient, s)
        return _quotient(half + transposed(half), row + column)

    dx = u @ (_on_diagonal(dy[1]) + turned(left) * row + column * turned(right)) @ transposed(v)
    if x.shape[-2] > k:
        dx += _quotient(du - u @ left, row) @ transposed(v)
    if x.shape[-1] > k:
        dx += u @ transposed(_quotient(dv - v @ right, row))
    return (dx,)


@matrix_op(lambda x: (stacked(x, smaller(*x.shape[-2:])),))
def _singular_values(x: Array) -> Arrays:
    return (np.linalg.svd(x, compute_uv=False),)


@_singular_values.gradient
def _(dy: Tensor, y: Tensor, x: Tensor, **_: Any) -> Gradients:
    u, _s, vh = _svd(x, full=False)
    return ((u * dy[..., None, :]) @ vh,)


@public
def svd(x: TensorLike, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    """`u`, the singular values `s` in falling order, and `vh`, where `u * s @ vh` is `x`. Or only `s`.

    With `full_matrices`, further columns of `u` or rows of `vh` make both square.
    """
    x = matrices.operand("svd", x)
    return _svd(x, full=bool(full_matrices)) if compute_uv else _singular_values(x)[0]


def _noise(x: Tensor) -> float:
    """The share of the largest singular value that rounding may leave of one that is 0."""
    return int(larger(*x.shape[-2:])) * float(np.finfo(x.dtype).eps)


@public
def matrix_rank(x: TensorLike, tol: TensorLike | None = None) -> Tensor:
    """How many singular values exceed `tol`, or by default what rounding may leave of 0."""
    x = matrices.operand("matrix_rank", x)
    matrices.require("matrix_rank", isfinite(x), "got a matrix that holds <value>.", x)
    (values,) = _singular_values(x)
    limit = values[..., :1] * _noise(x) if tol is None else tensor(tol, x.dtype)[..., None]
    return reductions.sum(values > limit, -1)


@matrix_op(lambda x, cutoff: (stacked(x, x.shape[-1], x.shape[-2]),))
def _pseudoinverse(x: Array, *, cutoff: float) -> Arrays:
    return (np.linalg.pinv(x, cutoff),)


@_pseudoinverse.gradient
def _(dy: Tensor, y: Tensor, x: Tensor, **_: Any) -> Gradients:
    """Golub and Pereyra's, for a rank that stays the same. No product is a square of the longer side."""
    if x.shape[-2] < x.shape[-1]:
        return (transposed(_through_tall(transposed(dy), transposed(y), transposed(x))),)
    return (_through_tall(dy, y, x),)


def _through_tall(dy: Tensor, y: Tensor, x: Tensor) -> Tensor:
    yt, dyt = transposed(y), transposed(dy)
    left, right = dyt @ (y @ yt), yt @ (y @ dyt)
    return left - x @ (y @ left) + right - right @ (y @ x) - yt @ (dy @ yt)


@public
def pinv(x: TensorLike, rcond: float | None = None) -> Tensor:
    """The pseudoinverse. Singular values of up to `rcond` times the largest count as 0."""
    x = matrices.operand("pinv", x)
    return _pseudoinverse(x, cutoff=10 * _noise(x) if rcond is None else checks.number("pinv", "rcond", rcond))[0]


@public
def lstsq(a: TensorLike, b: TensorLike, rcond: float | None = None) -> Tensor:
    """The shortest `x` among those for which `a @ x` is nearest to `b`. See `solve` for `b`, and `pinv` for `rcond`."""
    a, b, are_vectors = system("lstsq", a, b, square=False)
    cutoff = _noise(a) if rcond is None else checks.number("lstsq", "rcond", rcond, "(-inf, inf)")
    if cutoff < 0:  # As in NumPy.
        cutoff = float(np.finfo(a.dtype).eps)
    (inverse,) = _pseudoinverse(tensor(a, "float64"), cutoff=cutoff)
    x = tensor(inverse @ tensor(b, "float64"), a.dtype)
    return x[..., 0] if are_vectors else x

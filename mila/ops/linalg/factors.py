"""Factorizations into triangles: Cholesky's, QR and LU."""

import math
from typing import Any

import numpy as np

from mila import checks
from mila.backend.core import Spec
from mila.backend.core.contract import like
from mila.graph import Tensor, TensorLike, public
from mila.graph.op import Gradients
from mila.graph.primitives import padded_to
from mila.graph.sizes import smaller
from mila.ops.creation import eye, tril, triu
from mila.ops.indexing import take_along_axis
from mila.ops.joining import concatenate
from mila.ops.linalg import matrices
from mila.ops.linalg.matrices import Array, Arrays, matrix_op, stacked, transposed
from mila.ops.linalg.systems import require_regular, substituted, triangle
from mila.ops.sorting import argsort


def _divided(x: Tensor, a: Tensor, lower: bool) -> Tensor:
    """`x` times the inverse of a triangle."""
    return transposed(substituted(transposed(a), transposed(x), not lower))


def _mirrored(x: Tensor) -> Tensor:
    """The symmetric matrix that has the same lower triangle."""
    return tril(x) + transposed(tril(x, -1))


@matrix_op(lambda x: (like(x),))
def _cholesky(x: Array) -> Arrays:
    return (np.linalg.cholesky(x),)


@_cholesky.gradient
def _(dy: Tensor, y: Tensor, x: Tensor, **_: Any) -> Gradients:
    inner = _mirrored(transposed(y) @ dy) / 2
    return (_divided(substituted(transposed(y), inner, lower=False), y, lower=True),)


@public
def cholesky(x: TensorLike, upper: bool = False) -> Tensor:
    """The lower triangle `l` for which `l @ lᵀ` is `(x + xᵀ) / 2`, or with `upper` its transpose.

    A matrix that is not positive definite raises.
    """
    x = matrices.operand("cholesky", x, square=True)
    (factor,) = _cholesky(matrices.symmetric_part(x))
    matrices.require(
        "cholesky",
        matrices.are_finite(factor) | ~matrices.are_finite(x),
        "got a matrix that is not positive definite. If it should be, add a small multiple of the identity to it.",
    )
    return transposed(factor) if upper else factor


@public
def cholesky_inverse(x: TensorLike, upper: bool = False) -> Tensor:
    """The inverse of the matrix whose `cholesky` factor is `x`."""
    x = triangle(matrices.operand("cholesky_inverse", x, square=True), lower=not upper)
    factor = transposed(x) if upper else x
    inverse = substituted(transposed(factor), substituted(factor, matrices.identity_like(x), lower=True), lower=False)
    require_regular("cholesky_inverse", x, inverse)
    return inverse


def _qr_shapes(x: Spec, *, mode: str) -> tuple[Spec, Spec]:
    rows, columns = x.shape[-2:]
    inner = rows if mode == "complete" else smaller(rows, columns)
    return stacked(x, rows, inner), stacked(x, inner, columns)


@matrix_op(_qr_shapes)
def _qr(x: Array, *, mode: Any) -> Arrays:
    return tuple(np.linalg.qr(x, mode))


@_qr.gradient
def _(dy: Any, y: Any, x: Tensor, **_: Any) -> Gradients:
    """The leading columns of a wide matrix decide `q`, and the others only add to `r`."""
    k = smaller(*x.shape[-2:])
    q, r = y[0][..., :k], y[1][..., :k, :k]
    dq, dr = matrices.leading_columns("qr", dy[0], k, "Use mode='reduced'."), dy[1][..., :k, :]
    is_wide = x.shape[-1] > k
    if is_wide:
        dq += x[..., k:] @ transposed(dr[..., k:])
    inner = _mirrored(r @ transposed(dr[..., :k]) - transposed(dq) @ q)
    dx = _divided(dq + q @ inner, transposed(r), lower=True)
    return (concatenate([dx, q @ dr[..., k:]], -1) if is_wide else dx,)


@public
def qr(x: TensorLike, mode: str = "reduced") -> tuple[Tensor, Tensor]:
    """`q` with orthonormal columns and an upper triangle `r`, whose product is `x`. A `"complete"` `q` is square."""
    q, r = _qr(matrices.operand("qr", x), mode=checks.one_of("qr", "mode", mode, ("reduced", "complete")))
    return q, r


def _lu_shapes(x: Spec) -> tuple[Spec, Spec, Spec]:
    return like(x), stacked(x, smaller(*x.shape[-2:]), dtype="int32"), stacked(x, x.shape[-2], dtype="int32")


@matrix_op(_lu_shapes)
def _lu(x: Array) -> Arrays:
    """Also gives the order that the exchanges leave the rows in. Each step finishes a column and a row."""
    *batch, rows, columns = x.shape
    lu = x.reshape(math.prod(batch), rows, columns).copy()
    each, pivots = np.arange(len(lu)), np.zeros((len(lu), min(rows, columns)), int)
    order = np.tile(np.arange(rows), (len(lu), 1))
    for k in range(min(rows, columns)):
        lu[:, k:, k : k + 1] -= lu[:, k:, :k] @ lu[:, :k, k : k + 1]
        pivots[:, k] = pivot = k + np.abs(lu[:, k:, k]).argmax(1)
        for array in (lu, order):
            array[each, k], array[each, pivot] = array[each, pivot], array[each, k]
        lu[:, k + 1 :, k] /= np.where(lu[:, k, k] == 0, 1, lu[:, k, k])[:, None]
        lu[:, k : k + 1, k + 1 :] -= lu[:, k : k + 1, :k] @ lu[:, :k, k + 1 :]
    return lu.reshape(x.shape), pivots.reshape(*batch, min(rows, columns)), order.reshape(*batch, rows)


@_lu.gradient
def _(dy: Any, y: Any, x: Tensor, **_: Any) -> Gradients:
    """Ones on the diagonal make both triangles square."""
    lu, _pivots, order = y
    *batch, rows, columns = x.shape
    k = smaller(rows, columns)
    lower = padded_to(tril(lu[..., :k], -1), (*batch, rows, rows)) + eye(rows, dtype=x.dtype)
    beyond = eye(columns, dtype=x.dtype) - padded_to(eye(k, dtype=x.dtype), (columns, columns))
    upper = padded_to(triu(lu[..., :k, :]), (*batch, columns, columns)) + beyond
    inner = tril(transposed(lower) @ dy[0], -1) + triu(dy[0] @ transposed(upper))
    exchanged = _divided(substituted(transposed(lower), inner, lower=False), transposed(upper), lower=True)
    return (take_along_axis(exchanged, argsort(order)[..., None], -2),)


@public
def lu_factor(x: TensorLike) -> tuple[Tensor, Tensor]:
    """Both triangles in one matrix, less the lower one's diagonal of ones, and the row that each row was exchanged
    with in turn.
    """
    lu, pivots, _ = _lu(matrices.operand("lu_factor", x))
    return lu, pivots

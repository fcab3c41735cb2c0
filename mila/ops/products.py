"""Matrix products, and the contractions that come down to them."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from mila import dtypes
from mila.backend.contracts.primitives import broadcast_shapes
from mila.graph import Tensor, TensorLike, primitives, public
from mila.graph.float8.linear import multiply
from mila.ops import fused
from mila.ops.joining import stack, unstack
from mila.ops.operands import many_axes, promoted, tensor, widened, with_rank
from mila.ops.overflow import narrowed, unwrapped
from mila.ops.shapes import broadcast_to, moveaxis, ravel, reshape, squeeze, transpose

__all__ = ["cross", "dot", "inner", "kron", "matmul", "outer", "tensordot", "vdot"]

_Pairs = Sequence[tuple[int, int]]


@public
def matmul(x1: TensorLike, x2: TensorLike) -> Tensor:
    """The matrix product over the last two axes. Leading axes broadcast, and a vector is a row or a column."""
    a, b = promoted(x1, x2)
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-2 if b.ndim > 1 else 0]:
        raise ValueError(f"Cannot multiply shapes {a.shape} and {b.shape}: the inner lengths must be equal.")
    if b.ndim == 1:
        return squeeze(matmul(a, b[:, None]), -1)
    if a.ndim == 1:
        return squeeze(matmul(a[None], b), -2)
    if b.ndim == 2 and dtypes.is_float(a.dtype):
        return multiply(a, b, None, fused.linear)
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    dtype = "int32" if a.dtype in ("bool", "int8") else a.dtype
    left, right = (broadcast_to(tensor(x, dtype), batch + x.shape[-2:]) for x in (a, b))
    product = partial(primitives.matmul, transpose_a=False, transpose_b=False)
    if a.dtype == "bool":
        return tensor(product(left, right), "bool")
    return product(left, right) if a.dtype == "int8" else unwrapped("matmul", product, left, right)


def contract(a: Tensor, b: Tensor, summed: _Pairs, batch: _Pairs = ()) -> Tensor:
    """Sums products over pairs of axes. The result has the `batch` pairs' axes, then the others of `a` and of `b`."""
    if any(a.shape[i] != b.shape[j] for i, j in (*summed, *batch)):
        raise ValueError(f"Cannot contract shapes {a.shape} and {b.shape} over the pairs of axes {list(summed)}.")
    rows = [i for i in range(a.ndim) if all(i != pair[0] for pair in (*summed, *batch))]
    columns = [j for j in range(b.ndim) if all(j != pair[1] for pair in (*summed, *batch))]
    if summed and batch and dtypes.is_float(a.dtype) and not (rows and columns):
        if rows:
            return _weighted_sum(a, b, summed, batch)
        return _weighted_sum(b, a, [(j, i) for i, j in summed], [(j, i) for i, j in batch])
    lead, depth = [a.shape[i] for i, _ in batch], math.prod(a.shape[i] for i, _ in summed)
    heights, widths = [a.shape[i] for i in rows], [b.shape[j] for j in columns]
    left = transpose(a, [*(i for i, _ in batch), *rows, *(i for i, _ in summed)])
    right = transpose(b, [*(j for _, j in batch), *(j for _, j in summed), *columns])
    left = reshape(left, (*lead, math.prod(heights), depth) if batch else (*heights, depth))
    right = reshape(right, (*lead, depth, math.prod(widths)))
    return reshape(matmul(left, right) if summed else left * right, (*lead, *heights, *widths))


def _weighted_sum(x: Tensor, weights: Tensor, summed: _Pairs, batch: _Pairs) -> Tensor:
    """A batch of matrices times vectors is bound by memory. As a sum it fuses, and `x` need not be transposed."""
    partners = dict(sorted((*summed, *batch)))
    axes = tuple(i for i, _ in summed)
    shape = [length if i in partners else 1 for i, length in enumerate(x.shape)]
    aligned = reshape(transpose(weights, list(partners.values())), shape)
    total = tensor(primitives.reduce_axes(widened(x) * widened(aligned), "sum", axes, keepdims=True), x.dtype)
    kept = [*(i for i, _ in batch), *(i for i in range(x.ndim) if i not in partners)]
    return reshape(transpose(total, (*kept, *axes)), [x.shape[i] for i in kept])


@public
def tensordot(x1: TensorLike, x2: TensorLike, axes: int | Sequence[int | Sequence[int]] = 2) -> Tensor:
    """Sums products over the last `axes` axes of `x1` and the first of `x2`, or over two lists of axes."""
    a, b = promoted(x1, x2)
    first, second = (range(-axes, 0), range(axes)) if isinstance(axes, int | np.integer) else axes
    first, second = many_axes(first, a.ndim), many_axes(second, b.ndim)
    if len(first) != len(second):
        raise ValueError(f"`tensordot` needs equally many axes of each tensor, but got axes={axes}.")
    return contract(a, b, list(zip(first, second, strict=True)))


@public
def dot(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Sums products over the last axis of `x1` and the last but one, or only, axis of `x2`. Scalars multiply."""
    a, b = promoted(x1, x2)
    return contract(a, b, [(a.ndim - 1, max(b.ndim - 2, 0))] if a.ndim and b.ndim else [])


@public
def outer(x1: TensorLike, x2: TensorLike) -> Tensor:
    """The product of each element of `x1` with each of `x2`, as a matrix."""
    return ravel(x1)[:, None] * ravel(x2)


@public
def inner(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Sums products over the last axis of each. Scalars multiply."""
    a, b = promoted(x1, x2)
    return narrowed("inner", contract(a, b, [(a.ndim - 1, b.ndim - 1)] if a.ndim and b.ndim else []), a.dtype)


@public
def vdot(x1: TensorLike, x2: TensorLike) -> Tensor:
    """The sum of the products of all elements, in row-major order."""
    return inner(*map(ravel, promoted(x1, x2)))


@public
def kron(x1: TensorLike, x2: TensorLike) -> Tensor:
    """The Kronecker product: a block `element * x2` for each element of `x1`."""
    a, b = promoted(x1, x2)
    ndim = max(a.ndim, b.ndim)
    pairs = list(zip(with_rank(a.shape, ndim), with_rank(b.shape, ndim), strict=True))
    blocks = reshape(a, [n for m, _ in pairs for n in (m, 1)]) * reshape(b, [n for _, m in pairs for n in (1, m)])
    return reshape(blocks, [math.prod(pair) for pair in pairs])


@public
def cross(
    x1: TensorLike, x2: TensorLike, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Tensor:
    """The cross product of vectors of 3 elements. Those of 2 lie in the plane, and two such give only the height."""
    if axis is not None:
        axisa = axisb = axisc = axis
    x1, x2 = promoted(x1, x2)
    a, b = moveaxis(widened(x1), axisa, -1), moveaxis(widened(x2), axisb, -1)
    if a.shape[-1] not in (2, 3) or b.shape[-1] not in (2, 3):
        raise ValueError(f"`cross` needs vectors of 2 or 3 elements, but got shapes {x1.shape} and {x2.shape}.")
    u, v = (unstack(primitives.padded_to(x, (*x.shape[:-1], 3)), axis=-1) for x in (a, b))
    parts = [u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return tensor(parts[2] if a.shape[-1] == b.shape[-1] == 2 else stack(parts, axisc), x1.dtype)

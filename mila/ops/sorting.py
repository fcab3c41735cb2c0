"""Ordering along an axis. Equal elements keep their order."""

from mila.graph import Tensor, TensorLike, primitives, public
from mila.ops import reductions
from mila.ops.indexing import take_along_axis
from mila.ops.logic import isnan
from mila.ops.operands import along, integers, tensor
from mila.ops.shapes import expand_dims, flip, moveaxis, squeeze

__all__ = ["argpartition", "argsort", "in_top_k", "sort", "top_k"]


@public
def argsort(x: TensorLike, axis: int | None = -1) -> Tensor:
    """The int32 indices that would sort along an axis, or the flattened tensor. NaN sorts last."""
    x = tensor(x)
    x, axis = along(x, axis if x.ndim else None)
    keys = tensor(x, "uint8") if x.dtype == "bool" else x
    return moveaxis(primitives.argsort(moveaxis(keys, axis, -1)), -1, axis)


@public
def argpartition(x: TensorLike, kth: int, axis: int | None = -1) -> Tensor:
    """Indices that put the `kth` smallest element in its place, with no larger one before it. They sort all."""
    x, axis = along(x, axis)
    if not all(-x.shape[axis] <= k < x.shape[axis] for k in integers(kth)):
        raise ValueError(f"`argpartition` needs `kth` to lie within axis {axis} of shape {x.shape}, but got {kth}.")
    return argsort(x, axis)


@public
def sort(x: TensorLike, axis: int | None = -1) -> Tensor:
    """The elements in ascending order along an axis."""
    return take_along_axis(x, argsort(x, axis), axis)


@public
def top_k(x: TensorLike, k: int, sorted: bool = True, is_stable: bool = True) -> tuple[Tensor, Tensor]:
    """The `k` largest elements along the last axis, largest first, and their indices."""
    x, axis = along(x, -1)
    if not 0 <= k <= x.shape[axis]:
        raise ValueError(f"`top_k` needs `k` between 0 and the last length of shape {x.shape}, but got k={k}.")
    indices = x.shape[axis] - 1 - flip(argsort(flip(x, axis)), axis)[..., :k]
    return take_along_axis(x, indices, axis), indices


@public
def in_top_k(targets: TensorLike, predictions: TensorLike, k: int) -> Tensor:
    """Whether fewer than `k` classes score higher than each row's target."""
    predictions = tensor(predictions)
    scores = take_along_axis(predictions, expand_dims(primitives.as_ids(tensor(targets)), -1), -1)
    return (reductions.sum(predictions > scores, -1) < k) & ~isnan(squeeze(scores, -1))

"""A batch as tables with a row for each sample, and counts of their entries."""

import math

from mila import ops
from mila.graph import Tensor, TensorLike, primitives
from mila.losses import inputs
from mila.ops import masking


def table(
    y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike | None, dtype: str
) -> tuple[Tensor, Tensor, Tensor]:
    """Targets, predictions and their weights, each of shape (rows, outputs). Masked rows weigh nothing."""
    targets, predictions = inputs.paired_exactly(y_true, y_pred)
    shape = targets.shape
    weights = inputs.weights_for(shape, dtype, sample_weight, masking.of_scores(targets, y_pred))
    weights = ops.ones(shape, dtype) if weights is None else ops.broadcast_to(weights, shape)
    flat = (math.prod(shape[:-1]), shape[-1]) if len(shape) > 1 else (math.prod(shape), 1)
    targets, predictions = (ops.reshape(ops.cast(y, dtype), flat) for y in (targets, predictions))
    return targets, predictions, ops.reshape(weights, flat)


def histogram(bins: Tensor, weights: Tensor, shape: tuple[int, ...]) -> Tensor:
    """The sum of the weights that fall into each bin of an array of `shape`, numbered in row-major order.

    It is float64, since one batch of images may put more than 2²⁴ pixels into a bin.
    """
    wide = ops.cast(ops.ravel(weights), "float64")
    sums = primitives.scatter_add(wide, ops.ravel(bins), axis=0, length=math.prod(shape), dtype=wide.dtype)
    return ops.reshape(sums, shape)

"""Losses that compare each prediction with its target. Unless they say otherwise, they average the last axis."""

import math

from mila import config, ops
from mila.graph import Tensor, TensorLike, sharing
from mila.losses import judging, labels
from mila.losses.inputs import paired, paired_exactly, probable
from mila.losses.symbols import recorded_whole
from mila.ops.operands import Axes, many_axes
from mila.ops.probabilities import require_probabilities
from mila.registry.recording import recordable

__all__ = [
    "categorical_hinge",
    "cosine_similarity",
    "dice",
    "hinge",
    "huber",
    "kl_divergence",
    "log_cosh",
    "mean_absolute_error",
    "mean_absolute_percentage_error",
    "mean_squared_error",
    "mean_squared_logarithmic_error",
    "poisson",
    "squared_hinge",
    "tversky",
]


def average(values: Tensor, axis: int = -1) -> Tensor:
    """The mean over an axis. That of one value adds no reduction to the step."""
    if not values.ndim:
        return values
    return ops.squeeze(values, axis) if values.shape[axis] == 1 else ops.mean(values, axis=axis)


@recordable
def mean_squared_error(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """The mean of `(y_true - y_pred)²` over the last axis."""
    y_true, y_pred = paired(y_true, y_pred)
    return average(ops.square(y_pred - y_true))


@recordable
def mean_absolute_error(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """The mean of `|y_true - y_pred|` over the last axis."""
    y_true, y_pred = paired(y_true, y_pred)
    return average(ops.abs(y_true - y_pred))


@recordable
def mean_absolute_percentage_error(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """The mean of `100 * |y_true - y_pred| / |y_true|` over the last axis."""
    y_true, y_pred = paired(y_true, y_pred)
    return average(100 * ops.abs(y_true - y_pred) / ops.maximum(ops.abs(y_true), config.epsilon()))


@recordable
def mean_squared_logarithmic_error(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """The mean of `(log(1 + y_true) - log(1 + y_pred))²` over the last axis. Negative values count as 0."""
    y_true, y_pred = (ops.log1p(ops.maximum(y, config.epsilon())) for y in paired(y_true, y_pred))
    return average(ops.square(y_pred - y_true))


@recordable
def huber(y_true: TensorLike, y_pred: TensorLike, delta: float = 1.0) -> Tensor:
    """Half the squared error up to an error of `delta`, and a straight line beyond, averaged over the last axis."""
    y_true, y_pred = paired(y_true, y_pred)
    error = ops.abs(y_pred - y_true)
    return average(ops.where(error <= delta, 0.5 * ops.square(error), delta * (error - 0.5 * delta)))


@recordable
def log_cosh(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """The mean of `log(cosh(y_pred - y_true))` over the last axis."""
    y_true, y_pred = paired(y_true, y_pred)
    error = y_pred - y_true
    return average(error + ops.softplus(-2 * error) - math.log(2))


@recordable
def cosine_similarity(y_true: TensorLike, y_pred: TensorLike, axis: int = -1) -> Tensor:
    """Minus the cosine of the angle between target and prediction, so that lower is better."""
    y_true, y_pred = (ops.normalize(y, axis=axis) for y in paired(y_true, y_pred))
    return ops.negative(ops.sum(y_true * y_pred, axis=axis))


def _shortfall(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    y_true, y_pred = paired(y_true, y_pred)
    labels.require_binary(y_true, lowest=-1)
    y_true = judging.forgiven(y_true, lambda y: y != 0, 1)
    others = sharing.total(ops.sum(ops.cast((y_true != 0) & (y_true != 1), "float32")))
    signs = ops.where(others == 0, 2 * y_true - 1, y_true)  # In a batch of only 0 and 1, 0 means -1.
    return ops.maximum(1 - signs * y_pred, 0.0)


@recordable
def hinge(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """The mean of `max(1 - y_true * y_pred, 0)` over the last axis, for targets of -1 and 1, or of 0 and 1."""
    return average(_shortfall(y_true, y_pred))


@recordable
def squared_hinge(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """`hinge`, with each term squared."""
    return average(ops.square(_shortfall(y_true, y_pred)))


@recorded_whole
def categorical_hinge(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """By how much the one-hot target's score fails to lead all others, and 0, by a margin of 1."""
    y_true, y_pred = paired_exactly(y_true, y_pred)
    return ops.maximum(1 + ops.max((1 - y_true) * y_pred, axis=-1) - ops.sum(y_true * y_pred, axis=-1), 0.0)


@recorded_whole
def kl_divergence(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """The sum of `y_true * log(y_true / y_pred)` over the last axis, for two probability distributions."""
    y_true, y_pred = paired(y_true, y_pred)
    labels.require_binary(y_true)
    require_probabilities(probable(y_pred), "use `CategoricalCrossentropy(from_logits=True)`")
    y_true, y_pred = ops.clip(y_true, config.epsilon(), 1), ops.clip(y_pred, config.epsilon(), 1)
    return ops.sum(y_true * ops.log(y_true / y_pred), axis=-1)


@recordable
def poisson(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """The mean of `y_pred - y_true * log(y_pred)` over the last axis, for counts and their predicted rates."""
    y_true, y_pred = paired(y_true, y_pred)
    return average(y_pred - y_true * ops.log(y_pred + config.epsilon()))


def _areas(y_true: TensorLike, y_pred: TensorLike, axis: Axes) -> list[Tensor]:
    """Of the two masks' overlap, of the targets and of the predictions."""
    y_true, y_pred = paired(y_true, y_pred)
    require_probabilities(probable(y_pred), "apply it in a loss of your own")
    if (padding := judging.uncounted(y_pred.shape)) is not None:
        y_true, y_pred = ops.where(padding, 0, y_true), ops.where(padding, 0, y_pred)
    labels.require_binary(y_true)
    sums = [ops.sum(y, axis=axis) for y in (y_true * y_pred, y_true, y_pred)]
    is_over_rows = axis is None or 0 in many_axes(axis, y_pred.ndim)
    return [sharing.total(area) for area in sums] if is_over_rows else sums


@recorded_whole
def dice(y_true: TensorLike, y_pred: TensorLike, axis: Axes = None) -> Tensor:
    """`1 - 2 * sum(y_true * y_pred) / (sum(y_true) + sum(y_pred))`, with sums over `axis`, or over everything."""
    overlap, targets, predictions = _areas(y_true, y_pred, axis)
    return ops.subtract(1, 2 * overlap / (targets + predictions + config.epsilon()))


@recorded_whole
def tversky(y_true: TensorLike, y_pred: TensorLike, alpha: float = 0.5, beta: float = 0.5, axis: Axes = None) -> Tensor:
    """`dice`, in which false positives weigh `alpha` and false negatives `beta`."""
    overlap, targets, predictions = _areas(y_true, y_pred, axis)
    errors = alpha * (predictions - overlap) + beta * (targets - overlap)
    return ops.subtract(1, overlap / (overlap + errors + config.epsilon()))

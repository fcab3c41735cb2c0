"""Brings targets, predictions, sample weights and masks to shapes and dtypes that fit together."""

from typing import Any

import numpy as np

from mila import config, dtypes, ops
from mila.backend.contracts.primitives import broadcast_shapes
from mila.graph import primitives
from mila.graph.tensor import Tensor
from mila.losses import mistakes


def mask_of(x: Any) -> Any:
    return getattr(x, "_keras_mask", None)


def as_float(x: Any) -> Tensor:
    """`x` as a float tensor, in its own dtype if it has such a one."""
    tensor = ops.convert_to_tensor(x)
    return tensor if dtypes.is_float(tensor.dtype) else ops.cast(tensor, config.floatx())


def as_wide(x: Any) -> Tensor:
    """`x` as a tensor of at least float32."""
    tensor = as_float(x)
    return ops.cast(tensor, dtypes.accumulator(tensor.dtype))


def same_rank(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """If one has an extra last axis of length 1, drops it. A vector gets such an axis instead."""
    if a.ndim < b.ndim:
        return same_rank(b, a)[::-1]
    if a.ndim == b.ndim + 1 and a.shape[-1] == 1:
        return (a, _reshaped(b, (-1, 1))) if b.ndim == 1 else (_reshaped(a, a.shape[:-1]), b)
    return a, b


def _reshaped(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    """A reshape that remembers the argument of the sigmoid that gave `x`."""
    result = ops.reshape(x, shape)
    result.log_odds = None if x.log_odds is None else ops.reshape(x.log_odds, shape)
    return result


def per_step(y_true: Any, y_pred: Any, sample_weight: Any) -> Any:
    """Targets (B, T) for predictions (B, T, 1) get that last axis if steps are masked or weighed one by one.

    Otherwise the predictions would lose it, and the mean over the last axis would merge the steps.
    """
    if not isinstance(y_true, Tensor) or not isinstance(y_pred, Tensor) or (*y_true.shape, 1) != y_pred.shape:
        return y_true
    ranks = [np.ndim(weights) for weights in (mask_of(y_pred), sample_weight) if weights is not None]
    return ops.expand_dims(y_true, -1) if 1 < y_true.ndim <= max(ranks, default=0) else y_true


def paired(y_true: Any, y_pred: Any) -> tuple[Tensor, Tensor]:
    """Targets and predictions to be compared one by one, in one dtype of at least float32."""
    y_pred = as_wide(y_pred)
    y_true = ops.convert_to_tensor(y_true, y_pred.dtype)
    targets, predictions = same_rank(y_true, y_pred)
    if targets.shape != predictions.shape and y_true.ndim:
        try:
            broadcast_shapes(targets.shape, predictions.shape)
        except ValueError:
            raise mismatch(y_true, y_pred) from None
        if targets.size != predictions.size or targets.ndim == predictions.ndim:
            mistakes.warn_of_broadcast(y_true, y_pred)
    return targets, predictions


def paired_exactly(y_true: Any, y_pred: Any) -> tuple[Tensor, Tensor]:
    """`paired`, where broadcasting could only be a mistake."""
    y_pred = as_wide(y_pred)
    y_true = ops.convert_to_tensor(y_true, y_pred.dtype)
    targets, predictions = same_rank(y_true, y_pred)
    if targets.shape != predictions.shape:
        raise mismatch(y_true, y_pred)
    return targets, predictions


def mismatch(y_true: Tensor, y_pred: Tensor) -> ValueError:
    fix = "Reshape the targets, or change the model's last layer."
    if y_true.shape in (y_pred.shape[:-1], (*y_pred.shape[:-1], 1)):
        fix = (
            "If the targets are class numbers, use the `sparse_categorical` loss or metric, or one-hot encode them "
            "with `utils.to_categorical`. For yes-or-no targets, give the model one output."
        )
    return ValueError(
        f"{mistakes.culprit()} needs targets of the predictions' shape {y_pred.shape}, but got {y_true.shape}. {fix}"
    )


def class_numbers(y_true: Any, scores: Tensor, axis: int = -1) -> Tensor:
    """The targets as int32, one for each set of scores along `axis`."""
    given = ops.convert_to_tensor(y_true)
    axis %= scores.ndim
    rows = scores.shape[:axis] + scores.shape[axis + 1 :]
    if given.shape not in (rows, (*rows[:axis], 1, *rows[axis:])):
        fix = "Reshape the targets, or change the model's last layer."
        if given.shape == scores.shape:
            fix = "For one-hot targets, use the `categorical` loss or metric, without `sparse`."
        raise ValueError(
            f"{mistakes.culprit()} needs class numbers of shape {rows} for predictions of shape {scores.shape}, "
            f"but got targets of shape {given.shape}. {fix}"
        )
    return ops.reshape(primitives.as_ids(given), rows)


def aligned(weights: Tensor, shape: tuple[int, ...], what: str = "sample weights") -> Tensor:
    """The weights with the rank of values of this shape, whose leading axes they stand for."""
    lengths = weights.shape
    while len(lengths) > len(shape) and lengths[-1] == 1:
        lengths = lengths[:-1]
    if not shape or not lengths:
        return weights
    lengths += (1,) * (len(shape) - len(lengths))
    if len(lengths) != len(shape) or any(mine not in (1, theirs) for mine, theirs in zip(lengths, shape, strict=True)):
        raise ValueError(
            f"{mistakes.culprit()} got {what} of shape {weights.shape} for values of shape {shape}. "
            "Give one for each sample, or one for each value."
        )
    return ops.reshape(weights, lengths)


def weights_for(shape: tuple[int, ...], dtype: str, sample_weight: Any, mask: Any) -> Tensor | None:
    """The product of sample weights and a mask, ready to multiply values of this shape. None if there are neither."""
    weights = None if sample_weight is None else aligned(ops.convert_to_tensor(sample_weight, dtype), shape)
    if mask is None:
        return weights
    kept = aligned(ops.cast(mask, dtype), shape, "a mask")
    return kept if weights is None else ops.multiply(weights, kept)

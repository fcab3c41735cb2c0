"""Brings targets, predictions, sample weights and masks to shapes and dtypes that fit together."""

from functools import reduce
from typing import Any

import numpy as np

from mila import config, dtypes, ops, tree
from mila.graph import Tensor, TensorLike
from mila.losses import judging
from mila.ops import probabilities
from mila.ops.probabilities import culprit


def mask_of(x: object) -> Any:
    return getattr(x, "_keras_mask", None)


def common_mask(*masks: Any) -> Any:
    """What all of them keep. None keeps everything."""
    given = [mask for mask in masks if mask is not None]
    return reduce(ops.logical_and, given) if given else None


def rows_of(batch: object) -> int:
    """The length of its first array, or 1 if it has none with an axis."""
    return next((int(x.shape[0]) for x in tree.flatten(batch) if getattr(x, "shape", ())), 1)


def as_float(x: TensorLike) -> Tensor:
    """`x` as a float tensor, in its own dtype if it has such a one."""
    tensor = ops.convert_to_tensor(x)
    return tensor if dtypes.is_float(tensor.dtype) else ops.cast(tensor, config.floatx())


def as_wide(x: TensorLike) -> Tensor:
    """`x` as a tensor of at least float32."""
    tensor = as_float(x)
    return ops.cast(tensor, dtypes.accumulator(tensor.dtype))


def same_rank(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """If one has an extra last axis of length 1, drops it. A vector gets such an axis instead."""
    if a.ndim < b.ndim:
        b, a = same_rank(b, a)
        return a, b
    if a.ndim == b.ndim + 1 and a.shape[-1] == 1:
        return (a, ops.reshape(b, (-1, 1))) if b.ndim == 1 else (ops.reshape(a, a.shape[:-1]), b)
    return a, b


def per_step(y_true: Any, y_pred: Any, mask: Any, sample_weight: Any) -> Any:
    """Targets (B, T) for predictions (B, T, 1) get that last axis if steps are masked or weighed one by one.

    Otherwise the predictions would lose it, and the mean over the last axis would merge the steps.
    """
    if not isinstance(y_true, Tensor) or not isinstance(y_pred, Tensor) or (*y_true.shape, 1) != y_pred.shape:
        return y_true
    ranks = [np.ndim(weights) for weights in (mask, sample_weight) if weights is not None]
    return ops.expand_dims(y_true, -1) if 1 < y_true.ndim <= max(ranks, default=0) else y_true


def paired(y_true: TensorLike, y_pred: TensorLike) -> tuple[Tensor, Tensor]:
    """Targets and predictions to be compared one by one, in one dtype of at least float32.

    One number may be the target of all. And a user's loss may compare all pairs, as (N, 1, C) and (1, M, C).
    """
    y_pred = as_wide(y_pred)
    y_true = ops.convert_to_tensor(y_true, y_pred.dtype)
    if not y_true.ndim or (_are_pairs(y_true.shape, y_pred.shape) and not judging.is_final()):
        return judging.tamed(y_true), y_pred
    return paired_exactly(y_true, y_pred)


def _are_pairs(first: tuple[int, ...], second: tuple[int, ...]) -> bool:
    alike = len(first) == len(second) and first[-1] == second[-1]
    return alike and all(a == b or 1 in (a, b) for a, b in zip(first, second, strict=True))


def paired_exactly(y_true: TensorLike, y_pred: TensorLike) -> tuple[Tensor, Tensor]:
    """`paired`, where the two have one shape but for axes of length 1."""
    y_pred = as_wide(y_pred)
    y_true = ops.convert_to_tensor(y_true, y_pred.dtype)
    targets, predictions = same_rank(y_true, y_pred)
    can_reshape = targets.ndim != predictions.ndim and _long_axes(targets) == _long_axes(predictions)
    if targets.shape != predictions.shape and not can_reshape:
        raise mismatch(y_true, y_pred)
    targets, last = ops.reshape(targets, predictions.shape), y_pred.activation
    if last is not None and last.name == "softmax" and last.argument.shape[last.axis] == 1:
        judging.refuse(targets != 1, "got the softmax of one unit, which is always 1. Use a sigmoid.")
    return judging.tamed(targets), predictions


def _long_axes(x: Tensor) -> list[int]:
    return [length for length in x.shape if length != 1]


def probable(y_pred: Tensor, from_logits: bool = False) -> Tensor:
    """Predictions that are to be probabilities, with such a value wherever they do not count."""
    if from_logits or y_pred.activation is not None:
        return y_pred
    return judging.forgiven(y_pred, probabilities.are_improbable, 0.5)


def mismatch(y_true: Tensor, y_pred: Tensor) -> ValueError:
    fix = "Reshape the targets, or change the model's last layer."
    if y_true.shape in (y_pred.shape[:-1], (*y_pred.shape[:-1], 1)):
        fix = (
            "If the targets are class numbers, use the `sparse_categorical` loss or metric, or one-hot encode them "
            "with `utils.to_categorical`. For yes-or-no targets, give the model one output."
        )
    return ValueError(
        f"{culprit()} needs targets of the predictions' shape {y_pred.shape}, but got {y_true.shape}. {fix}"
    )


def aligned(weights: Tensor, shape: tuple[int, ...], what: str = "sample weights") -> Tensor:
    """The weights with the rank of values of this shape, whose leading axes they stand for."""
    if not shape or not weights.ndim:
        return weights
    if (lengths := judging.leading_shape(weights.shape, shape)) is None:
        raise ValueError(
            f"{culprit()} got {what} of shape {weights.shape} for values of shape {shape}. "
            "Give one for each sample, or one for each value."
        )
    return ops.reshape(weights, lengths)


def weighted(values: Tensor, weights: Tensor | None) -> Tensor:
    """The product, in which a weight of zero also cancels infinity and NaN."""
    return values if weights is None else ops.where(weights == 0, 0, values * weights)


def weights_for(
    shape: tuple[int, ...], dtype: str, sample_weight: TensorLike | None, mask: TensorLike | None
) -> Tensor | None:
    """The product of sample weights and a mask, ready to multiply values of this shape. None if there are neither."""
    weights = None if sample_weight is None else aligned(ops.convert_to_tensor(sample_weight, dtype), shape)
    if mask is None:
        return weights
    kept = aligned(ops.cast(mask, dtype), shape, "a mask")
    return kept if weights is None else weighted(weights, kept)

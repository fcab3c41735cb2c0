"""Warnings about targets whose values do not suit a loss."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mila.losses import classes, crossentropy, mistakes
from mila.losses.loss import LossFunctionWrapper

_NOISE = 0.5
"""How far beyond 0 and 1 a label may lie on purpose, as a GAN's do."""


def _binary(values: NDArray[Any]) -> str | None:
    if values.min() < -_NOISE or values.max() > 1 + _NOISE:
        return (
            f"expects targets in the range [0, 1], but got some from {values.min():g} to {values.max():g}. Number "
            "two classes 0 and 1, scale pixels to [0, 1], or for more classes use a categorical loss."
        )
    return None


def _sparse(values: NDArray[Any]) -> str | None:
    if (fractional := values[np.modf(np.nan_to_num(values))[0] != 0]).size:
        return (
            f"expects class numbers, but got targets such as {fractional[0]:g}, whose fraction is dropped. "
            "Pass whole numbers, or for a regression use a loss such as 'mse'."
        )
    return None


def _one_hot(values: NDArray[Any]) -> str | None:
    if values.ndim > 1 and np.isin(values, (0, 1)).all() and values.sum(axis=-1).max() > 1:
        return (
            "expects one class for each sample, but got targets with several. For multi-label targets, use sigmoid "
            "outputs and 'binary_crossentropy'."
        )
    return None


_COMPLAINTS: dict[Any, Callable[[NDArray[Any]], str | None]] = {
    classes.BinaryCrossentropy: _binary,
    classes.BinaryFocalCrossentropy: _binary,
    classes.CategoricalCrossentropy: _one_hot,
    classes.SparseCategoricalCrossentropy: _sparse,
    crossentropy.binary_crossentropy: _binary,
    crossentropy.binary_focal_crossentropy: _binary,
    crossentropy.categorical_crossentropy: _one_hot,
    crossentropy.sparse_categorical_crossentropy: _sparse,
}


def check(loss: Any, targets: NDArray[Any]) -> None:
    kind = loss.fn if type(loss) is LossFunctionWrapper else type(loss)
    complain = next((function for known, function in _COMPLAINTS.items() if known is kind), None)
    is_by_last_axis = getattr(loss, "axis", -1) == -1
    if complain and is_by_last_axis and targets.size and (complaint := complain(targets.astype("float32"))):
        with mistakes.blamed_on(loss):
            mistakes.warn("labels", complaint)

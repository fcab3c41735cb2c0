"""Warnings about targets whose values do not suit a loss."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mila.losses import classes, crossentropy, mistakes
from mila.losses.loss import LossFunctionWrapper

_BINARY = (
    classes.BinaryCrossentropy,
    classes.BinaryFocalCrossentropy,
    crossentropy.binary_crossentropy,
    crossentropy.binary_focal_crossentropy,
)
_SPARSE = (classes.SparseCategoricalCrossentropy, crossentropy.sparse_categorical_crossentropy)
_NOISE = 0.5
"""How far beyond 0 and 1 a label may lie on purpose, as a GAN's do."""


def check(loss: Any, targets: NDArray[Any]) -> None:
    kind = loss.fn if type(loss) is LossFunctionWrapper else type(loss)
    if not targets.size or kind not in (*_BINARY, *_SPARSE):
        return
    values = targets.astype("float64")
    with mistakes.blamed_on(loss):
        if kind in _BINARY and (values.min() < -_NOISE or values.max() > 1 + _NOISE):
            mistakes.warn(
                "labels",
                f"expects targets in the range [0, 1], but got some from {values.min():g} to {values.max():g}. Number "
                "two classes 0 and 1, scale pixels to [0, 1], or for more classes use a categorical loss.",
            )
        elif kind in _SPARSE and (fractional := values[np.modf(np.nan_to_num(values))[0] != 0]).size:
            mistakes.warn(
                "labels",
                f"expects class numbers, but got targets such as {fractional[0]:g}, whose fraction is dropped. "
                "Pass whole numbers, or for a regression use a loss such as 'mse'.",
            )

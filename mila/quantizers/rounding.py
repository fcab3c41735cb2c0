"""From floats to codes, by Keras's formulas. Codes and zero points are unsigned: Keras's plus `coding.middle`."""

import zlib
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mila.backend.contracts.quantized import Coding
from mila.quantizers.configs import AbsMaxQuantizer

Array: TypeAlias = NDArray[Any]
Rounding: TypeAlias = Callable[[Array], Array]

_EPSILON = 1e-7
_MOST_FITTED = 8
_LOWERINGS = np.linspace(1, 0.7, 128, dtype="float32")
"""The factors that are tried for each scale."""
_BY_BITS = {8: AbsMaxQuantizer(), 4: AbsMaxQuantizer(value_range=(-8, 7))}


def unbiased(x: Array) -> Array:
    """Rounds up as often as the fraction says, so that a change of far less than a step survives in a sum."""
    chance = np.random.default_rng(zlib.crc32(x.tobytes()))
    rounded: Array = np.floor(x + chance.random(x.shape, "float32"))
    return rounded


def encoded(
    weights: Array, coding: Coding, quantizer: AbsMaxQuantizer | None, rounding: Rounding, gains: Array | None
) -> tuple[Array, Array, Array | None]:
    """Float32 (depth, n) -> codes (depth, n), and scales and zeros (groups, n). Bad weights give scales of NaN."""
    with np.errstate(all="ignore"):
        if coding.group:
            return _in_groups(weights, coding, rounding)
        quantizer = quantizer or _BY_BITS[coding.bits]
        largest = np.abs(weights).max(0, keepdims=True)
        scales = np.where(np.isfinite(largest), quantizer.value_range[1] / (largest + quantizer.epsilon), np.nan)
        scales = scales if gains is None else _fitted(scales, weights, gains)
        codes = rounding(weights * scales).clip(*quantizer.value_range) + coding.middle
        return codes.astype("uint8"), scales, None


def _fitted(scales: Array, weights: Array, gains: Array) -> Array:
    """Slightly lower scales, with which the weights that meet the largest inputs fall nearly on whole codes.

    A few of GPT-2's last features are hundreds of times as large as the rest. Its norm gives those the highest gains,
    and they are large before that too, so an input's size is taken as the square of its gain.
    """
    costs = gains.astype("float32") ** 4
    largest, others = np.split(np.argsort(-costs), [_MOST_FITTED])
    tried = _LOWERINGS[:, None] * scales
    codes = tried[:, None] * weights[largest]
    errors = (costs[largest, None] * np.square(codes - np.rint(codes))).sum(1)
    errors += costs[others].sum() / 12  # The mean square of a rounding error.
    return np.take_along_axis(tried, np.argmin(errors / _LOWERINGS[:, None] ** 2, 0, keepdims=True), 0)


def _in_groups(weights: Array, coding: Coding, rounding: Rounding) -> tuple[Array, Array, Array]:
    top, width = 2 * coding.middle - 1, weights.shape[1]
    if missing := -coding.depth % coding.group_length:
        weights = np.pad(weights, [(0, missing), (0, 0)])
    groups = weights.reshape(coding.groups, coding.group_length, width)
    low, high = groups.min(1, keepdims=True, initial=0), groups.max(1, keepdims=True, initial=0)
    scales = (high - low + _EPSILON) / top
    zeros = np.rint(-low / scales).clip(0, top)
    codes = (rounding(groups / scales) + zeros).clip(0, top).astype("uint8")
    return codes.reshape(-1, width)[: coding.depth], scales[:, 0], zeros[:, 0].astype("uint8")

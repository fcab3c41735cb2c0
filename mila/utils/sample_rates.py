"""From one sampling rate to another, through a sinc under a Kaiser window."""

import math
from fractions import Fraction
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

_REACH, _CUTOFF, _BETA = 64, 0.95, 9.0
"""With so many samples of the lower rate on each side, 90% of its band passes, and what lies beyond loses 90 dB."""


def _shared_band(ratio: Fraction) -> float:
    """The part of the old rate's band that the new rate holds too."""
    return min(float(ratio), 1)


def _margin(ratio: Fraction) -> int:
    return math.ceil(_REACH / _shared_band(ratio))


@lru_cache(maxsize=8)
def _filters(ratio: Fraction, count: int) -> NDArray[np.float32]:
    """For each of the first new samples, the weights of the old ones around it. They repeat after `ratio.numerator`."""
    margin = _margin(ratio)
    fractions = np.arange(count) * ratio.denominator % ratio.numerator / ratio.numerator
    distances = np.arange(1 - margin, margin + 1) - fractions[:, None]
    window = np.i0(_BETA * np.sqrt(1 - (distances / margin) ** 2))
    weights = np.sinc(distances * _CUTOFF * _shared_band(ratio)) * window
    return np.asarray(weights / weights.sum(1, keepdims=True), "float32")


def samples_needed(count: int, ratio: Fraction) -> int:
    """How many old samples the first `count` new ones depend on. `ratio` is the new rate over the old."""
    return count if ratio == 1 else math.ceil(count / ratio) + _margin(ratio)


def resampled(samples: NDArray[np.float32], ratio: Fraction) -> NDArray[np.float32]:
    """(samples, channels) at `ratio` times their rate, with silence before and after them."""
    if ratio == 1:
        return samples
    (up, down), margin = ratio.as_integer_ratio(), _margin(ratio)
    result = np.empty((round(len(samples) * ratio), samples.shape[1]), "float32")
    if not len(result):
        return result
    padded = np.pad(np.ascontiguousarray(samples.T), [(0, 0), (margin - 1, margin)])
    around = sliding_window_view(padded, 2 * margin, axis=1)
    for first, weights in enumerate(_filters(ratio, min(up, len(result)))):
        alike = result[first::up]
        alike[:] = np.einsum("cnt,t->nc", around[:, first * down // up :: down][:, : len(alike)], weights)
    return result

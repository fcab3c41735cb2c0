"""Spectrograms on the mel scale."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mila import checks, ops
from mila.dtypes import DTypeLike
from mila.graph import Tensor
from mila.layers.audio.spectrogram import Spectrogram
from mila.layers.preprocessing import AS_IN_KERAS
from mila.ops.signal import frames, windows
from mila.registry import allowance, marks

__all__ = ["MelSpectrogram"]


def _mels(hertz: ArrayLike) -> NDArray[np.float64]:
    """HTK's scale."""
    return np.asarray(1127 * np.log1p(np.divide(hertz, 700)))


@lru_cache(maxsize=8)
def _filters(bands: int, bins: int, sampling_rate: float, lowest: float, highest: float) -> NDArray[np.float64]:
    """(bins, bands): triangles of height 1 at even steps of mels, each of which ends at its neighbours' peaks."""
    allowance.reserve(8 * bins * bands, "mel filters")
    edges, step = np.linspace(_mels(lowest), _mels(highest), bands + 2, retstep=True)
    distances = np.abs(_mels(np.linspace(0, sampling_rate / 2, bins))[:, None] - edges[1:-1])
    filters: NDArray[np.float64] = np.maximum(1 - distances / step, 0)
    filters[0] = 0
    return filters


class MelSpectrogram(Spectrogram):
    """The power in bands of the mel scale, by default in decibels: (..., samples) -> (..., num_mel_bins, frames).

    Frames are those of `ops.stft`. Whatever is `top_db` below the loudest value of its own clip is raised to that.
    """

    def __init__(
        self,
        fft_length: int = 2048,
        sequence_stride: int = 512,
        sequence_length: int | None = None,
        window: str | ArrayLike | None = "hann",
        sampling_rate: float = 16000,
        num_mel_bins: int = 128,
        min_freq: float = 20.0,
        max_freq: float | None = None,
        power_to_db: bool = True,
        top_db: float = 80.0,
        mag_exp: float = 2.0,
        min_power: float = 1e-10,
        ref_power: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.sequence_length = checks.integer(self, "sequence_length", sequence_length or fft_length)
        self.fft_length = checks.integer(self, "fft_length", fft_length, least=self.sequence_length)
        self.sequence_stride = checks.integer(self, "sequence_stride", sequence_stride)
        self.window = windows.setting(self, window, frames.WINDOWS)
        self.num_mel_bins = checks.integer(self, "num_mel_bins", num_mel_bins)
        checks.number(self, "sampling_rate", sampling_rate, "(0, inf)")
        self.sampling_rate = sampling_rate
        self.max_freq = checks.number(self, "max_freq", max_freq or sampling_rate // 2, "(0, inf)")
        self.min_freq = checks.number(self, "min_freq", min_freq, f"[0, {self.max_freq})")
        self.power_to_db = power_to_db
        self.top_db = checks.number(self, "top_db", top_db, "[0, inf]")
        self.mag_exp = checks.number(self, "mag_exp", mag_exp, "(0, inf)")
        self.min_power = checks.number(self, "min_power", min_power)
        self.ref_power = checks.number(self, "ref_power", ref_power, "(-inf, inf)")

    def linear_to_mel_weight_matrix(
        self,
        num_mel_bins: int = 20,
        num_spectrogram_bins: int = 129,
        sampling_rate: float = 8000,
        lower_edge_hertz: float = 125.0,
        upper_edge_hertz: float = 3800.0,
        dtype: DTypeLike = "float32",
    ) -> Tensor:
        """The (num_spectrogram_bins, num_mel_bins) matrix that sums the bins of an `rfft` into bands."""
        filters = _filters(num_mel_bins, num_spectrogram_bins, sampling_rate, lower_edge_hertz, upper_edge_hertz)
        return ops.convert_to_tensor(filters, dtype)

    def call(self, inputs: Tensor) -> Tensor:
        x = self._waveform(inputs)
        if x.ndim > 1 and type(x.shape[-1]) is int and x.shape[-1] == 1:
            raise ValueError(
                f"{self._owner} takes samples along the last axis, but shape {x.shape} has only one there. "
                "Drop the axis of channels first, as with `ops.squeeze(x, -1)`."
            )
        real, imag = ops.stft(x, self.sequence_length, self.sequence_stride, self.fft_length, self.window)
        settings = self.num_mel_bins, real.shape[-1], self.sampling_rate, self.min_freq, self.max_freq
        filters = self.linear_to_mel_weight_matrix(*settings, x.dtype)
        # No term is negative, so TF32 costs a quiet band no more of its digits than a loud one.
        bands = self._raised(real * real + imag * imag) @ filters
        y = self._decibels(bands) if self.power_to_db else bands
        return self._output(ops.swapaxes(y, -1, -2), is_power=not self.power_to_db)

    def _raised(self, power: Tensor) -> Tensor:
        """The magnitude to the power of `mag_exp`. At zero, where a root is infinitely steep, it has no gradient."""
        if self.mag_exp == 2:
            return power
        is_silent = power == 0
        return ops.where(is_silent, 0, ops.where(is_silent, 1, power) ** (self.mag_exp / 2))

    def _decibels(self, power: Tensor) -> Tensor:
        reference = max(abs(self.ref_power), self.min_power)
        levels = 10 * (ops.log10(ops.maximum(power, self.min_power)) - float(np.log10(reference)))
        as_one = levels.ndim == 2 or AS_IN_KERAS in marks.of(self)  # Keras takes the loudest value of the whole batch.
        loudest = ops.max(levels, range(0 if as_one else 1, levels.ndim), keepdims=True)
        return ops.maximum(levels, loudest - self.top_db)

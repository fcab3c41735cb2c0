"""From sound to Whisper's log-mel spectrogram."""

import os
from collections.abc import Iterator, Sequence
from fractions import Fraction
from numbers import Real
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from mila import checks
from mila.applications.preprocessors.files import Files, processor_settings
from mila.ops.signal import windows
from mila.utils.audio import decode, describe
from mila.utils.sample_rates import resampled

_SIZES = {
    "sampling_rate": (16000, 192000),
    "chunk_length": (30, 600),
    "hop_length": (160, 8192),
    "n_fft": (400, 8192),
    "feature_size": (80, 1024),
}
"""The default of each, and its limit."""
_FIXED = {"feature_extractor_type": "WhisperFeatureExtractor", "dither": 0, "padding_value": 0, "padding_side": "right"}
_MOST_CHANNELS = 32
_LOUDEST = 100
"""Floats may pass full scale, which is 1. Those that pass this are integer PCM that was never scaled."""
_FRAMES_AT_ONCE = 1024


class Speech:
    """A checkpoint's feature extractor. Its model hears a window of `frames` frames, each `hop` samples at `rate`."""

    def __init__(self, files: Files) -> None:
        owner = "The checkpoint's feature extractor"
        options = processor_settings(files, "feature_extractor", "audio_processor")
        for name, value in _FIXED.items():
            checks.one_of(owner, name, options.get(name, value), [value])
        self.rate, seconds, self.hop, width, bands = (
            checks.integer(owner, name, options.get(name, usual), most=most) for name, (usual, most) in _SIZES.items()
        )
        self._window = seconds * self.rate
        self.frames = self._window // self.hop
        self._taper = windows.named("hann", width, periodic=True)
        self._filters = _slaney_filters(bands, np.linspace(0, self.rate // 2, width // 2 + 1))

    def samples(self, audio: object, sample_rate: int | None = None) -> NDArray[np.float32]:
        """Mono at `rate`, from a file or from an array, (n,) or (n, channels), at `sample_rate` or else at `rate`."""
        if isinstance(audio, str | os.PathLike):
            rate, sound = describe(audio).sampling_rate, decode(audio)
        else:
            given = self.rate if sample_rate is None else sample_rate
            rate = round(checks.number("preprocess", "sample_rate", given, "[1000, 1e6]"))
            sound = _scaled(audio)
        mono = sound if sound.shape[1] == 1 else sound.mean(1, keepdims=True)
        return resampled(mono, Fraction(self.rate, rate))[:, 0]

    def features(self, samples: NDArray[np.float32]) -> NDArray[np.float32]:
        """(mels, frames), of any number of samples. Silence fills those that are fewer than a window."""
        if len(samples) < self._window:
            samples = np.pad(samples, (0, self._window - len(samples)))
        width = len(self._taper)
        frames = sliding_window_view(np.pad(samples, width // 2, "reflect"), width)[:: self.hop][:-1]
        levels = np.empty((len(self._filters), len(frames)), "float32")
        for start in range(0, len(frames), _FRAMES_AT_ONCE):
            piece = slice(start, start + _FRAMES_AT_ONCE)
            power = np.abs(np.fft.rfft(frames[piece] * self._taper)) ** 2
            levels[:, piece] = np.log10(np.maximum(self._filters @ power.T, 1e-10)) / 4 + 1
        np.maximum(levels, levels.max() - 2, out=levels)  # 80 dB below the loudest.
        return levels

    def batch(self, audio: object, sample_rate: int | None = None) -> NDArray[np.float32]:
        """(B, mels, frames), of one clip or of many, each no longer than a window."""
        if (clips := many_clips(audio)) is None:
            clips = [audio]
        batch = np.empty((len(clips), len(self._filters), self.frames), "float32")
        for index, clip in enumerate(clips):
            try:
                samples = self.samples(clip, sample_rate)
            except ValueError as error:
                raise ValueError(f"preprocess cannot take clip {index}. {error}") from error
            if len(samples) > self._window:
                raise ValueError(
                    f"Clip {index} lasts {len(samples) / self.rate:g} s, but the model hears "
                    f"{self._window // self.rate} s at once. Cut it, or call `transcribe`, which takes any length."
                )
            batch[index] = self.features(samples)
        return batch


def _slaney_filters(bands: int, hertz: NDArray[np.float64]) -> NDArray[np.float64]:
    """(bands, bins): triangles of one area up to 8 kHz, on a scale that is linear to 1 kHz and logarithmic beyond."""
    growth = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(8) / growth, bands + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp((mels - 15) * growth))
    return np.array([np.interp(hertz, three, [0, 2 / np.ptp(three), 0]) for three in sliding_window_view(edges, 3)])


def many_clips(audio: object) -> list[object] | None:
    """None for one clip. A matrix is one if its rows are short enough to be channels."""
    if hasattr(audio, "__array__"):
        array = np.asarray(audio)
        has_long_rows = array.ndim == 2 and array.shape[1] > _MOST_CHANNELS
        holds_objects = array.ndim == 1 and array.dtype.kind in "OU"
        return list(array) if array.ndim == 3 or has_long_rows or holds_objects else None
    if not isinstance(audio, Sequence | Iterator) or isinstance(audio, str | bytes):
        return None
    if isinstance(audio, Sequence) and audio and all(isinstance(item, Real) for item in audio):
        return None
    return list(audio)


def _scaled(audio: Any) -> NDArray[np.float32]:
    """(n, channels), with full scale at 1."""
    array = np.asarray(audio)
    if array.dtype.kind not in "fiu" or not array.ndim:
        raise ValueError(f"Audio should be a path or an array of samples, but is {audio!r:.80}.")
    sound = array.reshape(-1, 1) if array.shape[:-1] in ((), (1,)) else array
    if sound.ndim != 2 or not sound.shape[1] or sound.shape[1] > _MOST_CHANNELS:
        raise ValueError(f"Audio should have shape (samples,) or (samples, channels), but has {array.shape}.")
    if sound.dtype.kind != "f":
        if sound.itemsize > 4:
            raise ValueError(f"Samples of {sound.dtype} have no known scale. Pass int16, or floats from -1 to 1.")
        scaled = np.divide(sound, 2 ** (8 * sound.itemsize - 1), dtype="float32")
        return np.asarray(scaled - 1 if sound.dtype.kind == "u" else scaled)
    low, high = sound.min(initial=0), sound.max(initial=0)
    if not -_LOUDEST <= low <= high <= _LOUDEST:
        raise ValueError(
            f"Float samples should be finite and go from -1 to 1, but go from {low} to {high}. Scale them, or pass "
            "integer PCM in its own dtype."
        )
    return sound.astype("float32", copy=False)

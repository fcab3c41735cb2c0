"""From sound files to arrays of shape (samples, channels)."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mila.extras import require
from mila.saving.places import PathLike
from mila.utils import truncation
from mila.utils.sample_rates import resampled, samples_needed

_SUFFIXES = {
    "WAV": ".wav .wave .bwf",
    "FLAC": ".flac",
    "MP3": ".mp3",
    "OGG": ".ogg .oga .opus",
    "AIFF": ".aif .aiff .aifc",
    "AU": ".au .snd",
    "CAF": ".caf",
    "NIST": ".sph .nist",
    "RF64": ".rf64",
    "W64": ".w64",
    "VOC": ".voc",
    "SVX": ".svx .8svx",
    "IRCAM": ".ircam",
    **{name: f".{name.lower()}" for name in ("AVR", "PAF", "PVF", "WVE")},
}
"""Left out are the formats whose suffix more often names something else, such as `.mat`, `.htk` and `.mpc`."""
_BLOCK = 2**16


class Description(NamedTuple):
    sampling_rate: int
    channels: int


def extensions() -> tuple[str, ...]:
    """Those of the sound files that libsndfile reads."""
    formats = require("soundfile", "audio").available_formats()
    return tuple(suffix for name, suffixes in _SUFFIXES.items() if name in formats for suffix in suffixes.split())


def describe(path: PathLike) -> Description:
    """What a file's header says."""
    with _opened(path) as (sound, _):
        return Description(sound.samplerate, sound.channels)


def decode(path: PathLike, sampling_rate: int | None = None, length: int | None = None) -> NDArray[np.float32]:
    """A file's samples, with integers scaled to [−1, 1): at `sampling_rate`, then cut or zero-padded to `length`."""
    with _opened(path) as (sound, stream):
        ratio = Fraction(sampling_rate or sound.samplerate, sound.samplerate)
        wanted = sound.frames if length is None else min(sound.frames, samples_needed(length, ratio))
        samples = _read(sound, wanted)
        if len(samples) < wanted and truncation.states_its_length(sound, stream):
            raise ValueError(f"it ends after {len(samples):,} of its {sound.frames:,} samples")
        if not np.isfinite(samples).all():
            raise ValueError("some of its samples are not finite")
    samples = resampled(samples, ratio)[:length]
    return samples if length is None else np.pad(samples, [(0, length - len(samples)), (0, 0)])


def _read(sound: Any, most: int) -> NDArray[np.float32]:
    """A block at a time, since a header may state any length, or none."""
    sound.seekable = lambda: False  # soundfile would seek after each block, which disturbs the decoders.
    blocks = [np.empty((0, sound.channels), "float32")]
    while len(block := sound.read(min(most, _BLOCK), "float32", always_2d=True)):
        blocks.append(block)
        most -= len(block)
    return np.concatenate(blocks)


@contextmanager
def _opened(path: PathLike) -> Iterator[tuple[Any, IO[bytes]]]:
    """Its `SoundFile` and its bytes. Given a name such as `x.au`, libsndfile would take any bytes for samples."""
    soundfile = require("soundfile", "audio")
    try:
        with open(path, "rb") as stream, soundfile.SoundFile(os.open(path, os.O_RDONLY)) as sound:
            if truncation.shows_on_opening(sound, stream):
                raise ValueError("its end is missing")
            if not sound.frames:
                raise ValueError("it has no samples")
            yield sound, stream
    except (soundfile.LibsndfileError, ValueError) as error:
        reason = str(getattr(error, "error_string", error)).rstrip(".")
        raise ValueError(f"Cannot read the sound file {path}: {reason}. Replace or remove the file.") from error

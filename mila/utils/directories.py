"""Datasets of the images, sounds or texts in a folder."""

import os
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mila import checks
from mila.data import Dataset, TensorSpec
from mila.layers.preprocessing.vocabulary_files import read_text
from mila.ops import resampling
from mila.ops.channels import data_format_of
from mila.ops.structured.geometry import per_axis
from mila.utils import audio, images
from mila.utils.folders import FileKind, LabelledFiles


def image_dataset_from_directory(
    directory: str | os.PathLike[str],
    labels: ArrayLike | None = "inferred",
    label_mode: str | None = "int",
    class_names: Sequence[str] | None = None,
    color_mode: str = "rgb",
    batch_size: int | None = 32,
    image_size: int | Sequence[int] = (256, 256),
    shuffle: bool = True,
    seed: int | None = None,
    validation_split: float | None = None,
    subset: str | None = None,
    interpolation: str = "bilinear",
    follow_links: bool = False,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    data_format: str | None = None,
    verbose: bool = True,
) -> Dataset | list[Dataset]:
    """Batches of images with values up to 255, labelled by subfolder: float32, or uint8 if resized by `"nearest"`."""
    who, interpolation = "image_dataset_from_directory", interpolation.lower()
    is_first = data_format_of(who, data_format) == "channels_first"
    checks.one_of(who, "color_mode", color_mode, images.COLOR_MODES)
    resampling.check(who, interpolation, crop_to_aspect_ratio, pad_to_aspect_ratio)
    size = per_axis(who, "image_size", image_size, 2)

    def read(path: str) -> NDArray[Any]:
        pixels = np.atleast_3d(np.asarray(images.decode(path, color_mode)))
        if crop_to_aspect_ratio:
            pixels = pixels[*resampling.crop_to_ratio(pixels.shape[:2], size)]
        if pad_to_aspect_ratio:
            pixels = np.pad(pixels, [*resampling.pad_to_ratio(pixels.shape[:2], size), (0, 0)])
        return np.moveaxis(_resized(pixels, size, interpolation), 2, 0 if is_first else 2)

    kind = FileKind("images", images.extensions())
    files = LabelledFiles(directory, kind, labels, label_mode, class_names, follow_links)
    channels, dtype = len(images.COLOR_MODES[color_mode]), "uint8" if interpolation == "nearest" else "float32"
    spec = TensorSpec((channels, *size) if is_first else (*size, channels), dtype)
    return files.datasets(read, spec, batch_size, shuffle, seed, validation_split, subset, verbose)


def _resized(pixels: NDArray[np.uint8], size: tuple[int, ...], interpolation: str) -> NDArray[Any]:
    """What `ops.image.resize` gives, without a trip to the device, or a compiled program for each size of photo."""
    from mila.backend.pixels import resampled

    down, across = (_taps(length, target, interpolation) for length, target in zip(pixels.shape, size, strict=False))
    resized = resampled(pixels, down, across)
    return resized.astype("uint8") if interpolation == "nearest" else resized


@lru_cache(maxsize=256)
def _taps(length: int, target: int, interpolation: str) -> Any:
    from mila.backend.pixels import Taps

    return Taps.of(*resampling.taps(length, target, "nearest" if length == target else interpolation))


def audio_dataset_from_directory(
    directory: str | os.PathLike[str],
    labels: ArrayLike | None = "inferred",
    label_mode: str | None = "int",
    class_names: Sequence[str] | None = None,
    batch_size: int | None = 32,
    sampling_rate: int | None = None,
    output_sequence_length: int | None = None,
    ragged: bool = False,
    shuffle: bool = True,
    seed: int | None = None,
    validation_split: float | None = None,
    subset: str | None = None,
    follow_links: bool = False,
    verbose: bool = True,
) -> Dataset | list[Dataset]:
    """Batches of float32 sounds, (B, samples, channels), labelled by subfolder. If channels differ, all become mono.

    Sounds are cut or padded to `output_sequence_length`, or else padded to the longest of their batch.
    """
    who = "audio_dataset_from_directory"
    checks.unsupported(who, ragged=ragged)
    rate = None if sampling_rate is None else checks.integer(who, "sampling_rate", sampling_rate)
    length = output_sequence_length
    if length is not None:
        length = checks.integer(who, "output_sequence_length", length)
    kind = FileKind("sounds", audio.extensions())
    files = LabelledFiles(directory, kind, labels, label_mode, class_names, follow_links)
    headers = {audio.describe(path): path for path in files.paths}
    rates = {header.sampling_rate: path for header, path in headers.items()}
    if rate is None and len(rates) > 1:
        found = " and ".join(f"{path} has {rate} Hz" for rate, path in list(rates.items())[:2])
        raise ValueError(f"The sounds differ in their rates: {found}. Pass a `sampling_rate` for all.")
    channels = {header.channels for header in headers}
    is_mixed_down = len(channels) > 1

    def read(path: str) -> NDArray[Any]:
        samples = audio.decode(path, rate, length)
        return samples.mean(axis=1, keepdims=True) if is_mixed_down else samples

    spec = TensorSpec((length, 1 if is_mixed_down else channels.pop()))
    return files.datasets(read, spec, batch_size, shuffle, seed, validation_split, subset, verbose)


def text_dataset_from_directory(
    directory: str | os.PathLike[str],
    labels: ArrayLike | None = "inferred",
    label_mode: str | None = "int",
    class_names: Sequence[str] | None = None,
    batch_size: int | None = 32,
    max_length: int | None = None,
    shuffle: bool = True,
    seed: int | None = None,
    validation_split: float | None = None,
    subset: str | None = None,
    follow_links: bool = False,
    verbose: bool = True,
) -> Dataset | list[Dataset]:
    """Batches of the strings in UTF-8 `.txt` files, labelled by the subfolder that each is in."""
    if max_length is not None:
        checks.integer("text_dataset_from_directory", "max_length", max_length)

    def read(path: str) -> str:
        return read_text(Path(path))[:max_length]

    kind = FileKind(".txt files", (".txt",))
    files = LabelledFiles(directory, kind, labels, label_mode, class_names, follow_links)
    return files.datasets(read, TensorSpec((), "string"), batch_size, shuffle, seed, validation_split, subset, verbose)

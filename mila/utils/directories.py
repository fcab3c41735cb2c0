"""Datasets of the images or texts in a folder."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mila import checks
from mila.layers.preprocessing.vocabulary_files import read_text
from mila.ops import resampling
from mila.ops.structured.geometry import channels_last, per_axis
from mila.utils import images
from mila.utils.dataset import Dataset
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
    channels_last(who, data_format)
    checks.one_of(who, "color_mode", color_mode, images.COLOR_MODES)
    resampling.check(who, interpolation, crop_to_aspect_ratio, pad_to_aspect_ratio)
    size = per_axis(who, "image_size", image_size, 2)

    def read(path: str) -> NDArray[Any]:
        pixels = np.atleast_3d(np.asarray(images.decode(path, color_mode)))
        if crop_to_aspect_ratio:
            pixels = pixels[*resampling.crop_to_ratio(pixels.shape[:2], size)]
        if pad_to_aspect_ratio:
            pixels = np.pad(pixels, [*resampling.pad_to_ratio(pixels.shape[:2], size), (0, 0)])
        return _resized(pixels, size, interpolation)

    kind = FileKind("images", images.extensions())
    files = LabelledFiles(directory, kind, labels, label_mode, class_names, follow_links)
    dtype = "uint8" if interpolation == "nearest" else "float32"
    return files.datasets(read, dtype, batch_size, shuffle, seed, validation_split, subset, verbose)


def _resized(pixels: NDArray[Any], size: Sequence[int], interpolation: str) -> NDArray[Any]:
    """What `ops.image.resize` gives, without a trip to the device for each file."""
    for target in size:
        if len(pixels) != target:
            indices, weights = resampling.taps(len(pixels), target, interpolation)
            pixels = (pixels[indices] * weights.astype("float32")[..., None, None]).sum(axis=0)
        pixels = pixels.swapaxes(0, 1)
    return pixels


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

    def read(path: str) -> str:
        return read_text(Path(path))[:max_length]

    kind = FileKind(".txt files", (".txt",))
    files = LabelledFiles(directory, kind, labels, label_mode, class_names, follow_links)
    return files.datasets(read, "object", batch_size, shuffle, seed, validation_split, subset, verbose)

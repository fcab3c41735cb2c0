"""Between image files, Pillow's images and arrays of shape (H, W, C) or (C, H, W)."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import nullcontext
from typing import IO, TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from mila import checks, config
from mila.extras import require
from mila.ops.channels import data_format_of
from mila.ops.resampling import crop_to_ratio

if TYPE_CHECKING:
    from PIL.Image import Image

File: TypeAlias = str | os.PathLike[str] | IO[bytes]

COLOR_MODES = {"grayscale": "L", "rgb": "RGB", "rgba": "RGBA"}
_INTERPOLATIONS = ("nearest", "bilinear", "bicubic", "hamming", "box", "lanczos")
_NO_PICTURES = ("BUFR", "EPS", "GRIB", "HDF5", "IPTC", "MPEG", "WMF")
"""Formats that Pillow only identifies, or hands to another program."""


def extensions() -> tuple[str, ...]:
    """Those of the images that Pillow reads, with its plug-ins."""
    pillow = require("PIL.Image", "images")
    formats = pillow.registered_extensions()
    return tuple(suffix for suffix, name in formats.items() if name in pillow.OPEN and name not in _NO_PICTURES)


def decode(path: File, color_mode: str, keep_depth: bool = False) -> Image:
    """A whole image, upright, with eight bits a channel. With `keep_depth`, a deeper grey one keeps its values."""
    pillow = require("PIL.Image", "images")
    try:
        # Given a path, Pillow maps a TIFF's pixels into memory, and scrambles them if it lies on its side.
        source = open(path, "rb") if isinstance(path, str | bytes | os.PathLike) else nullcontext(path)  # noqa: SIM115
        with source as stream, pillow.open(stream, formats=_formats(pillow)) as opened:
            image: Image = opened
            require("PIL.ImageOps", "images").exif_transpose(image, in_place=True)
            image.load()
        if image.mode.startswith(("I", "F")):
            if keep_depth:
                return image
            image = pillow.fromarray(eight_bits(image))
        image = image.convert("RGBA") if image.mode == "P" else image
        return image if image.mode == COLOR_MODES[color_mode] else image.convert(COLOR_MODES[color_mode])
    except FileNotFoundError:
        raise
    except (OSError, SyntaxError, ValueError, pillow.DecompressionBombError) as error:
        raise ValueError(f"Cannot read the image {path}: {error}. Replace or remove the file.") from error


def _formats(pillow: Any) -> list[str]:
    """All, with the commonest first. Pillow would try those of its plug-ins that have no signature on each file."""
    pillow.init()
    return ["JPEG", "PNG", *pillow.ID]


def eight_bits(image: Image) -> NDArray[np.uint8]:
    """Pillow itself would clip. It gives 16-bit PGM and PNG files 32 bits, and others of 32 have no fixed range."""
    pixels = np.asarray(image)
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM")):
        return np.asarray(pixels >> 8, "uint8")
    low, high = pixels.min(), pixels.max()
    if not 0 <= low <= high <= 255 or (high <= 1 and (pixels % 1).any()):
        raise ValueError(
            f"its {pixels.dtype} values, from {low} to {high}, have no known scale to 8 bits "
            "(`load_img` keeps them with color_mode='grayscale')"
        )
    return pixels.astype("uint8")


def load_img(
    path: File,
    color_mode: str = "rgb",
    target_size: Sequence[int] | None = None,
    interpolation: str = "nearest",
    keep_aspect_ratio: bool = False,
) -> Image:
    """Reads a Pillow image, upright and resized to `target_size`, (height, width). `keep_aspect_ratio` crops it."""
    checks.one_of("load_img", "color_mode", color_mode, COLOR_MODES)
    checks.one_of("load_img", "interpolation", interpolation, _INTERPOLATIONS)
    image = decode(path, color_mode, keep_depth=color_mode == "grayscale")
    if target_size is None:
        return image
    height, width = target_size[:2]
    rows, columns = crop_to_ratio(image.size[::-1], (height, width))
    box = (columns.start, rows.start, columns.stop, rows.stop) if keep_aspect_ratio else None
    return image.resize((width, height), require("PIL.Image", "images").Resampling[interpolation.upper()], box)


def img_to_array(
    img: Image | ArrayLike, data_format: str | None = None, dtype: DTypeLike | None = None
) -> NDArray[Any]:
    """A Pillow image as floats. A grey one gets a channel axis."""
    is_first = data_format_of("img_to_array", data_format) == "channels_first"
    array = np.asarray(img, dtype or config.floatx())
    if array.ndim not in (2, 3):
        raise ValueError(f"img_to_array takes one image, but got shape {array.shape}.")
    return np.moveaxis(np.atleast_3d(array), 2, 0 if is_first else 2)


def array_to_img(
    x: ArrayLike, data_format: str | None = None, scale: bool = True, dtype: DTypeLike | None = None
) -> Image:
    """An array as a Pillow image. `scale` stretches its values to between 0 and 255."""
    axis = 0 if data_format_of("array_to_img", data_format) == "channels_first" else 2
    array = np.asarray(x, dtype or config.floatx())
    if array.ndim != 3 or array.shape[axis] not in (1, 3, 4):
        raise ValueError(f"An image needs three axes, with 1, 3 or 4 channels on axis {axis}, but got {array.shape}.")
    array = np.moveaxis(array, axis, 2)
    if scale:
        array = (array - array.min()) / (np.ptp(array) or 1) * 255
    array = array[..., 0] if array.shape[2] == 1 else array
    is_deep = array.ndim == 2 and array.max() > 255
    pixels = array.astype("int32") if is_deep else array.clip(0, 255).astype("uint8")
    image: Image = require("PIL.Image", "images").fromarray(pixels)
    return image


def save_img(
    path: File,
    x: ArrayLike,
    data_format: str | None = None,
    file_format: str | None = None,
    scale: bool = True,
    **kwargs: Any,
) -> None:
    """Writes an array as an image file, with Pillow's options in `kwargs`. A JPEG has no alpha channel."""
    image = array_to_img(x, data_format, scale)
    named = file_format or (os.path.splitext(path)[1][1:] if isinstance(path, str | os.PathLike) else "")
    if named.lower() in ("jpg", "jpeg"):
        image = image.convert("RGB") if image.mode == "RGBA" else image
        file_format = "jpeg"
    image.save(path, file_format, **kwargs)

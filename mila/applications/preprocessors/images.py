"""From pictures of any size and kind to a batch of normalized pixels."""

from __future__ import annotations

import io
import os
from collections.abc import Iterable, Mapping, Set
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from mila.applications.preprocessors.files import Files
from mila.applications.preprocessors.recipes import Recipe, read_recipe
from mila.extras import require
from mila.utils.images import decode, eight_bits

if TYPE_CHECKING:
    from PIL.Image import Image

_MOST_PIXELS = 2**26
"""Of a resized image. Only one that is about a thousand times as long as wide has more."""


def prepare(files: Files, images: object) -> NDArray[np.float32]:
    """(B, H, W, C), from one or many paths, Pillow images or arrays of values from 0 to 255."""
    recipe, items = read_recipe(files), _items(images)
    mode = "L" if len(recipe.mean) == 1 else "RGB"
    for index, item in enumerate(items):
        scale = float(recipe.scale)
        if scale == 1 and _is_rescaled(item):  # This checkpoint leaves that to its users. Pillow resizes bytes.
            item, scale = (np.asarray(item) * 255).astype("float32").astype("uint8"), 1 / 255
        try:
            image = _fitted(_opaque(_picture(item), recipe.on_white).convert(mode), recipe)
        except (ValueError, TypeError) as error:
            raise ValueError(f"preprocess cannot take image {index}. {error}") from error
        pixels = np.atleast_3d(np.asarray(image))
        if index == 0:
            batch = np.empty((len(items), *pixels.shape), "float32")
        if pixels.shape != batch.shape[1:]:
            raise ValueError(
                f"The checkpoint's settings leave image {index} with shape {pixels.shape}, but image 0 with "
                f"{batch.shape[1:]}. Give them one size, or pass them one at a time."
            )
        batch[index] = ((pixels * scale).astype("float32") - recipe.mean) / recipe.std
    return batch


def _items(images: object) -> list[object]:
    if hasattr(images, "__array__"):
        array = np.asarray(images)
        holds_objects = array.ndim == 1 and array.dtype.kind in "OSU"
        images = array if array.ndim == 4 or holds_objects else [array[()]]
    if not isinstance(images, Iterable) or isinstance(images, str | bytes | io.IOBase | Mapping | Set):
        return [images]
    if not (items := list(images)):
        raise ValueError("preprocess got no images.")
    return items


def _is_rescaled(item: object) -> bool:
    if not hasattr(item, "__array__"):
        return False
    array = np.asarray(item)
    return array.dtype.kind == "f" and bool(((array >= 0) & (array <= 1)).all())


def _picture(item: Any) -> Image:
    """Upright, with eight bits a channel."""
    if isinstance(item, str | os.PathLike):
        return decode(item, "rgba")
    if isinstance(item, bytes | io.BufferedIOBase):
        return decode(io.BytesIO(item if isinstance(item, bytes) else item.read()), "rgba")
    if hasattr(item, "__array__"):
        return _from_array(np.asarray(item))
    if not isinstance(item, require("PIL.Image", "images").Image):
        raise ValueError(f"It should be a path, a Pillow image or an array, but is {item!r:.80}.")
    image: Image = require("PIL.ImageOps", "images").exif_transpose(item)
    image.format = item.format
    if image.mode.startswith("I"):
        return _from_array(eight_bits(image))
    return _from_array(np.asarray(image)) if image.mode == "F" else image


def _from_array(array: NDArray[Any]) -> Image:
    if array.ndim not in (2, 3) or not array.size or np.atleast_3d(array).shape[2] > 4:
        raise ValueError(
            f"It has shape {array.shape}, but should have (H, W), or (H, W, C) with up to 4 channels. A batch needs "
            "four axes, with the channels last."
        )
    array = array[..., 0] if array.shape[2:] == (1,) else array
    array = array * np.uint8(255) if array.dtype == bool else array
    low, high = array.min(), array.max()
    if not -0.5 < low <= high < 255.5:
        raise ValueError(f"Its values go from {low} to {high}. Pass the pixels as they are, from 0 to 255.")
    if array.dtype.kind == "f" and 0 < high < 2:  # Not 1, since interpolation overshoots.
        raise ValueError(
            f"Its floats reach only {high:.3g}, but white is 255. If they go from 0 to 1, multiply them by 255. If the "
            "image is that dark, pass it as uint8."
        )
    image: Image = require("PIL.Image", "images").fromarray(array.round().astype("uint8", copy=False))
    return image


def _opaque(image: Image, on_white: bool) -> Image:
    if image.mode in ("RGB", "L") and "transparency" not in image.info:
        return image
    image = image.convert("RGBA")
    if on_white:
        pillow = require("PIL.Image", "images")
        image = pillow.alpha_composite(pillow.new("RGBA", image.size, "white"), image)
    return image


def _fitted(image: Image, recipe: Recipe) -> Image:
    size = recipe.resize or image.size
    if isinstance(size, int):
        size = size * image.width // min(image.size), size * image.height // min(image.size)
        if size[0] * size[1] > _MOST_PIXELS:
            raise ValueError(f"It is too narrow to resize, with {image.width} × {image.height} pixels. Crop it.")
    image = image.resize(size, recipe.resample)
    for width, height in recipe.crops:
        left, top = recipe.margin(image.width - width), recipe.margin(image.height - height)
        image = image.crop((left, top, left + width, top + height))
    return image

"""The geometry of resizing, worked out on the host: which pixels are kept, and how much each weighs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mila import checks
from mila.registry import allowance


def _cubic(distance: Any, _sinc: object) -> Any:
    """Keys's kernel with a = -0.5. Its pieces are chosen by products, which arrays and tensors both have."""
    near = (1.5 * distance - 2.5) * distance * distance + 1
    far = ((2.5 - distance / 2) * distance - 4) * distance + 2
    return (distance < 1) * near + (distance >= 1) * far


FILTERS: dict[str, tuple[int, Callable[[Any, Any], Any]]] = {
    "bilinear": (1, lambda d, _: 1 - d),
    "bicubic": (2, _cubic),
    "lanczos3": (3, lambda d, sinc: sinc(d) * sinc(d / 3)),
    "lanczos5": (5, lambda d, sinc: sinc(d) * sinc(d / 5)),
}
"""Each filter's radius, and its weight at a distance within that, given a `sinc` for arrays or for tensors."""

INTERPOLATIONS = ("nearest", *FILTERS)


def check(owner: object, interpolation: str, crop: bool, pad: bool) -> None:
    checks.one_of(owner, "interpolation", interpolation, INTERPOLATIONS)
    if crop and pad:
        raise ValueError("Choose either `crop_to_aspect_ratio` or `pad_to_aspect_ratio`, not both.")


def taps(length: int, target: int, interpolation: str, antialias: bool = False) -> tuple[NDArray[Any], NDArray[Any]]:
    """The indices and weights, both (taps, target), of the pixels that each pixel of a resized axis sums."""
    allowance.spend(int(max(target, length) if antialias else target) // 8, "the pixels of a resized axis")
    if interpolation == "nearest":
        return (2 * np.arange(target)[None] + 1) * length // (2 * target), np.ones((1, target))
    radius, weight = FILTERS[interpolation]
    stretch = max(length / target, 1) if antialias else 1
    centers = (np.arange(target) + 0.5) * length / target - 0.5
    indices = np.floor(centers - radius * stretch) + 1 + np.arange(np.ceil(2 * radius * stretch))[:, None]
    distances = np.abs(indices - centers) / stretch
    weights = np.where((distances < radius) & (indices >= 0) & (indices < length), weight(distances, np.sinc), 0)
    return indices.clip(0, length - 1).astype(int), weights / weights.sum(axis=0)


def _lengths_at_aspect_ratio(shape: Sequence[int], size: Sequence[int]) -> list[tuple[int, int]]:
    """The height and the width, each with what it would be if it alone changed to fit the ratio of `size`."""
    height, width = shape
    return [(height, max(width * size[0] // size[1], 1)), (width, max(height * size[1] // size[0], 1))]


def crop_to_ratio(shape: Sequence[int], size: Sequence[int]) -> list[slice]:
    """The rows and columns of the largest central box with the aspect ratio of `size`."""
    kept = [(length, min(length, fitting)) for length, fitting in _lengths_at_aspect_ratio(shape, size)]
    return [slice((length - part) // 2, (length + part) // 2) for length, part in kept]


def pad_to_ratio(shape: Sequence[int], size: Sequence[int]) -> list[tuple[int, int]]:
    """The margins of rows and columns that give an image the aspect ratio of `size`."""
    margins = [max(fitting - length, 0) // 2 for length, fitting in _lengths_at_aspect_ratio(shape, size)]
    return [(margin, margin) for margin in margins]

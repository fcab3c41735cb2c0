"""Augmentations that move pixels."""

import math
from collections.abc import Sequence
from typing import Any

from mila import checks, ops
from mila.graph import Tensor
from mila.layers.images.image_layer import Augmentation, Factor

__all__ = ["RandomFlip", "RandomRotation", "RandomTranslation", "RandomZoom"]

_Entry = Tensor | float
_FLIPPED_AXES = {"horizontal": [2], "vertical": [1], "horizontal_and_vertical": [2, 1]}


class RandomFlip(Augmentation):
    """In training, mirrors half of the images along each direction in `mode`."""

    def __init__(
        self,
        mode: str = "horizontal_and_vertical",
        seed: int | None = None,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed, data_format=data_format, **kwargs)
        self.mode = checks.one_of(self, "mode", mode, _FLIPPED_AXES)

    def _augment(self, images: Tensor) -> Tensor:
        for axis in _FLIPPED_AXES[self.mode]:
            images = ops.where(self._draw(images, 0, 1) < 0.5, ops.flip(images, axis), images)
        return images


class _Warp(Augmentation):
    def __init__(self, fill_mode: str, interpolation: str, seed: int | None, fill_value: float, **kwargs: Any) -> None:
        super().__init__(seed, **kwargs)
        self.fill_mode = checks.one_of(self, "fill_mode", fill_mode, ("reflect", "wrap", "constant", "nearest"))
        self.interpolation = checks.one_of(self, "interpolation", interpolation, ("nearest", "bilinear"))
        self.fill_value = fill_value

    def _warp(self, images: Tensor, matrix: Sequence[_Entry], right: _Entry = 0, down: _Entry = 0) -> Tensor:
        """Reads each pixel from where a 2×2 `matrix` takes it about the center, and moves the result."""
        a, b, c, d = matrix
        x, y = (images.shape[2] - 1) / 2, (images.shape[1] - 1) / 2
        entries = a, b, x - a * x - b * y - right, c, d, y - c * x - d * y - down, 0, 0
        columns = [ops.broadcast_to(ops.cast(entry, "float32"), (len(images), 1, 1, 1)) for entry in entries]
        transform = ops.reshape(ops.concatenate(columns, axis=1), (-1, 8))
        return ops.image.affine_transform(images, transform, self.interpolation, self.fill_mode, self.fill_value)


class RandomRotation(_Warp):
    """In training, turns each image counterclockwise by a fraction of a full turn drawn from `factor`."""

    def __init__(
        self,
        factor: Factor,
        fill_mode: str = "reflect",
        interpolation: str = "bilinear",
        seed: int | None = None,
        fill_value: float = 0.0,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(fill_mode, interpolation, seed, fill_value, data_format=data_format, **kwargs)
        self.factor = self._bounds("factor", factor)

    def _augment(self, images: Tensor) -> Tensor:
        angle = self._draw(images, *self.factor) * math.tau
        cos, sin = ops.cos(angle), ops.sin(angle)
        return self._warp(images, (cos, -sin, sin, cos))


class RandomTranslation(_Warp):
    """In training, moves each image down and right by fractions of its size drawn from the two factors."""

    def __init__(
        self,
        height_factor: Factor,
        width_factor: Factor,
        fill_mode: str = "reflect",
        interpolation: str = "bilinear",
        seed: int | None = None,
        fill_value: float = 0.0,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(fill_mode, interpolation, seed, fill_value, data_format=data_format, **kwargs)
        self.height_factor, self.width_factor = height_factor, width_factor
        self._down = self._bounds("height_factor", height_factor)
        self._right = self._bounds("width_factor", width_factor)

    def _augment(self, images: Tensor) -> Tensor:
        down, right = self._draw(images, *self._down), self._draw(images, *self._right)
        return self._warp(images, (1, 0, 0, 1), right * images.shape[2], down * images.shape[1])


class RandomZoom(_Warp):
    """In training, zooms each image out by a fraction drawn from the factors, or in if that is negative.

    Without a `width_factor`, the aspect ratio is kept.
    """

    def __init__(
        self,
        height_factor: Factor,
        width_factor: Factor | None = None,
        fill_mode: str = "reflect",
        interpolation: str = "bilinear",
        seed: int | None = None,
        fill_value: float = 0.0,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(fill_mode, interpolation, seed, fill_value, data_format=data_format, **kwargs)
        self.height_factor, self.width_factor = height_factor, width_factor
        self._taller = self._bounds("height_factor", height_factor, "(-1, 1]")
        self._wider = None if width_factor is None else self._bounds("width_factor", width_factor, "(-1, 1]")

    def _augment(self, images: Tensor) -> Tensor:
        taller = self._draw(images, *self._taller)
        wider = taller if self._wider is None else self._draw(images, *self._wider)
        return self._warp(images, (1 + wider, 0, 0, 1 + taller))

"""Augmentations that move pixels. Each draws a `Map`, which masks and boxes follow too."""

import math
from collections.abc import Sequence
from typing import Any

from mila import checks, ops, random
from mila.graph import Tensor
from mila.layers.images.entries import BOXES, MASKS
from mila.layers.images.image_layer import Augmentation, Factor, Range
from mila.layers.images.maps import Displacement, Map, Mirror, Projection, Reading
from mila.layers.images.scene import Scene
from mila.ops.image import projective, warping

__all__ = [
    "RandomElasticTransform",
    "RandomFlip",
    "RandomPerspective",
    "RandomRotation",
    "RandomShear",
    "RandomTranslation",
    "RandomZoom",
]

_Entry = Tensor | float
_FLIPPED_AXES = {"horizontal": [2], "vertical": [1], "horizontal_and_vertical": [2, 1]}
_CONVEX = 1.1
"""How far beyond the diagonal between its neighbours a corner stays. On that line, the image would fold."""
_WIDEST_SIGMA = 4
"""A smoother field of shifts is drawn on a coarser grid, so that a pixel costs the same in an image of any size."""


class Movement(Augmentation):
    _changes = MASKS, BOXES
    interpolation, fill_mode, fill_value = Reading()  # For a subclass that has no such arguments.

    def _transform(self, scene: Scene, training: bool) -> Scene:
        return scene.moved(self.draw(scene.images), self._reading)

    def apply(self, images: Tensor, drawn: Map) -> Tensor:
        return drawn.pixels(images, self._reading)

    @property
    def _reading(self) -> Reading:
        return Reading(self.interpolation, self.fill_mode, self.fill_value)


class RandomFlip(Movement):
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

    def draw(self, images: Tensor) -> Map:
        return Mirror({axis: self._uniform(images) < 0.5 for axis in _FLIPPED_AXES[self.mode]})


class _Warp(Movement):
    _fill_modes: tuple[str, ...] = ("reflect", "wrap", "constant", "nearest")

    def __init__(self, fill_mode: str, interpolation: str, seed: int | None, fill_value: float, **kwargs: Any) -> None:
        super().__init__(seed, **kwargs)
        self.fill_mode = checks.one_of(self, "fill_mode", fill_mode, self._fill_modes)
        self.interpolation = checks.one_of(self, "interpolation", interpolation, warping.INTERPOLATIONS)
        self.fill_value = fill_value


def _affine(images: Tensor, *entries: _Entry) -> Map:
    """Reads (x, y) from (a x + b y + c, d x + e y + f), given those six."""
    columns = [ops.broadcast_to(ops.cast(entry, "float32"), (images.shape[0], 1, 1, 1)) for entry in (*entries, 0, 0)]
    return Projection(ops.reshape(ops.concatenate(columns, axis=1), (-1, 8)))


def _about_center(images: Tensor, a: _Entry, b: _Entry, c: _Entry, d: _Entry) -> Map:
    """Reads each pixel from where a 2×2 matrix takes it."""
    x, y = (images.shape[2] - 1) / 2, (images.shape[1] - 1) / 2
    return _affine(images, a, b, x - a * x - b * y, c, d, y - c * x - d * y)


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

    def draw(self, images: Tensor) -> Map:
        angle = self._uniform(images, *self.factor) * math.tau
        cos, sin = ops.cos(angle), ops.sin(angle)
        return _about_center(images, cos, -sin, sin, cos)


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
        self._ranges()

    def _ranges(self) -> tuple[Range, Range]:
        return self._bounds("height_factor", self.height_factor), self._bounds("width_factor", self.width_factor)

    def draw(self, images: Tensor) -> Map:
        down, right = (self._uniform(images, *bounds) for bounds in self._ranges())
        return _affine(images, 1, 0, -right * images.shape[2], 0, 1, -down * images.shape[1])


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
        self._ranges()

    def _ranges(self) -> list[Range]:
        names = ["height_factor"] if self.width_factor is None else ["height_factor", "width_factor"]
        return [self._bounds(name, getattr(self, name), "(-1, 1]") for name in names]

    def draw(self, images: Tensor) -> Map:
        zooms = [self._uniform(images, *bounds) for bounds in self._ranges()]
        taller, wider = zooms[0], zooms[-1]
        return _about_center(images, 1 + wider, 0, 0, 1 + taller)


class RandomShear(_Warp):
    """In training, slants each image either way about its top left corner, by slopes drawn from the two factors."""

    def __init__(
        self,
        x_factor: Factor = 0.0,
        y_factor: Factor = 0.0,
        interpolation: str = "bilinear",
        fill_mode: str = "reflect",
        fill_value: float = 0.0,
        data_format: str | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(fill_mode, interpolation, seed, fill_value, data_format=data_format, **kwargs)
        self.x_factor, self.y_factor = x_factor, y_factor
        self._ranges()

    def _ranges(self) -> tuple[Range, Range]:
        return self._bounds("x_factor", self.x_factor, "[0, 1]"), self._bounds("y_factor", self.y_factor, "[0, 1]")

    def draw(self, images: Tensor) -> Map:
        sign = self._sign(images)
        across, down = (sign * self._uniform(images, *bounds) for bounds in self._ranges())
        return _affine(images, 1, across, 0, down, 1, 0)


class RandomPerspective(Movement):
    """In training, tilts images with a probability drawn from `factor`. One number stands for `(0, factor)`.

    Each coordinate of each corner grows or shrinks by up to `scale / 2` of itself.
    """

    def __init__(
        self,
        factor: Factor = 1.0,
        scale: float = 1.0,
        interpolation: str = "bilinear",
        fill_value: float = 0.0,
        seed: int | None = None,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed, data_format=data_format, **kwargs)
        self.factor, self.scale = self._fractions("factor", factor), checks.number(self, "scale", scale, "[0, 1]")
        self.interpolation = checks.one_of(self, "interpolation", interpolation, warping.INTERPOLATIONS)
        self.fill_value = fill_value

    def draw(self, images: Tensor) -> Map:
        growth = self._uniform(images, -self.scale / 2, self.scale / 2, count=4)
        gains = 1 + ops.where(self._chance(images, self.factor), growth, 0)[:, 0]
        sides, far = gains[..., :2], gains[..., 2:]
        far *= ops.maximum(_CONVEX / ops.sum(far / sides, axis=-1, keepdims=True), 1)
        last = [max(images.shape[2] - 1, 1), max(images.shape[1] - 1, 1)]
        corners = ops.array([[0, 0], [1, 0], [0, 1], [1, 1]], "float32") * ops.array(last, "float32")
        moved = corners * ops.concatenate([sides, sides, sides, far], axis=1)
        return Projection(projective.between(moved, corners))


class RandomElasticTransform(_Warp):
    """In training, distorts images smoothly with a probability drawn from `factor`. Boxes cannot follow that.

    A strength is drawn from `scale` for each batch. For both, one number stands for the range from 0.
    """

    _fill_modes = tuple(warping.FILL_MODES)

    def __init__(
        self,
        factor: Factor = 1.0,
        scale: Factor = 1.0,
        interpolation: str = "bilinear",
        fill_mode: str = "reflect",
        fill_value: float = 0.0,
        value_range: Sequence[float] = (0, 255),
        seed: int | None = None,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(fill_mode, interpolation, seed, fill_value, data_format=data_format, **kwargs)
        self.factor, self.scale = self._fractions("factor", factor), self._fractions("scale", scale)
        self.value_range = self._value_range(value_range)

    def draw(self, images: Tensor) -> Map:
        batch, height, width, _ = images.shape
        strength = random.uniform((), *self.scale, "float32", self.generator)
        sigma, alpha = 0.05 * min(height, width), 0.1 * max(height, width)  # At a strength of 1.
        cell = max(sigma * self.scale[1] / _WIDEST_SIGMA, 1)
        grid = batch, math.ceil(height / cell), math.ceil(width / cell), 2
        noise = random.normal(grid, dtype="float32", seed=self.generator)
        field = warping.smoothed(noise, strength * sigma / cell, self.scale[1] * sigma / cell)
        reach = ops.where(self._chance(images, self.factor), strength * alpha, 0)
        return Displacement(ops.image.resize(field, (height, width)) * reach)

    def _transform(self, scene: Scene, training: bool) -> Scene:
        moved = super()._transform(scene, training)
        return moved._replace(images=ops.clip(moved.images, *self.value_range))

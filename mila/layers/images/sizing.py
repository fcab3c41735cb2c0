"""Layers that bring images to a fixed height and width."""

from typing import Any

from mila import checks, ops, random
from mila.graph import Tensor
from mila.layers.images.image_layer import Augmentation, ImageLayer
from mila.ops import resampling

__all__ = ["CenterCrop", "RandomCrop", "Resizing"]

_LONGEST_SIDE = 1 << 20
"""Tracing makes a table as long as each side, so a config must not make it huge."""


def _side(layer: ImageLayer, name: str, length: int) -> int:
    return checks.integer(layer, name, length, most=_LONGEST_SIDE)


class Resizing(ImageLayer):
    """Resizes images with `ops.image.resize`."""

    def __init__(
        self,
        height: int,
        width: int,
        interpolation: str = "bilinear",
        crop_to_aspect_ratio: bool = False,
        pad_to_aspect_ratio: bool = False,
        fill_mode: str = "constant",
        fill_value: float = 0.0,
        antialias: bool = False,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_format, **kwargs)
        resampling.check(self, interpolation, crop_to_aspect_ratio, pad_to_aspect_ratio)
        self.height, self.width = _side(self, "height", height), _side(self, "width", width)
        self.interpolation, self.antialias = interpolation, antialias
        self.crop_to_aspect_ratio, self.pad_to_aspect_ratio = crop_to_aspect_ratio, pad_to_aspect_ratio
        self.fill_mode, self.fill_value = checks.one_of(self, "fill_mode", fill_mode, ["constant"]), fill_value

    def _transform(self, images: Tensor, training: bool) -> Tensor:
        size, crop, pad = (self.height, self.width), self.crop_to_aspect_ratio, self.pad_to_aspect_ratio
        return ops.image.resize(images, size, self.interpolation, self.antialias, crop, pad, fill_value=self.fill_value)


class CenterCrop(ImageLayer):
    """Cuts out the middle of each image. One that is too small is cropped to the aspect ratio and enlarged."""

    def __init__(self, height: int, width: int, data_format: str | None = None, **kwargs: Any) -> None:
        super().__init__(data_format, **kwargs)
        self.height, self.width = _side(self, "height", height), _side(self, "width", width)

    def _transform(self, images: Tensor, training: bool) -> Tensor:
        images = ops.cast(images, self.compute_dtype)
        top, left = (images.shape[1] - self.height) // 2, (images.shape[2] - self.width) // 2
        if top < 0 or left < 0:
            return ops.image.resize(images, (self.height, self.width), crop_to_aspect_ratio=True)
        return images[:, top : top + self.height, left : left + self.width]


class RandomCrop(Augmentation):
    """In training, cuts the same random box out of each image of a batch.

    Otherwise, and where the box does not fit, images are cropped to its aspect ratio and resized.
    """

    def __init__(
        self, height: int, width: int, seed: int | None = None, data_format: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(seed, data_format=data_format, **kwargs)
        self.height, self.width = _side(self, "height", height), _side(self, "width", width)

    def _transform(self, images: Tensor, training: bool) -> Tensor:
        images = ops.cast(images, self.compute_dtype)
        if not training or images.shape[1] < self.height or images.shape[2] < self.width:
            return ops.image.resize(images, (self.height, self.width), crop_to_aspect_ratio=True)
        for axis, length in ((1, self.height), (2, self.width)):
            start = random.randint((), 0, images.shape[axis] - length + 1, seed=self.generator)
            images = ops.take(images, start + ops.arange(length), axis=axis)
        return images

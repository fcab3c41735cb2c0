"""Layers that bring images to a fixed height and width, and their boxes to a fixed number."""

from typing import Any

from mila import checks, ops, random
from mila.graph import Tensor
from mila.layers.images.entries import BOXES, MASKS, Entries
from mila.layers.images.geometry import Movement
from mila.layers.images.image_layer import ImageLayer
from mila.layers.images.maps import Crop, Map, Reading, Resize
from mila.layers.images.scene import Scene
from mila.ops import resampling

__all__ = ["CenterCrop", "MaxNumBoundingBoxes", "RandomCrop", "Resizing"]

_LONGEST_SIDE = 1 << 20
"""Tracing makes a table as long as each side, so a config must not make it huge."""


def _side(layer: ImageLayer, name: str, length: int | None) -> int:
    return checks.integer(layer, name, length, most=_LONGEST_SIDE)


class Resizing(ImageLayer):
    """Resizes images with `ops.image.resize`, and masks to the nearest pixel. Its size may be assigned later."""

    _changes = MASKS, BOXES

    def __init__(
        self,
        height: int | None,
        width: int | None,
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
        self.height = None if height is None else _side(self, "height", height)
        self.width = None if width is None else _side(self, "width", width)
        self.interpolation, self.antialias = interpolation, antialias
        self.crop_to_aspect_ratio, self.pad_to_aspect_ratio = crop_to_aspect_ratio, pad_to_aspect_ratio
        self.fill_mode, self.fill_value = checks.one_of(self, "fill_mode", fill_mode, ["constant"]), fill_value

    def _transform(self, scene: Scene, training: bool) -> Scene:
        size = _side(self, "height", self.height), _side(self, "width", self.width)
        resize = Resize(size, self.crop_to_aspect_ratio, self.pad_to_aspect_ratio, self.antialias)
        return scene.moved(resize, Reading(self.interpolation, self.fill_mode, self.fill_value))

    def _output_dtype(self, images: Tensor) -> str:
        return images.dtype


class CenterCrop(ImageLayer):
    """Cuts out the middle of each image. One that is too small is cropped to the aspect ratio and enlarged."""

    _changes = MASKS, BOXES

    def __init__(self, height: int, width: int, data_format: str | None = None, **kwargs: Any) -> None:
        super().__init__(data_format, **kwargs)
        self.height, self.width = _side(self, "height", height), _side(self, "width", width)

    def _transform(self, scene: Scene, training: bool) -> Scene:
        top, left = (scene.images.shape[1] - self.height) // 2, (scene.images.shape[2] - self.width) // 2
        if top < 0 or left < 0:
            return scene.moved(Resize((self.height, self.width), crops=True), Reading())
        return scene.moved(Crop(top, left, self.height, self.width), Reading())


class RandomCrop(Movement):
    """In training, cuts the same random box out of each image of a batch.

    Otherwise, and where the box does not fit, images are cropped to its aspect ratio and resized.
    """

    _is_for_training = False

    def __init__(
        self, height: int, width: int, seed: int | None = None, data_format: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(seed, data_format=data_format, **kwargs)
        self.height, self.width = _side(self, "height", height), _side(self, "width", width)

    def _transform(self, scene: Scene, training: bool) -> Scene:
        if not training or scene.images.shape[1] < self.height or scene.images.shape[2] < self.width:
            return scene.moved(Resize((self.height, self.width), crops=True), self._reading)
        return super()._transform(scene, training)

    def draw(self, images: Tensor) -> Map:
        top = random.randint((), 0, images.shape[1] - self.height + 1, seed=self.generator)
        left = random.randint((), 0, images.shape[2] - self.width + 1, seed=self.generator)
        return Crop(top, left, self.height, self.width)


class MaxNumBoundingBoxes(ImageLayer):
    """Keeps the first `max_number` boxes of each image. Boxes and labels that it lacks are made of `fill_value`."""

    def __init__(self, max_number: int, fill_value: int = -1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.max_number, self.fill_value = _side(self, "max_number", max_number), int(fill_value)

    def call(self, data: Any, training: bool | None = True) -> Any:
        entries = Entries(self, data, (), self.bounding_box_format, self.data_format)
        result = entries.write(entries.scene)
        if entries.given.get(BOXES) is not None:
            numbers, labels = map(self._fitted, entries.read_boxes())
            result[BOXES] = entries.written_boxes(numbers, labels, is_recounted=True)
        return result

    def _fitted(self, x: Tensor) -> Tensor:
        margins = [(0, 0), (0, self.max_number), *[(0, 0)] * (x.ndim - 2)]
        padded = ops.pad(x, margins)[:, : self.max_number]
        places = ops.reshape(ops.arange(self.max_number), (-1, *[1] * (x.ndim - 2)))
        return ops.where(places < x.shape[1], padded, self.fill_value)

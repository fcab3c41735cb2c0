"""Layers that spread each channel of each image over `value_range`."""

from collections.abc import Sequence
from typing import Any

from mila import checks, ops
from mila.layers.images.image_layer import ImageLayer
from mila.layers.images.scene import Scene
from mila.layers.images.values import levels, rescaled
from mila.ops.image import pixels

__all__ = ["AutoContrast", "Equalization"]


class AutoContrast(ImageLayer):
    """Stretches each channel of each image to fill `value_range`, also outside training. A flat one stays."""

    def __init__(self, value_range: Sequence[float] = (0, 255), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.value_range = self._value_range(value_range)

    def _transform(self, scene: Scene, training: bool) -> Scene:
        images = pixels.wide(scene.images)
        low, high = ops.min(images, axis=(1, 2), keepdims=True), ops.max(images, axis=(1, 2), keepdims=True)
        stretched = rescaled(ops.divide_no_nan(images - low, high - low), (0, 1), self.value_range)
        return scene._replace(images=ops.where(low < high, stretched, images))


class Equalization(ImageLayer):
    """In training, flattens the histogram of each channel of each image. One that fills a single bin stays."""

    _is_for_training = True

    def __init__(
        self, value_range: Sequence[float] = (0, 255), bins: int = 256, data_format: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(data_format, **kwargs)
        self.value_range = self._value_range(value_range)
        self.bins = checks.integer(self, "bins", bins, least=2, most=1 << 16)

    def _transform(self, scene: Scene, training: bool) -> Scene:
        images = pixels.wide(scene.images)
        batch, height, width, channels = images.shape
        histogram = ops.reshape(ops.arange(batch * channels), (batch, 1, 1, channels))
        bins = histogram * self.bins + levels(images, self.value_range, self.bins)
        counts = ops.segment_sum(ops.ones(bins.size, "int32"), ops.ravel(bins), batch * channels * self.bins)
        running = ops.cumsum(ops.reshape(counts, (batch, channels, self.bins)), axis=-1)
        darkest = ops.min(ops.where(running > 0, running, height * width), axis=-1, keepdims=True)
        others = height * width - darkest
        table = ops.round(ops.cast(running - darkest, images.dtype) * 255 / ops.maximum(others, 1))
        equalized = ops.take(rescaled(table, (0, 255), self.value_range), bins)
        return scene._replace(images=ops.where(ops.reshape(others, histogram.shape) > 0, equalized, images))

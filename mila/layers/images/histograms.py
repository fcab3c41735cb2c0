"""Layers that spread each channel of each image over `value_range`."""

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

from mila import checks, ops
from mila.graph import Tensor
from mila.layers.images.image_layer import ImageLayer
from mila.layers.images.scene import Scene
from mila.layers.images.values import levels, rescaled
from mila.ops.image import pixels, warping
from mila.ops.structured.geometry import per_axis

__all__ = ["AutoContrast", "ContrastLimitedAdaptiveHistogramEqualization", "Equalization"]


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
        running = ops.cumsum(_counts(bins, batch * channels, self.bins), axis=-1)
        darkest = ops.min(ops.where(running > 0, running, height * width), axis=-1, keepdims=True)
        others = height * width - darkest
        table = ops.round(ops.cast(running - darkest, images.dtype) * 255 / ops.maximum(others, 1))
        equalized = ops.take(rescaled(table, (0, 255), self.value_range), bins)
        return scene._replace(images=ops.where(ops.reshape(others, histogram.shape) > 0, equalized, images))


class ContrastLimitedAdaptiveHistogramEqualization(ImageLayer):
    """Equalizes each channel tile by tile, and blends between the tiles, also outside training (CLAHE).

    No level counts more than `clip_limit` times the mean, unless that is 0. Integers stay integers.
    """

    def __init__(
        self,
        value_range: Sequence[float] = (0, 255),
        clip_limit: float = 4.0,
        tile_grid_size: Sequence[int] = (8, 8),
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_format, **kwargs)
        self.value_range = self._value_range(value_range)
        self.clip_limit = checks.number(self, "clip_limit", clip_limit)
        self.tile_grid_size = per_axis(self, "tile_grid_size", tile_grid_size, 2)
        checks.integer(self, "tile_grid_size", max(self.tile_grid_size), most=1024)

    def _transform(self, scene: Scene, training: bool) -> Scene:
        found = levels(pixels.wide(scene.images), self.value_range, 256)
        batch, height, width, channels = found.shape
        rows, columns = self.tile_grid_size
        tall, wide = -(-height // rows), -(-width // columns)
        planes = ops.reshape(ops.arange(batch * channels), (batch, 1, 1, channels))

        def bins(row: Tensor, column: Tensor, level: Tensor) -> Tensor:
            return ((planes * rows + row[:, None, None]) * columns + column[:, None]) * 256 + level

        y, x, mirrored = ops.arange(rows * tall), ops.arange(columns * wide), warping.FILL_MODES["reflect"]
        padded = ops.take(ops.take(found, mirrored(y, height), axis=1), mirrored(x, width), axis=2)
        counts = _counts(bins(y // tall, x // wide, padded), planes.size * rows * columns, 256)
        tables = self._tables(counts, tall * wide)
        terms = [
            ops.take(tables, bins(row, column, found)) * down[:, None, None] * across[:, None]
            for row, down in _nearest_tiles(height, tall, rows)
            for column, across in _nearest_tiles(width, wide, columns)
        ]
        blended = ops.clip(reduce(operator.add, terms), 0, 255)
        return scene._replace(images=rescaled(blended, (0, 255), self.value_range))

    def _tables(self, counts: Tensor, total: int) -> Tensor:
        """For each histogram of so many pixels, what each level becomes."""
        counts = ops.cast(counts, "float32")
        if self.clip_limit:
            kept = ops.minimum(counts, self.clip_limit * total / 256)
            counts = kept + ops.mean(counts - kept, axis=-1, keepdims=True)
        darkest = counts[:, :1]
        return ops.divide_no_nan(255 * (ops.cumsum(counts, axis=-1) - darkest), total - darkest)

    def _output_dtype(self, images: Tensor) -> str:
        return images.dtype


def _counts(bins: Tensor, histograms: int, length: int) -> Tensor:
    """(histograms, length), from each pixel's place among the bins of all."""
    counts = ops.segment_sum(ops.ones(bins.size, "int32"), ops.ravel(bins), histograms * length)
    return ops.reshape(counts, (-1, length))


def _nearest_tiles(length: int, side: int, count: int) -> list[tuple[Tensor, Tensor]]:
    """For each pixel of an axis, the two tiles between whose middles it lies, each with its share."""
    place = ops.clip(ops.arange(length, dtype="float32") / side - 0.5, 0, count - 1)
    before = ops.cast(place, "int32")
    return [(before, 1 - (place - before)), (ops.minimum(before + 1, count - 1), place - before)]

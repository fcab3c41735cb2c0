"""Augmentations that change pixels' values, and clip them to `value_range`."""

from collections.abc import Sequence
from typing import Any

from mila import ops
from mila.graph import Tensor
from mila.layers.images.image_layer import Augmentation, Factor

__all__ = ["RandomBrightness", "RandomContrast"]


class _Color(Augmentation):
    def __init__(
        self, factor: Factor, value_range: Sequence[float] = (0, 255), seed: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(seed, **kwargs)
        self.value_range = self._bounds("value_range", tuple(value_range), "(-inf, inf)")
        self.factor = self._range_of(factor)

    def _range_of(self, factor: Factor) -> tuple[float, float]:
        return self._bounds("factor", factor)


class RandomBrightness(_Color):
    """In training, adds to each image a fraction of `value_range` drawn from `factor`."""

    def _augment(self, images: Tensor) -> Tensor:
        darkest, brightest = self.value_range
        return ops.clip(images + self._draw(images, *self.factor) * (brightest - darkest), darkest, brightest)


class RandomContrast(_Color):
    """In training, scales each channel about its mean by a gain between `1 - factor[0]` and `1 + factor[1]`.

    One number stands for `(0, factor)`.
    """

    def _range_of(self, factor: Factor) -> tuple[float, float]:
        return self._bounds("factor", factor if isinstance(factor, Sequence) else (0, factor), "[0, inf)")

    def _augment(self, images: Tensor) -> Tensor:
        mean = ops.mean(images, axis=(1, 2), keepdims=True)
        gain = self._draw(images, 1 - self.factor[0], 1 + self.factor[1])
        return ops.clip((images - mean) * gain + mean, *self.value_range)

"""Augmentations that blur, sharpen or hide detail."""

from collections.abc import Sequence
from typing import Any

from mila import checks, ops, random
from mila.graph import Tensor
from mila.layers.images.color import Adjustment
from mila.layers.images.image_layer import Factor
from mila.layers.images.patches import Patch
from mila.ops.image import filters

__all__ = ["RandomErasing", "RandomGaussianBlur", "RandomSharpness"]


class RandomSharpness(Adjustment):
    """In training, changes sharpness: 0 is blurred, 0.5 no change and 1 sharpened. One number means `(0, factor)`."""

    def apply(self, images: Tensor, drawn: Tensor) -> Tensor:
        smooth = (filters.filtered(images, (1, 1, 1), (1, 1, 1)) + 4 * images) / 13
        return ops.clip(images + (1 - 2 * drawn) * (smooth - images), *self.value_range)


class RandomGaussianBlur(Adjustment):
    """In training, blurs with a probability drawn from `factor`, and a `sigma` drawn for each image and axis.

    For both, one number stands for the range from 0.
    """

    def __init__(
        self,
        factor: Factor = 1.0,
        kernel_size: int | Sequence[int] = 3,
        sigma: Factor = 1.0,
        value_range: Sequence[float] = (0, 255),
        data_format: str | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(factor, value_range, data_format, seed, **kwargs)
        self.kernel_size = filters.kernel_sides(self, kernel_size)
        if not all(side % 2 for side in self.kernel_size):
            raise ValueError(f"RandomGaussianBlur needs `kernel_size` to be odd, but got kernel_size={kernel_size}.")
        self.sigma = self._bounds("sigma", sigma, "[0, inf)", start=0)

    def draw(self, images: Tensor) -> Tensor:
        return ops.where(self._chance(images, self.factor), self._uniform(images, *self.sigma, count=2), 0)

    def apply(self, images: Tensor, drawn: Tensor) -> Tensor:
        rows, columns = map(filters.gaussian_weights, self.kernel_size, ops.split(drawn, 2, axis=-1))
        return ops.clip(filters.filtered(images, rows, columns), *self.value_range)


class RandomErasing(Adjustment):
    """In training, covers a rectangle with a probability drawn from `factor`. One number stands for `(0, factor)`.

    `scale` bounds its share of the area. `fill_value` is a number, one for each channel, or None for noise.
    """

    def __init__(
        self,
        factor: Factor = 1.0,
        scale: Factor = (0.02, 0.33),
        fill_value: float | Sequence[float] | None = None,
        value_range: Sequence[float] = (0, 255),
        seed: int | None = None,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(factor, value_range, data_format, seed, **kwargs)
        self.scale, self.fill_value = self._fractions("scale", scale), fill_value
        if fill_value is not None:
            for value in fill_value if isinstance(fill_value, Sequence) else [fill_value]:
                checks.number(self, "fill_value", value, "(-inf, inf)")

    def draw(self, images: Tensor) -> tuple[Tensor, Tensor]:
        sides = ops.sqrt(self._uniform(images, *self.scale, count=2))
        patch = Patch.placed(images, sides, self._uniform(images, count=2))
        return self._chance(images, self.factor) & patch.covers(images), self._fill(images)

    def _fill(self, images: Tensor) -> Tensor:
        if self.fill_value is None:
            return random.normal(images.shape, 0, self.value_range[1], "float32", self.generator)
        color = ops.array(self.fill_value, images.dtype)
        if color.size not in (1, images.shape[-1]):
            raise ValueError(f"{self._owner} has fill_value={self.fill_value}, but got {images.shape[-1]} channels.")
        return color

    def apply(self, images: Tensor, drawn: tuple[Tensor, Tensor]) -> Tensor:
        erased, fill = drawn
        return ops.where(erased, ops.clip(fill, *self.value_range), images)

"""Layers that change each pixel's color by itself, within `value_range`."""

from collections.abc import Sequence
from typing import Any

from mila import checks, ops, random
from mila.graph import Tensor
from mila.layers.images.image_layer import Augmentation, Factor, Range
from mila.layers.images.values import levels, rescaled

__all__ = [
    "RandomBrightness",
    "RandomColorDegeneration",
    "RandomContrast",
    "RandomGrayscale",
    "RandomHue",
    "RandomInvert",
    "RandomPosterization",
    "RandomSaturation",
    "Solarization",
]


class Adjustment(Augmentation):
    """Changes each image by an amount that is drawn from `factor`."""

    def __init__(
        self,
        factor: Factor,
        value_range: Sequence[float] = (0, 255),
        data_format: str | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed, data_format=data_format, **kwargs)
        self.factor, self.value_range = self._range_of(factor), self._value_range(value_range)

    def _range_of(self, factor: Factor) -> Range:
        return self._fractions("factor", factor)

    def draw(self, images: Tensor) -> Any:
        return self._uniform(images, *self.factor)


class RandomBrightness(Adjustment):
    """In training, adds to each image a fraction of `value_range` drawn from `factor`."""

    def __init__(
        self, factor: Factor, value_range: Sequence[float] = (0, 255), seed: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(factor, value_range, seed=seed, **kwargs)

    def _range_of(self, factor: Factor) -> Range:
        return self._bounds("factor", factor)

    def apply(self, images: Tensor, drawn: Tensor) -> Tensor:
        darkest, brightest = self.value_range
        return ops.clip(images + drawn * (brightest - darkest), darkest, brightest)


class RandomContrast(Adjustment):
    """In training, scales each channel about its mean by a gain between `1 - factor[0]` and `1 + factor[1]`.

    One number stands for `(0, factor)`.
    """

    def __init__(
        self, factor: Factor, value_range: Sequence[float] = (0, 255), seed: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(factor, value_range, seed=seed, **kwargs)

    def _range_of(self, factor: Factor) -> Range:
        return self._bounds("factor", factor, "[0, inf)", start=0)

    def draw(self, images: Tensor) -> Tensor:
        return self._uniform(images, 1 - self.factor[0], 1 + self.factor[1])

    def apply(self, images: Tensor, drawn: Tensor) -> Tensor:
        mean = ops.mean(images, axis=(1, 2), keepdims=True)
        return ops.clip((images - mean) * drawn + mean, *self.value_range)


class RandomColorDegeneration(Adjustment):
    """In training, takes each image a fraction of the way to gray. One number stands for `(0, factor)`."""

    def _range_of(self, factor: Factor) -> Range:
        return self._bounds("factor", factor, start=0)

    def apply(self, images: Tensor, drawn: Tensor) -> Tensor:
        return ops.clip(images + drawn * (ops.image.rgb_to_grayscale(images) - images), *self.value_range)


class RandomSaturation(Adjustment):
    """In training, scales saturation: 0 is gray, 0.5 no change and 1 full color. One number means `(0, factor)`."""

    def _range_of(self, factor: Factor) -> Range:
        return self._bounds("factor", factor, start=0)

    def apply(self, images: Tensor, drawn: Tensor) -> Tensor:
        hue, saturation, value = _to_hsv(images, self.value_range)
        return _from_hsv([hue, ops.clip(saturation * drawn / (1 - drawn + 1e-7), 0, 1), value], self.value_range)


class RandomHue(Adjustment):
    """In training, turns hues either way by a fraction of half the circle. One number stands for `(0, factor)`."""

    def draw(self, images: Tensor) -> Tensor:
        return self._uniform(images, *self.factor) * self._sign(images) / 2

    def apply(self, images: Tensor, drawn: Tensor) -> Tensor:
        hue, saturation, value = _to_hsv(images, self.value_range)
        return _from_hsv([hue + drawn, saturation, value], self.value_range)


def _to_hsv(images: Tensor, value_range: Range) -> list[Tensor]:
    return ops.split(ops.image.rgb_to_hsv(rescaled(images, value_range, (0, 1))), 3, axis=-1)


def _from_hsv(planes: list[Tensor], value_range: Range) -> Tensor:
    return rescaled(ops.clip(ops.image.hsv_to_rgb(ops.concatenate(planes, axis=-1)), 0, 1), (0, 1), value_range)


class RandomPosterization(Adjustment):
    """In training, keeps the highest of each color's 8 bits: from `factor[0]` to `factor[1]`, or 1 to `factor`."""

    def _range_of(self, factor: Factor) -> Range:
        fewest, most = self._bounds("factor", factor, "[1, 8]", start=1)
        return int(fewest), int(most)

    def draw(self, images: Tensor) -> Tensor:
        return random.randint((images.shape[0], 1, 1, 1), self.factor[0], self.factor[1] + 1, seed=self.generator)

    def apply(self, images: Tensor, drawn: Tensor) -> Tensor:
        step = ops.take([256 >> bits for bits in range(9)], drawn)
        kept = levels(images, self.value_range, 256) // step * step
        return rescaled(ops.cast(kept, images.dtype), (0, 255), self.value_range)


class RandomInvert(Adjustment):
    """In training, makes negatives, with a probability drawn from `factor`. One number stands for `(0, factor)`."""

    def __init__(
        self,
        factor: Factor = 1.0,
        value_range: Sequence[float] = (0, 255),
        seed: int | None = None,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(factor, value_range, data_format, seed, **kwargs)

    def draw(self, images: Tensor) -> Tensor:
        return self._chance(images, self.factor)

    def apply(self, images: Tensor, drawn: Tensor) -> Tensor:
        return ops.where(drawn, sum(self.value_range) - images, images)


class RandomGrayscale(Augmentation):
    """In training, makes each image gray with the probability `factor`. It keeps its channels."""

    def __init__(
        self, factor: float = 0.5, data_format: str | None = None, seed: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(seed, data_format=data_format, **kwargs)
        self.factor = checks.number(self, "factor", factor, "[0, 1]")

    def draw(self, images: Tensor) -> Tensor:
        return self._uniform(images) < self.factor

    def apply(self, images: Tensor, drawn: Tensor) -> Tensor:
        return ops.where(drawn, ops.image.rgb_to_grayscale(images), images)


class Solarization(Augmentation):
    """In training, brightens each image, and then inverts the values from a threshold up.

    Both factors are fractions of `value_range`. One number stands for `(0, factor)`.
    """

    def __init__(
        self,
        addition_factor: Factor = 0.0,
        threshold_factor: Factor = 0.0,
        value_range: Sequence[float] = (0, 255),
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed, **kwargs)
        self.addition_factor = self._fractions("addition_factor", addition_factor)
        self.threshold_factor = self._fractions("threshold_factor", threshold_factor)
        self.value_range = self._value_range(value_range)

    def draw(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return self._uniform(images, *self.addition_factor), self._uniform(images, *self.threshold_factor)

    def apply(self, images: Tensor, drawn: tuple[Tensor, Tensor]) -> Tensor:
        addition, threshold = drawn
        darkest, brightest = self.value_range
        brighter = ops.clip(images + addition * (brightest - darkest), darkest, brightest)
        is_kept = brighter < rescaled(threshold, (0, 1), self.value_range)
        return ops.where(is_kept, brighter, darkest + brightest - brighter)

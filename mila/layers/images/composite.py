"""Augmentations that are made of others."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from mila import checks, ops, random
from mila.configurable import own_arguments
from mila.layers.images import color, geometry, histograms, texture
from mila.layers.images.entries import BOXES, MASKS
from mila.layers.images.image_layer import Augmentation, Factor, ImageLayer
from mila.layers.images.scene import Scene
from mila.ops.image import pixels

__all__ = ["RandAugment", "RandomColorJitter"]

_MOST_OPS = 64
"""Each is traced, so a config must not ask for millions."""


class _Composite(Augmentation):
    """Its steps all draw from its generator. With one each, the same seed would give them the same numbers."""

    def _make_steps(self) -> list[ImageLayer]:
        raise NotImplementedError

    def _assemble(self) -> None:
        self._steps = self._make_steps()
        for step in self._steps:
            step.built = True
            if isinstance(step, Augmentation):
                step.generator = self.generator

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        cls: type = type(self)
        if "_steps" in vars(self) and name in own_arguments(cls):
            self._assemble()


class RandomColorJitter(_Composite):
    """`RandomBrightness`, `RandomContrast`, `RandomSaturation` and `RandomHue` in turn, each if it has a factor."""

    def __init__(
        self,
        value_range: Sequence[float] = (0, 255),
        brightness_factor: Factor | None = None,
        contrast_factor: Factor | None = None,
        saturation_factor: Factor | None = None,
        hue_factor: Factor | None = None,
        seed: int | None = None,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed, data_format=data_format, **kwargs)
        self.value_range = self._value_range(value_range)
        self.brightness_factor, self.contrast_factor = brightness_factor, contrast_factor
        self.saturation_factor, self.hue_factor = saturation_factor, hue_factor
        self._assemble()

    def _make_steps(self) -> list[ImageLayer]:
        steps: list[tuple[type[color.Adjustment], Factor | None]] = [
            (color.RandomBrightness, self.brightness_factor),
            (color.RandomContrast, self.contrast_factor),
            (color.RandomSaturation, self.saturation_factor),
            (color.RandomHue, self.hue_factor),
        ]
        return [step(factor, self.value_range) for step, factor in steps if factor is not None]

    def _transform(self, scene: Scene, training: bool) -> Scene:
        for step in self._steps:
            scene = step._transform(scene, training)
        return scene


class RandAugment(_Composite):
    """In training, applies `num_ops` of eleven augmentations, chosen for each batch, with the strength `factor`."""

    _changes = MASKS, BOXES

    def __init__(
        self,
        value_range: Sequence[float] = (0, 255),
        num_ops: int = 2,
        factor: Factor = 0.5,
        interpolation: str = "bilinear",
        seed: int | None = None,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed, data_format=data_format, **kwargs)
        self.value_range, self.factor = self._value_range(value_range), self._fractions("factor", factor)
        self.num_ops = checks.integer(self, "num_ops", num_ops, least=0, most=_MOST_OPS)
        self.interpolation = interpolation
        self._assemble()

    def _make_steps(self) -> list[ImageLayer]:
        factor, values = self._fractions("factor", self.factor), self.value_range
        return [
            geometry.RandomShear(factor, factor, interpolation=self.interpolation),
            geometry.RandomTranslation(factor, factor, interpolation=self.interpolation),
            geometry.RandomRotation(factor, interpolation=self.interpolation),
            color.RandomBrightness(factor, values),
            color.RandomColorDegeneration(factor, values),
            color.RandomContrast(factor, values),
            texture.RandomSharpness(factor, values),
            color.RandomPosterization(max(1, int(8 * factor[1])), values),
            color.Solarization(factor, factor, values),
            histograms.AutoContrast(values),
            histograms.Equalization(values),
        ]

    def _transform(self, scene: Scene, training: bool) -> Scene:
        scene.require_equal_sizes()
        scene = scene._replace(images=pixels.wide(scene.images))
        branches = [partial(step._transform, training=training) for step in self._steps]
        for _ in range(self.num_ops):
            scene = ops.switch(random.randint((), 0, len(branches), seed=self.generator), branches, scene)
        return scene

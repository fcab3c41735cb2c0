"""Augmentations that are made of others."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from mila import checks, ops, random
from mila.graph import Tensor
from mila.layers.images import color, geometry, histograms, texture
from mila.layers.images.entries import BOXES, MASKS
from mila.layers.images.image_layer import Augmentation, Factor, ImageLayer, Range
from mila.layers.images.scene import Scene
from mila.ops.image import pixels
from mila.registry.configurable import own_arguments

__all__ = ["AugMix", "RandAugment", "RandomColorJitter"]

_MOST_OPS = 64
"""Each is traced, so a config must not ask for millions."""
_CORRUPTIONS = color.RandomBrightness, color.RandomColorDegeneration, color.RandomContrast, texture.RandomSharpness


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


def _repertoire(factor: Range, values: Range, interpolation: str) -> list[ImageLayer]:
    return [
        geometry.RandomShear(factor, factor, interpolation=interpolation),
        geometry.RandomTranslation(factor, factor, interpolation=interpolation),
        geometry.RandomRotation(factor, interpolation=interpolation),
        color.RandomBrightness(factor, values),
        color.RandomColorDegeneration(factor, values),
        color.RandomContrast(factor, values),
        texture.RandomSharpness(factor, values),
        color.RandomPosterization(max(1, int(8 * factor[1])), values),
        color.Solarization(factor, factor, values),
        histograms.AutoContrast(values),
        histograms.Equalization(values),
    ]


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
        return _repertoire(self._fractions("factor", self.factor), self.value_range, self.interpolation)

    def _transform(self, scene: Scene, training: bool) -> Scene:
        scene.require_equal_sizes()
        scene = scene._replace(images=pixels.wide(scene.images))
        branches = [partial(step._transform, training=training) for step in self._steps]
        for _ in range(self.num_ops):
            scene = ops.switch(random.randint((), 0, len(branches), seed=self.generator), branches, scene)
        return scene


class AugMix(_Composite):
    """In training, blends images with `num_chains` copies, each changed by up to `chain_depth` random steps.

    Steps and shares are drawn for each batch, and masks and boxes stay. The steps are `RandAugment`'s. Without
    `all_ops` it leaves out brightness, color, contrast and sharpness, which benchmarks of corruption use.
    """

    def __init__(
        self,
        value_range: Sequence[float] = (0, 255),
        num_chains: int = 3,
        chain_depth: int = 3,
        factor: Factor = 0.3,
        alpha: float = 1.0,
        all_ops: bool = True,
        interpolation: str = "bilinear",
        seed: int | None = None,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed, data_format=data_format, **kwargs)
        self.value_range, self.factor = self._value_range(value_range), self._fractions("factor", factor)
        self.num_chains = checks.integer(self, "num_chains", num_chains, most=_MOST_OPS)
        self.chain_depth = checks.integer(self, "chain_depth", chain_depth, least=0, most=_MOST_OPS)
        self.alpha = checks.number(self, "alpha", alpha, "(0, inf)")
        self.all_ops, self.interpolation = all_ops, interpolation
        self._assemble()

    def _make_steps(self) -> list[ImageLayer]:
        steps = _repertoire(self._fractions("factor", self.factor), self.value_range, self.interpolation)
        return [step for step in steps if self.all_ops or not isinstance(step, _CORRUPTIONS)]

    def _transform(self, scene: Scene, training: bool) -> Scene:
        original = Scene(pixels.wide(scene.images))
        branches: list[Callable[[Scene], Scene]] = [lambda unchanged: unchanged]
        branches += [partial(step._transform, training=training) for step in self._steps]

        def change(_: Tensor, copy: Scene) -> Any:
            return ops.switch(random.randint((), 0, len(branches), seed=self.generator), branches, copy)

        def add_chain(index: Tensor, mixed: Tensor) -> Any:
            return mixed + shares[index] * ops.fori_loop(0, self.chain_depth, change, original).images

        shares = ops.maximum(random.gamma((self.num_chains,), self.alpha, "float32", self.generator), 1e-30)
        mixed = ops.fori_loop(0, self.num_chains, add_chain, ops.zeros_like(original.images)) / ops.sum(shares)
        kept = random.beta((), self.alpha, self.alpha, "float32", self.generator)
        return scene._replace(images=ops.clip(mixed + kept * (original.images - mixed), *self.value_range))

"""Augmentations that mix each image with another of its batch, and their labels by the same shares."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from mila import checks, dtypes, ops, random, tree
from mila.graph import Tensor
from mila.graph.faults import require
from mila.layers.images.boxes import Boxes
from mila.layers.images.entries import BOXES, LABELS, MASKS
from mila.layers.images.image_layer import Augmentation, Factor
from mila.layers.images.patches import Patch
from mila.layers.images.scene import Scene
from mila.ops.image import pixels

__all__ = ["CutMix", "MixUp"]


@dataclass
class Mixture(ABC):
    partners: Tensor
    """For each image, the place in the batch of the one that it is mixed with."""
    share: Tensor
    """How much of each result is the partner's: (B, 1, 1, 1)."""

    @abstractmethod
    def images(self, own: Tensor, other: Tensor) -> Tensor: ...

    @abstractmethod
    def masks(self, own: Tensor, other: Tensor) -> Tensor: ...

    def boxes(self, own: Boxes, other: Boxes) -> tuple[Boxes, Boxes]:
        """What is visible of both."""
        return own, other


class Blend(Mixture):
    def images(self, own: Tensor, other: Tensor) -> Tensor:
        return (1 - self.share) * own + self.share * other

    def masks(self, own: Tensor, other: Tensor) -> Tensor:
        return ops.where(self.share > 0.5, other, own)


@dataclass
class Paste(Mixture):
    patch: Patch

    def images(self, own: Tensor, other: Tensor) -> Tensor:
        return ops.where(self.patch.covers(own), other, own)

    masks = images

    def boxes(self, own: Boxes, other: Boxes) -> tuple[Boxes, Boxes]:
        low, high = self.patch.low[:, 0], self.patch.high[:, 0]
        return own.outside(low, high), other.within(low, high)


class _Mixing(Augmentation):
    _changes = MASKS, BOXES, LABELS

    def _partners(self, images: Tensor) -> Tensor:
        return random.shuffle(ops.arange(images.shape[0]), seed=self.generator)

    def apply(self, images: Tensor, drawn: Mixture) -> Tensor:
        return drawn.images(images, ops.take(images, drawn.partners, axis=0))

    def _transform(self, scene: Scene, training: bool) -> Scene:
        scene.require_equal_sizes()
        drawn: Mixture = self.draw(scene.images)

        def of_partners(x: Tensor) -> Tensor:
            return ops.take(x, drawn.partners, axis=0)

        masks, boxes, labels = scene.masks, scene.boxes, scene.labels
        if masks is not None:
            masks = drawn.masks(masks, of_partners(masks))
        if boxes is not None:
            own, other = drawn.boxes(boxes, tree.map_structure(of_partners, boxes))
            is_alone = (drawn.partners == ops.arange(drawn.partners.shape[0]))[:, None]
            own = tree.map_structure(lambda whole, cut: ops.where(_per_row(is_alone, cut), whole, cut), boxes, own)
            boxes = tree.map_structure(lambda *both: ops.concatenate(both, axis=1), own, other.only(~is_alone))
        if labels is not None:
            labels = self._mixable(labels)
            labels += _per_row(drawn.share, labels) * (of_partners(labels) - labels)
        return Scene(self.apply(scene.images, drawn), masks, boxes, labels)

    def _mixable(self, labels: Tensor) -> Tensor:
        """As floats. Class ids are refused, since a mean of two is a third class."""
        refusal = (
            f"{self._owner} cannot mix class ids. Pass one-hot labels, as from `ops.one_hot(labels, classes)`, and "
            "train with `categorical_crossentropy`. Binary labels and regression targets must be floats, (B, 1)."
        )
        is_integer = dtypes.is_integer(labels.dtype)
        if is_integer and labels.shape[1:] in ((), (1,)):
            raise ValueError(refusal)
        if is_integer or labels.ndim == 1:
            require((labels >= 0) & (labels <= 1), refusal)
        return pixels.wide(labels)


def _per_row(values: Tensor, like: Tensor) -> Tensor:
    return ops.reshape(values, (-1, *[1] * (like.ndim - 1)))


class MixUp(_Mixing):
    """In training, blends each image with another of its batch by a share drawn from Beta(`alpha`, `alpha`).

    It gets the boxes of both, and the mask of the one with the larger share.
    """

    def __init__(
        self, alpha: float = 0.2, data_format: str | None = None, seed: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(seed, data_format=data_format, **kwargs)
        self.alpha = checks.number(self, "alpha", alpha, "(0, inf)")

    def draw(self, images: Tensor) -> Mixture:
        share = random.beta((images.shape[0], 1, 1, 1), self.alpha, self.alpha, "float32", self.generator)
        return Blend(self._partners(images), share)


class CutMix(_Mixing):
    """In training, pastes into each image a rectangle of another of its batch. Masks and boxes follow.

    Its share of the area is drawn from Beta(α, α), and α from `factor`. One number stands for `(0, factor)`.
    """

    def __init__(
        self, factor: Factor = 1.0, seed: int | None = None, data_format: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(seed, data_format=data_format, **kwargs)
        self.factor = self._fractions("factor", factor)

    def draw(self, images: Tensor) -> Mixture:
        batch, height, width, _ = images.shape
        alpha = random.uniform((), *self.factor, "float32", self.generator) + 1e-6
        area = random.beta((batch, 1, 1, 1), alpha, alpha, "float32", self.generator)
        patch = Patch.placed(images, ops.sqrt(area), self._uniform(images, count=2))
        share = ops.prod(patch.high - patch.low, axis=-1, keepdims=True) / (height * width)
        return Paste(self._partners(images), share, patch)

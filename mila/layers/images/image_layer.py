"""What the image layers share."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from mila import checks, ops, random
from mila.graph import Tensor
from mila.layers.layer import Layer
from mila.ops.structured.geometry import channels_last

Factor: TypeAlias = float | Sequence[float]


class ImageLayer(Layer):
    """Takes one image, (H, W, C), or a batch of them."""

    def __init__(self, data_format: str | None = None, **kwargs: Any) -> None:
        checks.unsupported(self, bounding_box_format=kwargs.pop("bounding_box_format", None))
        super().__init__(**kwargs)
        self.data_format = channels_last(self, data_format)

    def call(self, data: Tensor, training: bool | None = True) -> Tensor:
        if not isinstance(data, Tensor) or data.ndim not in (3, 4):
            found = f"shape {data.shape}" if isinstance(data, Tensor) else f"a {type(data).__name__}"
            raise ValueError(
                f"{self._owner} takes images of shape (H, W, C) or (B, H, W, C), but got {found}. "
                "Give grey images a channel axis with `images[..., None]`."
            )
        if data.ndim == 4:
            return self._transform(data, bool(training))
        return self._transform(data[None], bool(training))[0]

    def _transform(self, images: Tensor, training: bool) -> Tensor:
        raise NotImplementedError


class Augmentation(ImageLayer):
    """Changes images at random in training."""

    def __init__(self, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.seed = seed
        self.generator = random.SeedGenerator(seed)

    def _transform(self, images: Tensor, training: bool) -> Tensor:
        images = ops.cast(images, self.compute_dtype)
        return ops.cast(self._augment(images), self.compute_dtype) if training else images

    def _augment(self, images: Tensor) -> Tensor:
        raise NotImplementedError

    def _draw(self, images: Tensor, low: float, high: float) -> Tensor:
        """One uniform number for each image, shaped to broadcast over it."""
        return random.uniform((len(images), 1, 1, 1), low, high, "float32", self.generator)

    def _bounds(self, name: str, factor: Factor, interval: str = "[-1, 1]") -> tuple[float, float]:
        """A factor is a range, or one number that stands for plus or minus itself."""
        if not isinstance(factor, Sequence):
            reach = abs(checks.number(self, name, factor, interval))
            return -reach, reach
        if len(factor) != 2:
            raise ValueError(f"{type(self).__name__} needs `{name}` to be a number or two, but got {name}={factor}.")
        low, high = sorted(checks.number(self, name, bound, interval) for bound in factor)
        return low, high

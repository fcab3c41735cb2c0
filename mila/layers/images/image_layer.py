"""What the image layers share."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self, TypeAlias

from mila import checks, ops, random, registry
from mila.config import assuming_channels_last
from mila.graph import Tensor
from mila.layers.images.boxes import FORMATS
from mila.layers.images.entries import Entries
from mila.layers.images.scene import Scene
from mila.layers.layer import Layer
from mila.ops.channels import data_format_of
from mila.ops.image import pixels

Factor: TypeAlias = float | Sequence[float]
Range: TypeAlias = tuple[float, float]


class ImageLayer(Layer):
    """Takes one image, (H, W, C), a batch of them, or a dict with "images" and what describes them.

    With "channels_first", images and masks are transposed on the way in and out, so subclasses never see that.
    """

    _convert_input_args = False
    _changes: ClassVar[tuple[str, ...]] = ()
    """The entries of a dict that follow the images. Its `Scene` has only those."""
    _is_for_training: ClassVar[bool] = False
    """Whether it leaves everything as it is outside training."""

    def __init__(self, data_format: str | None = None, bounding_box_format: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.data_format = data_format_of(self, data_format)
        name = bounding_box_format and bounding_box_format.lower()
        self.bounding_box_format = checks.one_of(self, "bounding_box_format", name, (*FORMATS, None))

    def call(self, data: Any, training: bool | None = True) -> Any:
        is_idle = self._is_for_training and not training
        entries = Entries(self, data, () if is_idle else self._changes, self.bounding_box_format, self.data_format)
        dtype = self._output_dtype(entries.scene.images)
        scene = entries.scene._replace(images=ops.cast(entries.scene.images, dtype))
        if not is_idle:
            with assuming_channels_last():
                scene = self._transform(scene, bool(training))
        return entries.write(scene._replace(images=pixels.stored(scene.images, dtype)))

    def _transform(self, scene: Scene, training: bool) -> Scene:
        raise NotImplementedError

    def _output_dtype(self, images: Tensor) -> str:
        return self.compute_dtype

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        if self.bounding_box_format is None:
            config.pop("bounding_box_format", None)
        return config

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """Keras 2's layers had no `data_format`."""
        is_stored = registry.is_own(cls) and registry.is_reading_file()
        return super().from_config({"data_format": "channels_last"} | config if is_stored else config)

    def _bounds(self, name: str, factor: Factor, interval: str = "[-1, 1]", start: float | None = None) -> Range:
        """A factor is a range, or one number. That stands for the range from `start`, or from minus itself."""
        if not isinstance(factor, Sequence):
            reach = abs(checks.number(self, name, factor, interval))
            return -reach if start is None else float(start), reach
        if len(factor) != 2:
            raise ValueError(f"{type(self).__name__} needs `{name}` to be a number or two, but got {name}={factor}.")
        low, high = sorted(checks.number(self, name, bound, interval) for bound in factor)
        return low, high

    def _fractions(self, name: str, factor: Factor) -> Range:
        return self._bounds(name, factor, "[0, 1]", start=0)

    def _value_range(self, value_range: Sequence[float]) -> Range:
        if not isinstance(value_range, Sequence) or len(set(value_range)) != 2:
            raise ValueError(
                f"{type(self).__name__} needs `value_range` to be the darkest and the brightest value, as in "
                f"(0, 255), but got value_range={value_range!r}."
            )
        return self._bounds("value_range", value_range, "(-inf, inf)")


class Augmentation(ImageLayer):
    """In training, draws something for each image and applies it."""

    _is_for_training = True

    def __init__(self, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.seed = seed
        self.generator = random.SeedGenerator(seed)

    def _transform(self, scene: Scene, training: bool) -> Scene:
        images = pixels.wide(scene.images)
        return scene._replace(images=self.apply(images, self.draw(images)))

    def draw(self, images: Tensor) -> Any:
        """All that is left to chance, for a batch like this."""
        raise NotImplementedError

    def apply(self, images: Tensor, drawn: Any) -> Tensor:
        """The batch as that draw changes it."""
        raise NotImplementedError

    def _uniform(self, images: Tensor, low: float = 0, high: float = 1, count: int = 1) -> Tensor:
        """So many numbers for each image: (B, 1, 1, count)."""
        return random.uniform((images.shape[0], 1, 1, count), low, high, "float32", self.generator)

    def _chance(self, images: Tensor, factor: Range) -> Tensor:
        """Whether each image is changed. A probability that is uniform in a range comes to the middle of it."""
        return self._uniform(images) < sum(factor) / 2

    def _sign(self, images: Tensor) -> Tensor:
        return ops.where(self._uniform(images) < 0.5, 1.0, -1.0)

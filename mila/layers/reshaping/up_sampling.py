"""Layers that enlarge by whole factors."""

from collections.abc import Sequence
from typing import Any

from mila import checks, ops
from mila.graph import Tensor
from mila.layers.layer import InputSpec, Layer
from mila.ops.resampling import INTERPOLATIONS
from mila.ops.structured.geometry import channels_last, per_axis

__all__ = ["UpSampling1D", "UpSampling2D", "UpSampling3D"]


def _repeated(x: Tensor, factors: Sequence[int]) -> Tensor:
    """Repeats along all spatial axes in one broadcast."""
    batch, *lengths, channels = x.shape
    pairs = list(zip(lengths, factors, strict=True))
    x = ops.reshape(x, (batch, *(n for length in lengths for n in (length, 1)), channels))
    x = ops.broadcast_to(x, (batch, *(n for pair in pairs for n in pair), channels))
    return ops.reshape(x, (batch, *(length * factor for length, factor in pairs), channels))


class UpSampling1D(Layer):
    """Repeats each step of a sequence `size` times."""

    def __init__(self, size: int = 2, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.size = checks.integer(self, "size", size)
        self.input_spec = InputSpec(ndim=3)

    def call(self, inputs: Tensor) -> Tensor:
        return _repeated(inputs, [self.size])


class UpSampling2D(Layer):
    """Enlarges images by `size`, repeating pixels or interpolating between them."""

    def __init__(
        self,
        size: int | Sequence[int] = 2,
        data_format: str | None = None,
        interpolation: str = "nearest",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.size = per_axis(self, "size", size, 2)
        self.data_format = channels_last(self, data_format)
        self.interpolation = checks.one_of(self, "interpolation", interpolation.lower(), INTERPOLATIONS)
        self.input_spec = InputSpec(ndim=4)

    def call(self, inputs: Tensor) -> Tensor:
        if self.interpolation == "nearest":
            return _repeated(inputs, self.size)
        size = inputs.shape[1] * self.size[0], inputs.shape[2] * self.size[1]
        return ops.image.resize(inputs, size, self.interpolation)


class UpSampling3D(Layer):
    """Enlarges volumes by `size`, repeating voxels."""

    def __init__(self, size: int | Sequence[int] = 2, data_format: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.size = per_axis(self, "size", size, 3)
        self.data_format = channels_last(self, data_format)
        self.input_spec = InputSpec(ndim=5)

    def call(self, inputs: Tensor) -> Tensor:
        return _repeated(inputs, self.size)

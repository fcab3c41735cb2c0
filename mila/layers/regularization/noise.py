"""Layers that disturb their input in training, and pass it on unchanged otherwise."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from mila import checks, ops, random
from mila.graph import Tensor
from mila.layers.layer import InputSpec, Layer
from mila.layers.regularization.dropout import checked_noise_shape
from mila.ops.channels import data_format_of, from_last, to_last

__all__ = [
    "AlphaDropout",
    "GaussianDropout",
    "GaussianNoise",
    "SpatialDropout1D",
    "SpatialDropout2D",
    "SpatialDropout3D",
]

_SELU_FLOOR = -1.7580993408473766
"""What SELU tends to for large negative inputs."""


class _Noise(Layer):
    supports_masking = True
    _strength = "rate"
    """The attribute that says how much noise there is."""

    def __init__(self, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.seed = seed
        self.seed_generator = random.SeedGenerator(seed)

    def call(self, inputs: Tensor, training: bool | None = False) -> Tensor:
        if not (training and getattr(self, self._strength)):
            return inputs
        return self._disturb(ops.cast(inputs, self.compute_dtype))

    def _disturb(self, x: Tensor) -> Tensor:
        raise NotImplementedError


class GaussianNoise(_Noise):
    """In training, adds normal noise."""

    _strength = "stddev"

    def __init__(self, stddev: float, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(seed, **kwargs)
        self.stddev = checks.number(self, "stddev", stddev)

    def _disturb(self, x: Tensor) -> Tensor:
        return x + random.normal(x.shape, 0.0, self.stddev, x.dtype, self.seed_generator)


class GaussianDropout(_Noise):
    """In training, multiplies by normal noise that has the mean and variance of dropout at `rate`."""

    def __init__(self, rate: float, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(seed, **kwargs)
        self.rate = checks.number(self, "rate", rate, "[0, 1)")

    def _disturb(self, x: Tensor) -> Tensor:
        return x * random.normal(x.shape, 1.0, math.sqrt(self.rate / (1 - self.rate)), x.dtype, self.seed_generator)


class AlphaDropout(_Noise):
    """Dropout for SELU networks, which keeps a mean of zero and a variance of one."""

    def __init__(
        self, rate: float, noise_shape: Sequence[int | None] | None = None, seed: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(seed, **kwargs)
        self.rate = checks.number(self, "rate", rate, "[0, 1)")
        self.noise_shape = checked_noise_shape(self, noise_shape)

    def _disturb(self, x: Tensor) -> Tensor:
        kept = random.dropout(ops.ones(x.shape, "float32"), self.rate, self.noise_shape, self.seed_generator) > 0
        gain: float = ((1 - self.rate) * (1 + self.rate * _SELU_FLOOR**2)) ** -0.5
        return (ops.where(kept, x, _SELU_FLOOR) - self.rate * _SELU_FLOOR) * gain


class _SpatialDropout(_Noise):
    _rank: ClassVar[int]
    _unstored_arguments = ("trainable",)  # Keras's spatial dropouts refuse it.
    data_format = "channels_last"

    def __init__(self, rate: float, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(seed, **kwargs)
        self.rate = checks.number(self, "rate", rate, "[0, 1)")
        self.input_spec = InputSpec(ndim=self._rank + 2)

    def _disturb(self, x: Tensor) -> Tensor:
        x = to_last(x, self.data_format)
        y = random.dropout(x, self.rate, (None, *[1] * self._rank, None), self.seed_generator)
        return from_last(y, self.data_format)


class SpatialDropout1D(_SpatialDropout):
    """In training, drops whole channels of a sequence."""

    _rank = 1


class SpatialDropout2D(_SpatialDropout):
    """In training, drops whole channels of an image."""

    _rank = 2

    def __init__(self, rate: float, data_format: str | None = None, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(rate, seed, **kwargs)
        self.data_format = data_format_of(self, data_format)


class SpatialDropout3D(SpatialDropout2D):
    """In training, drops whole channels of a volume."""

    _rank = 3

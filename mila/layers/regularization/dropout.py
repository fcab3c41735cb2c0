"""Dropout."""

from collections.abc import Sequence
from typing import Any

from mila import checks, random
from mila.graph import Tensor
from mila.layers.layer import Layer
from mila.layers.shapes import as_tuple
from mila.random.seeds import dropout_generator

__all__ = ["Dropout"]


def checked_noise_shape(layer: Layer, shape: Sequence[int | None] | None) -> tuple[int | None, ...] | None:
    if shape is None:
        return None
    lengths = as_tuple(layer, "noise_shape", shape)
    return tuple(None if length is None else checks.integer(layer, "noise_shape", length) for length in lengths)


class Dropout(Layer):
    """In training, zeroes a share `rate` of the values and scales up the rest.

    Along the axes where `noise_shape` is 1, values are kept or dropped together.
    """

    supports_masking = True

    def __init__(
        self, rate: float, noise_shape: Sequence[int | None] | None = None, seed: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.rate = checks.number(self, "rate", rate, "[0, 1)")
        self.noise_shape = checked_noise_shape(self, noise_shape)
        self.seed = seed
        self.seed_generator = dropout_generator(self.rate, seed)

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if not (training and self.rate):
            return inputs
        return random.dropout(inputs, self.rate, noise_shape=self.noise_shape, seed=self.seed_generator)

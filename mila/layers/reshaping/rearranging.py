"""Layers that lay the same values out anew."""

import math
from collections.abc import Sequence
from typing import Any

from mila import checks, ops
from mila.graph import Tensor
from mila.layers.layer import InputSpec, Layer
from mila.layers.shapes import as_tuple
from mila.ops.channels import data_format_of, to_last

__all__ = ["Flatten", "Permute", "RepeatVector", "Reshape"]


class Flatten(Layer):
    """Makes each sample a vector, in which the channels vary fastest whatever the `data_format`."""

    def __init__(self, data_format: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.data_format = data_format_of(self, data_format)
        self.input_spec = InputSpec(min_ndim=1)

    def call(self, inputs: Tensor) -> Tensor:
        x = to_last(inputs, self.data_format) if inputs.ndim > 2 else inputs
        return ops.reshape(x, (len(x), math.prod(x.shape[1:])))


class Reshape(Layer):
    """Gives each sample `target_shape`, in which one length may be -1."""

    def __init__(self, target_shape: Sequence[int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        lengths = as_tuple(self, "target_shape", target_shape)
        self.target_shape = tuple(checks.integer(self, "target_shape", length, least=-1) for length in lengths)
        if self.target_shape.count(-1) > 1:
            raise ValueError(f"Reshape can work out only one length, but got target_shape={target_shape}.")

    def call(self, inputs: Tensor) -> Tensor:
        size = math.prod(inputs.shape[1:])
        known = math.prod(length for length in self.target_shape if length != -1)
        shape = [size // max(known, 1) if length == -1 else length for length in self.target_shape]
        if math.prod(shape) != size:
            raise ValueError(
                f"{self._owner} cannot turn samples of shape {inputs.shape[1:]}, with {size} values, "
                f"into target_shape={self.target_shape}. It leaves out the batch axis and must keep the size."
            )
        return ops.reshape(inputs, (len(inputs), *shape))


class Permute(Layer):
    """Reorders the axes of each sample, which `dims` numbers from 1."""

    def __init__(self, dims: Sequence[int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.dims = as_tuple(self, "dims", dims)
        if sorted(dims) != list(range(1, len(dims) + 1)):
            raise ValueError(f"Permute needs `dims` to hold each of 1 to {len(dims)} once, but got dims={dims}.")
        self.input_spec = InputSpec(ndim=len(dims) + 1)

    def call(self, inputs: Tensor) -> Tensor:
        return ops.transpose(inputs, (0, *self.dims))


class RepeatVector(Layer):
    """Repeats each sample as a sequence: (B, C) -> (B, n, C)."""

    def __init__(self, n: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.n = checks.integer(self, "n", n)
        self.input_spec = InputSpec(ndim=2)

    def call(self, inputs: Tensor) -> Tensor:
        return ops.broadcast_to(ops.expand_dims(inputs, 1), (len(inputs), self.n, inputs.shape[1]))

"""The base of the layers that take a `data_format`."""

from typing import Any, ClassVar

from mila.graph import Tensor
from mila.layers.layer import InputSpec, Layer, Shape
from mila.naming import owner
from mila.ops.channels import data_format_of, from_last, to_last


class Spatial(Layer):
    """Takes a batch axis, `rank` spatial axes and channels. Its `_call_last` only ever sees the channels last.

    Between such layers, the compiler cancels the transposes.
    """

    rank: ClassVar[int]

    def __init__(self, data_format: str | None, /, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.data_format = data_format_of(self, data_format)
        self.input_spec = InputSpec(ndim=self.rank + 2)

    def call(self, inputs: Tensor) -> Tensor:
        return from_last(self._call_last(to_last(inputs, self.data_format)), self.data_format)

    def _call_last(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def _fix_channels(self, input_shape: Shape) -> int:
        """The number of channels, which all later inputs must have too."""
        axis = 1 if self.data_format == "channels_first" else -1
        channels = known_channels(self, input_shape, axis)
        self.input_spec = InputSpec(ndim=self.rank + 2, axes={axis: channels})
        return channels


def known_channels(layer: Layer, input_shape: Shape, axis: int) -> int:
    if input_shape[axis] is None:
        raise ValueError(f"{owner(layer)} needs to know the channels of {input_shape}. Give their number to `Input`.")
    return int(input_shape[axis])

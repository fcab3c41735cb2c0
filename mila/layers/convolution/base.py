"""What all convolution layers share: the window, the bias and the activation."""

from typing import Any, ClassVar

from mila import activations, ops
from mila.activations import ActivationLike
from mila.graph import Tensor, Variable
from mila.layers.core.activation import activated
from mila.layers.layer import InputSpec, Layer, Shape
from mila.ops.structured import geometry
from mila.ops.structured.geometry import IntOrInts, per_axis


class BaseConv(Layer):
    """Subclasses make their weights in `_add_weights`, and apply them in `_convolve`."""

    rank: ClassVar[int]
    _other_paddings: ClassVar[tuple[str, ...]] = ()

    def __init__(
        self,
        kernel_size: IntOrInts,
        strides: IntOrInts,
        padding: str,
        data_format: str | None,
        dilation_rate: IntOrInts,
        activation: ActivationLike,
        use_bias: bool,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.kernel_size = per_axis(self, "kernel_size", kernel_size, self.rank)
        self.strides = per_axis(self, "strides", strides, self.rank)
        self.padding = geometry.padding_mode(self, padding, *self._other_paddings)
        self.data_format = geometry.channels_last(self, data_format)
        self.dilation_rate = per_axis(self, "dilation_rate", dilation_rate, self.rank)
        self.activation = activations.get(activation)
        self.use_bias = use_bias
        self.input_spec = InputSpec(ndim=self.rank + 2)

    def build(self, input_shape: Shape) -> None:
        channels = input_shape[-1]
        if channels is None:
            raise ValueError(
                f"{self._owner} needs to know the channels of {input_shape}. Give their number to `Input`."
            )
        self.input_spec = InputSpec(ndim=self.rank + 2, axes={-1: channels})
        self._add_weights(channels)

    def call(self, inputs: Tensor) -> Tensor:
        return activated(self.activation, self._convolve(ops.cast(inputs, self.compute_dtype)))

    def _window(self, x: Tensor, kernel: Tensor | Variable, groups: int) -> dict[str, Any]:
        return geometry.convolving(x.shape, kernel.shape, self.strides, self.padding, self.dilation_rate, groups)

    def _add_bias(self, filters: int) -> None:
        self.bias = self._add_configured("bias", (filters,)) if self.use_bias else None

    def _add_weights(self, channels: int) -> None:
        raise NotImplementedError

    def _convolve(self, x: Tensor) -> Tensor:
        raise NotImplementedError

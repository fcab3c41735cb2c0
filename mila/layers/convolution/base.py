"""What all convolution layers share: the window, the bias and the activation."""

from typing import Any, ClassVar

from mila import activations, ops
from mila.activations import ActivationLike
from mila.graph import Tensor, Variable
from mila.layers.core.activation import activated
from mila.layers.layer import Shape
from mila.layers.spatial import Spatial
from mila.ops.structured import geometry
from mila.ops.structured.geometry import IntOrInts, per_axis


class BaseConv(Spatial):
    """Subclasses make their weights in `_add_weights`, and apply them in `_call_last`."""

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
        super().__init__(data_format, **kwargs)
        self.kernel_size = per_axis(self, "kernel_size", kernel_size, self.rank)
        self.strides = per_axis(self, "strides", strides, self.rank)
        self.padding = geometry.padding_mode(self, padding, *self._other_paddings)
        self.dilation_rate = per_axis(self, "dilation_rate", dilation_rate, self.rank)
        self.activation = activations.get(activation)
        self.use_bias = use_bias

    def build(self, input_shape: Shape) -> None:
        self._add_weights(self._fix_channels(input_shape))

    def call(self, inputs: Tensor) -> Tensor:
        return activated(self.activation, super().call(ops.cast(inputs, self.compute_dtype)))

    def _window(self, x: Tensor, kernel: Tensor | Variable, groups: int) -> dict[str, Any]:
        return geometry.convolving(x.shape, kernel.shape, self.strides, self.padding, self.dilation_rate, groups)

    def _add_bias(self, filters: int) -> None:
        self.bias = self._add_configured("bias", (filters,)) if self.use_bias else None

    def _add_weights(self, channels: int) -> None:
        raise NotImplementedError

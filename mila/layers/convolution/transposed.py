"""Transposed convolutions, whose strides enlarge the input."""

from typing import Any

from mila import checks, constraints, initializers, ops, regularizers
from mila.graph.tensor import Tensor
from mila.layers.convolution.base import BaseConv
from mila.ops.structured import geometry
from mila.ops.structured.geometry import IntOrInts


class ConvTranspose(BaseConv):
    def __init__(
        self,
        filters: int,
        kernel_size: IntOrInts,
        strides: IntOrInts = 1,
        padding: str = "valid",
        output_padding: IntOrInts | None = None,
        data_format: str | None = None,
        dilation_rate: IntOrInts = 1,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        window = kernel_size, strides, padding, data_format, dilation_rate
        bias = use_bias, bias_initializer, bias_regularizer, bias_constraint
        super().__init__(*window, activation, *bias, activity_regularizer=activity_regularizer, **kwargs)
        self.filters = checks.integer(self, "filters", filters)
        self.output_padding = geometry.output_padding_below(self, output_padding, self.strides)
        self.kernel_initializer = initializers.get(kernel_initializer)
        self.kernel_regularizer = regularizers.get(kernel_regularizer)
        self.kernel_constraint = constraints.get(kernel_constraint)

    def _add_weights(self, channels: int) -> None:
        self.kernel = self._add_configured("kernel", (*self.kernel_size, self.filters, channels))
        self._add_bias(self.filters)
        self._bind("convolution_transpose", self.kernel)

    def _convolve(self, x: Tensor, bias: Tensor | None) -> Any:
        y = ops.conv_transpose(
            x, self.kernel, self.strides, self.padding, self.output_padding, None, self.dilation_rate
        )
        return y if bias is None else y + bias


class Conv1DTranspose(ConvTranspose):
    """The transpose of `Conv1D`: spreads each step over a window of the output."""

    rank = 1


class Conv2DTranspose(ConvTranspose):
    """The transpose of `Conv2D`: spreads each pixel over a window of the output."""

    rank = 2


class Conv3DTranspose(ConvTranspose):
    """The transpose of `Conv3D`: spreads each voxel over a window of the output."""

    rank = 3

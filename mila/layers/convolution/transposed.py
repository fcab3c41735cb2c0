"""Transposed convolutions, whose strides enlarge the input."""

from typing import Any

from mila import checks
from mila.activations import ActivationLike
from mila.constraints import ConstraintLike
from mila.graph import Tensor
from mila.initializers import InitializerLike
from mila.layers.bindings import bound
from mila.layers.convolution.base import BaseConv
from mila.ops.structured import geometry, windows
from mila.ops.structured.geometry import IntOrInts
from mila.regularizers import RegularizerLike

__all__ = [
    "Conv1DTranspose",
    "Conv2DTranspose",
    "Conv3DTranspose",
    "Convolution1DTranspose",
    "Convolution2DTranspose",
    "Convolution3DTranspose",
]


class ConvTranspose(BaseConv):
    _convolution = bound(windows.convolution_transpose, "kernel")

    def __init__(
        self,
        filters: int,
        kernel_size: IntOrInts,
        strides: IntOrInts = 1,
        padding: str = "valid",
        output_padding: IntOrInts | None = None,
        data_format: str | None = None,
        dilation_rate: IntOrInts = 1,
        activation: ActivationLike = None,
        use_bias: bool = True,
        kernel_initializer: InitializerLike = "glorot_uniform",
        bias_initializer: InitializerLike = "zeros",
        kernel_regularizer: RegularizerLike = None,
        bias_regularizer: RegularizerLike = None,
        activity_regularizer: RegularizerLike = None,
        kernel_constraint: ConstraintLike = None,
        bias_constraint: ConstraintLike = None,
        **kwargs: Any,
    ) -> None:
        window = kernel_size, strides, padding, data_format, dilation_rate
        super().__init__(*window, activation, use_bias, activity_regularizer=activity_regularizer, **kwargs)
        self._configure("bias", bias_initializer, bias_regularizer, bias_constraint)
        self.filters = checks.integer(self, "filters", filters)
        self.output_padding = geometry.output_padding_below(self, output_padding, self.strides)
        self._configure("kernel", kernel_initializer, kernel_regularizer, kernel_constraint)

    def _add_weights(self, channels: int) -> None:
        self.kernel = self._add_configured("kernel", (*self.kernel_size, self.filters, channels))
        self._add_bias(self.filters)

    def _call_last(self, x: Tensor) -> Tensor:
        window = self.kernel.shape[:-2], self.strides, self.dilation_rate
        lengths, pairs = geometry.transposed_extent(self.padding, x.shape[1:-1], *window, self.output_padding)
        y = self._convolution(x, lengths=lengths, strides=self.strides, padding=pairs, dilation=self.dilation_rate)
        return y if self.bias is None else y + self.bias.value


class Conv1DTranspose(ConvTranspose):
    """The transpose of `Conv1D`: spreads each step over a window of the output."""

    rank = 1


class Conv2DTranspose(ConvTranspose):
    """The transpose of `Conv2D`: spreads each pixel over a window of the output."""

    rank = 2


class Conv3DTranspose(ConvTranspose):
    """The transpose of `Conv3D`: spreads each voxel over a window of the output."""

    rank = 3


Convolution1DTranspose = Conv1DTranspose
Convolution2DTranspose = Conv2DTranspose
Convolution3DTranspose = Conv3DTranspose

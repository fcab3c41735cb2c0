"""Convolutions that treat each channel on its own, and those that mix the channels afterwards."""

from typing import Any

from mila import checks
from mila.activations import ActivationLike
from mila.constraints import ConstraintLike
from mila.graph import Tensor, value_of
from mila.initializers import InitializerLike
from mila.layers.bindings import bound
from mila.layers.convolution.base import BaseConv
from mila.ops.structured import windows
from mila.ops.structured.geometry import IntOrInts, convolving
from mila.regularizers import RegularizerLike

__all__ = [
    "DepthwiseConv1D",
    "DepthwiseConv2D",
    "SeparableConv1D",
    "SeparableConv2D",
    "SeparableConvolution1D",
    "SeparableConvolution2D",
]


class DepthwiseConv(BaseConv):
    _depthwise = bound(windows.convolution, "kernel", "bias")

    def __init__(
        self,
        kernel_size: IntOrInts,
        strides: IntOrInts = 1,
        padding: str = "valid",
        depth_multiplier: int = 1,
        data_format: str | None = None,
        dilation_rate: IntOrInts = 1,
        activation: ActivationLike = None,
        use_bias: bool = True,
        depthwise_initializer: InitializerLike = "glorot_uniform",
        bias_initializer: InitializerLike = "zeros",
        depthwise_regularizer: RegularizerLike = None,
        bias_regularizer: RegularizerLike = None,
        activity_regularizer: RegularizerLike = None,
        depthwise_constraint: ConstraintLike = None,
        bias_constraint: ConstraintLike = None,
        **kwargs: Any,
    ) -> None:
        window = kernel_size, strides, padding, data_format, dilation_rate
        super().__init__(*window, activation, use_bias, activity_regularizer=activity_regularizer, **kwargs)
        self._configure("bias", bias_initializer, bias_regularizer, bias_constraint)
        self.depth_multiplier = checks.integer(self, "depth_multiplier", depth_multiplier)
        self._configure("depthwise", depthwise_initializer, depthwise_regularizer, depthwise_constraint)

    def _add_weights(self, channels: int) -> None:
        self.kernel = self._add_configured("kernel", (*self.kernel_size, channels, self.depth_multiplier), "depthwise")
        self._add_bias(channels * self.depth_multiplier)

    def _call_last(self, x: Tensor) -> Tensor:
        kernel = windows.grouped(self.kernel.value)
        return self._depthwise.apply(x, kernel, value_of(self.bias), **self._window(x, kernel, x.shape[-1]))


class DepthwiseConv1D(DepthwiseConv):
    """Gives each channel of (batch, steps, channels) its own `depth_multiplier` filters."""

    rank = 1


class DepthwiseConv2D(DepthwiseConv):
    """Gives each channel of (batch, height, width, channels) its own `depth_multiplier` filters."""

    rank = 2


class SeparableConv(BaseConv):
    _depthwise = bound(windows.convolution, "depthwise_kernel", None)
    _pointwise = bound(windows.convolution, "pointwise_kernel", "bias")

    def __init__(
        self,
        filters: int,
        kernel_size: IntOrInts,
        strides: IntOrInts = 1,
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: IntOrInts = 1,
        depth_multiplier: int = 1,
        activation: ActivationLike = None,
        use_bias: bool = True,
        depthwise_initializer: InitializerLike = "glorot_uniform",
        pointwise_initializer: InitializerLike = "glorot_uniform",
        bias_initializer: InitializerLike = "zeros",
        depthwise_regularizer: RegularizerLike = None,
        pointwise_regularizer: RegularizerLike = None,
        bias_regularizer: RegularizerLike = None,
        activity_regularizer: RegularizerLike = None,
        depthwise_constraint: ConstraintLike = None,
        pointwise_constraint: ConstraintLike = None,
        bias_constraint: ConstraintLike = None,
        **kwargs: Any,
    ) -> None:
        window = kernel_size, strides, padding, data_format, dilation_rate
        super().__init__(*window, activation, use_bias, activity_regularizer=activity_regularizer, **kwargs)
        self._configure("bias", bias_initializer, bias_regularizer, bias_constraint)
        self.filters = checks.integer(self, "filters", filters)
        self.depth_multiplier = checks.integer(self, "depth_multiplier", depth_multiplier)
        self._configure("depthwise", depthwise_initializer, depthwise_regularizer, depthwise_constraint)
        self._configure("pointwise", pointwise_initializer, pointwise_regularizer, pointwise_constraint)

    def _add_weights(self, channels: int) -> None:
        depthwise = (*self.kernel_size, channels, self.depth_multiplier)
        pointwise = (*[1] * self.rank, channels * self.depth_multiplier, self.filters)
        self.depthwise_kernel = self._add_configured("depthwise_kernel", depthwise, role="depthwise")
        self.pointwise_kernel = self._add_configured("pointwise_kernel", pointwise, role="pointwise")
        self._add_bias(self.filters)

    def _call_last(self, x: Tensor) -> Tensor:
        ones, kernel = (1,) * self.rank, windows.grouped(self.depthwise_kernel.value)
        x = self._depthwise.apply(x, kernel, None, **self._window(x, kernel, x.shape[-1]))
        return self._pointwise(x, **convolving(x.shape, self.pointwise_kernel.shape, ones, "valid", ones, groups=1))


class SeparableConv1D(SeparableConv):
    """A `DepthwiseConv1D`, then `filters` mixtures of its channels."""

    rank = 1


class SeparableConv2D(SeparableConv):
    """A `DepthwiseConv2D`, then `filters` mixtures of its channels."""

    rank = 2


SeparableConvolution1D = SeparableConv1D
SeparableConvolution2D = SeparableConv2D

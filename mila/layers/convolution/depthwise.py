"""Convolutions that treat each channel on its own, and those that mix the channels afterwards."""

from typing import Any

from mila import checks, constraints, initializers, regularizers
from mila.graph.tensor import Tensor
from mila.layers.convolution.base import BaseConv
from mila.ops.structured import windows
from mila.ops.structured.geometry import IntOrInts


def _options(layer: BaseConv, role: str) -> dict[str, Any]:
    return {kind: getattr(layer, f"{role}_{kind}") for kind in ("initializer", "regularizer", "constraint")}


class DepthwiseConv(BaseConv):
    def __init__(
        self,
        kernel_size: IntOrInts,
        strides: IntOrInts = 1,
        padding: str = "valid",
        depth_multiplier: int = 1,
        data_format: str | None = None,
        dilation_rate: IntOrInts = 1,
        activation: Any = None,
        use_bias: bool = True,
        depthwise_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        depthwise_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        depthwise_constraint: Any = None,
        bias_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        window = kernel_size, strides, padding, data_format, dilation_rate
        bias = use_bias, bias_initializer, bias_regularizer, bias_constraint
        super().__init__(*window, activation, *bias, activity_regularizer=activity_regularizer, **kwargs)
        self.depth_multiplier = checks.integer(self, "depth_multiplier", depth_multiplier)
        self.depthwise_initializer = initializers.get(depthwise_initializer)
        self.depthwise_regularizer = regularizers.get(depthwise_regularizer)
        self.depthwise_constraint = constraints.get(depthwise_constraint)

    def _add_weights(self, channels: int) -> None:
        self.kernel = self._add_configured(
            "kernel", (*self.kernel_size, channels, self.depth_multiplier), **_options(self, "depthwise")
        )
        self._add_bias(channels * self.depth_multiplier)
        self._bind("convolution", self.kernel, self.bias)

    def _convolve(self, x: Tensor, bias: Tensor | None) -> Any:
        return windows.convolve_depthwise(x, self.kernel.value, bias, self.strides, self.padding, self.dilation_rate)


class DepthwiseConv1D(DepthwiseConv):
    """Gives each channel of (batch, steps, channels) its own `depth_multiplier` filters."""

    rank = 1


class DepthwiseConv2D(DepthwiseConv):
    """Gives each channel of (batch, height, width, channels) its own `depth_multiplier` filters."""

    rank = 2


class SeparableConv(BaseConv):
    def __init__(
        self,
        filters: int,
        kernel_size: IntOrInts,
        strides: IntOrInts = 1,
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: IntOrInts = 1,
        depth_multiplier: int = 1,
        activation: Any = None,
        use_bias: bool = True,
        depthwise_initializer: Any = "glorot_uniform",
        pointwise_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        depthwise_regularizer: Any = None,
        pointwise_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        depthwise_constraint: Any = None,
        pointwise_constraint: Any = None,
        bias_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        window = kernel_size, strides, padding, data_format, dilation_rate
        bias = use_bias, bias_initializer, bias_regularizer, bias_constraint
        super().__init__(*window, activation, *bias, activity_regularizer=activity_regularizer, **kwargs)
        self.filters = checks.integer(self, "filters", filters)
        self.depth_multiplier = checks.integer(self, "depth_multiplier", depth_multiplier)
        self.depthwise_initializer = initializers.get(depthwise_initializer)
        self.depthwise_regularizer = regularizers.get(depthwise_regularizer)
        self.depthwise_constraint = constraints.get(depthwise_constraint)
        self.pointwise_initializer = initializers.get(pointwise_initializer)
        self.pointwise_regularizer = regularizers.get(pointwise_regularizer)
        self.pointwise_constraint = constraints.get(pointwise_constraint)

    def _add_weights(self, channels: int) -> None:
        depthwise = (*self.kernel_size, channels, self.depth_multiplier)
        pointwise = (*[1] * self.rank, channels * self.depth_multiplier, self.filters)
        self.depthwise_kernel = self._add_configured("depthwise_kernel", depthwise, **_options(self, "depthwise"))
        self.pointwise_kernel = self._add_configured("pointwise_kernel", pointwise, **_options(self, "pointwise"))
        self._add_bias(self.filters)
        self._bind("convolution", self.depthwise_kernel, None)
        self._bind("convolution", self.pointwise_kernel, self.bias)

    def _convolve(self, x: Tensor, bias: Tensor | None) -> Any:
        ones, kernel = (1,) * self.rank, self.depthwise_kernel.value
        x = windows.convolve_depthwise(x, kernel, None, self.strides, self.padding, self.dilation_rate)
        return windows.convolve(x, self.pointwise_kernel.value, bias, ones, "valid", ones, groups=1)


class SeparableConv1D(SeparableConv):
    """A `DepthwiseConv1D`, then `filters` mixtures of its channels."""

    rank = 1


class SeparableConv2D(SeparableConv):
    """A `DepthwiseConv2D`, then `filters` mixtures of its channels."""

    rank = 2

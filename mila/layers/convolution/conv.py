"""Ordinary, grouped, dilated and causal convolutions."""

from typing import Any

from mila import checks, constraints, initializers, ops, regularizers
from mila.graph.tensor import Tensor
from mila.layers.convolution.base import BaseConv
from mila.ops.structured import windows
from mila.ops.structured.geometry import IntOrInts


class Conv(BaseConv):
    def __init__(
        self,
        filters: int,
        kernel_size: IntOrInts,
        strides: IntOrInts = 1,
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: IntOrInts = 1,
        groups: int = 1,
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
        self.groups = checks.integer(self, "groups", groups)
        self._check_groups(self.filters, "filters")
        self.kernel_initializer = initializers.get(kernel_initializer)
        self.kernel_regularizer = regularizers.get(kernel_regularizer)
        self.kernel_constraint = constraints.get(kernel_constraint)

    def _check_groups(self, count: int, what: str) -> None:
        if count % self.groups:
            raise ValueError(
                f"{self._owner} cannot divide {count} {what} among groups={self.groups}. "
                "Choose a number of groups that divides both the filters and the input channels."
            )

    def _add_weights(self, channels: int) -> None:
        self._check_groups(channels, "input channels")
        self.kernel = self._add_configured("kernel", (*self.kernel_size, channels // self.groups, self.filters))
        self._add_bias(self.filters)
        self._bind("convolution", self.kernel, self.bias)

    def convolution_op(self, inputs: Tensor, kernel: Any) -> Any:
        """The convolution without bias and activation. A subclass may override it, say to standardize the kernel."""
        return self._convolve_with(ops.convert_to_tensor(inputs), ops.convert_to_tensor(kernel), None)

    def _convolve(self, x: Tensor, bias: Tensor | None) -> Any:
        if getattr(self.convolution_op, "__func__", None) is Conv.convolution_op:
            return self._convolve_with(x, self.kernel.value, bias)
        y = self.convolution_op(x, self.kernel.value)
        return y if bias is None else y + bias

    def _convolve_with(self, x: Tensor, kernel: Tensor, bias: Tensor | None) -> Any:
        return windows.convolve(x, kernel, bias, self.strides, self.padding, self.dilation_rate, self.groups)


class Conv1D(Conv):
    """Slides filters along (batch, steps, channels). With `padding="causal"`, no output sees a later step."""

    rank = 1
    _other_paddings = ("causal",)


class Conv2D(Conv):
    """Slides filters over images (batch, height, width, channels)."""

    rank = 2


class Conv3D(Conv):
    """Slides filters through volumes (batch, depth, height, width, channels)."""

    rank = 3

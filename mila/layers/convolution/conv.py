"""Ordinary, grouped, dilated and causal convolutions."""

from typing import Any

from mila import checks
from mila.activations import ActivationLike
from mila.constraints import ConstraintLike
from mila.graph import Tensor, TensorLike, value_of
from mila.initializers import InitializerLike
from mila.layers import hooks
from mila.layers.bindings import bound
from mila.layers.convolution.base import BaseConv
from mila.layers.lora.adaptable import Adaptable, Matrix
from mila.ops.channels import from_last, to_last
from mila.ops.operands import promoted
from mila.ops.structured import windows
from mila.ops.structured.geometry import IntOrInts
from mila.regularizers import RegularizerLike

__all__ = ["Conv1D", "Conv2D", "Conv3D", "Convolution1D", "Convolution2D", "Convolution3D"]


class Conv(BaseConv, Adaptable):
    kernel = Matrix()
    _convolution = bound(windows.convolution, "kernel", "bias")

    def __init__(
        self,
        filters: int,
        kernel_size: IntOrInts,
        strides: IntOrInts = 1,
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: IntOrInts = 1,
        groups: int = 1,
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
        self.groups = checks.integer(self, "groups", groups)
        self._check_groups(self.filters, "filters")
        self._configure("kernel", kernel_initializer, kernel_regularizer, kernel_constraint)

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

    def convolution_op(self, inputs: TensorLike, kernel: TensorLike) -> Tensor:
        """The convolution without bias and activation, in the layer's `data_format`.

        A subclass may override it, say to standardize the kernel.
        """
        x, kernel = promoted(inputs, kernel, floating=True)
        x = to_last(x, self.data_format)
        y = self._convolution.apply(x, kernel, None, **self._window(x, kernel, self.groups))
        return from_last(y, self.data_format)

    def _call_last(self, x: Tensor) -> Tensor:
        kernel = value_of(self.kernel)
        if not hooks.is_replaced(self, "convolution_op"):
            return self._convolution.apply(x, kernel, value_of(self.bias), **self._window(x, kernel, self.groups))
        y = to_last(self.convolution_op(from_last(x, self.data_format), kernel), self.data_format)
        return y if self.bias is None else y + self.bias.value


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


Convolution1D = Conv1D
Convolution2D = Conv2D
Convolution3D = Conv3D

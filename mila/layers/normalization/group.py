"""Group normalization."""

from typing import Any

from mila import checks, dtypes, ops
from mila.graph import Tensor
from mila.graph.padding import is_followed
from mila.layers.layer import ConstraintLike, InitializerLike, InputSpec, Layer, RegularizerLike, Shape
from mila.layers.normalization.weights import along_axes
from mila.ops import masking
from mila.ops.fused.normalization import standardize
from mila.ops.operands import one_axis, widened

__all__ = ["GroupNormalization"]

_GROUP = 1, 3
"""The axes of one group in (batch, positions, groups, channels of a group)."""


class GroupNormalization(Layer):
    """Normalizes each group of channels of each sample, over its unmasked steps. `groups=-1` means one a channel."""

    supports_masking = True

    def __init__(
        self,
        groups: int = 32,
        axis: int = -1,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        beta_initializer: InitializerLike = "zeros",
        gamma_initializer: InitializerLike = "ones",
        beta_regularizer: RegularizerLike = None,
        gamma_regularizer: RegularizerLike = None,
        beta_constraint: ConstraintLike = None,
        gamma_constraint: ConstraintLike = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.groups = groups if groups == -1 else checks.integer(self, "groups", groups)
        self.axis, self.center, self.scale = axis, center, scale
        self.epsilon = checks.number(self, "epsilon", epsilon, "(0, inf)")
        self._configure("beta", beta_initializer, beta_regularizer, beta_constraint)
        self._configure("gamma", gamma_initializer, gamma_regularizer, gamma_constraint)
        self.autocast = False

    def build(self, input_shape: Shape) -> None:
        channels = input_shape[one_axis(self.axis, len(input_shape))]
        if channels is None or channels % self.groups:
            raise ValueError(
                f"{self._owner} cannot split axis {self.axis} of shape {input_shape} "
                f"into groups={self.groups}. Choose a divisor of the number of channels."
            )
        self.groups = channels if self.groups == -1 else self.groups
        self.input_spec = InputSpec(ndim=len(input_shape), axes={self.axis: channels})
        self.gamma = self._add_configured("gamma", (channels,), autocast=False) if self.scale else None
        self.beta = self._add_configured("beta", (channels,), autocast=False) if self.center else None

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        mask = inputs._keras_mask if mask is None else mask
        x = ops.moveaxis(ops.cast(inputs, dtypes.promote(inputs.dtype, self.compute_dtype)), self.axis, -1)
        grouped = ops.reshape(x, (len(x), -1, self.groups, x.shape[-1] // self.groups))
        gamma, beta = (along_axes(weight, grouped, (2, 3)) for weight in (self.gamma, self.beta))
        if mask is None or not is_followed():
            y = standardize(grouped, gamma, beta, _GROUP, self.epsilon)
        else:
            kept = ops.moveaxis(ops.broadcast_to(masking.spread(mask, inputs), inputs.shape), self.axis, -1)
            y = self._standardize_kept(widened(grouped), ops.reshape(kept, grouped.shape))
            y = y if gamma is None else y * gamma
            y = y if beta is None else y + beta
        return ops.moveaxis(ops.cast(ops.reshape(y, x.shape), self.compute_dtype), -1, self.axis)

    def _standardize_kept(self, x: Tensor, kept: Tensor) -> Tensor:
        def average(values: Tensor) -> Tensor:
            total, count = (ops.sum(ops.where(kept, v, 0), axis=_GROUP, keepdims=True) for v in (values, 1))
            return total / ops.maximum(count, 1)

        centered = masking.blanked(x - average(x), kept)
        return centered * ops.rsqrt(average(ops.square(centered)) + self.epsilon)

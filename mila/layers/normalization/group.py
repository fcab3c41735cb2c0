from typing import Any

from mila import checks, dtypes, ops
from mila.graph import Tensor
from mila.graph.padding import is_followed
from mila.layers.layer import ConstraintLike, InitializerLike, InputSpec, Layer, RegularizerLike, Shape
from mila.ops import masking

__all__ = ["GroupNormalization"]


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
        channels = input_shape[self.axis]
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
        x = ops.cast(inputs, dtypes.promote(inputs.dtype, "float32"))
        kept = None if mask is None or not is_followed() else ops.broadcast_to(masking.spread(mask, x), x.shape)
        x = ops.moveaxis(x, self.axis, -1)
        grouped = ops.reshape(x, (len(x), -1, self.groups, x.shape[-1] // self.groups))
        kept = None if kept is None else ops.reshape(ops.moveaxis(kept, self.axis, -1), grouped.shape)

        def average(values: Tensor) -> Tensor:
            if kept is None:
                return ops.mean(values, axis=(1, 3), keepdims=True)
            total, count = (ops.sum(ops.where(kept, v, 0), axis=(1, 3), keepdims=True) for v in (values, 1))
            return total / ops.maximum(count, 1)

        centered = masking.blanked(grouped - average(grouped), kept)
        y = ops.reshape(centered * ops.rsqrt(average(ops.square(centered)) + self.epsilon), x.shape)
        y = y if self.gamma is None else y * self.gamma
        y = y if self.beta is None else y + self.beta
        return ops.moveaxis(ops.cast(y, self.compute_dtype), -1, self.axis)

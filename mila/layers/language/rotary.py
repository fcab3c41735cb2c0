"""Rotary positions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mila import checks, dtypes, ops
from mila.graph import Tensor
from mila.layers.layer import InputSpec, Layer, Shape

__all__ = ["RotaryEmbedding"]


class RotaryEmbedding(Layer):
    """Turns features i and i + D/2 of (B, T, ..., D) by the angle `position / max_wavelength ** (2i / D)`.

    `scaling_factor` divides the angles: one number, or one for each pair. `positions` is (T,) or (B, T).
    """

    supports_masking = True

    def __init__(
        self, max_wavelength: float = 10000, scaling_factor: float | Sequence[float] = 1.0, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.max_wavelength = checks.number(self, "max_wavelength", max_wavelength, "(0, inf)")
        factors = [checks.number(self, "scaling_factor", x, "(0, inf)") for x in np.ravel(scaling_factor).tolist()]
        self.scaling_factor = factors if np.ndim(scaling_factor) else factors[0]
        self.input_spec = InputSpec(min_ndim=3)

    def build(self, input_shape: Shape) -> None:
        depth = input_shape[-1]
        if not depth or depth % 2 or np.size(self.scaling_factor) not in (1, depth // 2):
            raise ValueError(
                f"{self._owner} needs an even number of features, and one `scaling_factor` or one for each pair of "
                f"them, but got shape {input_shape} and {np.size(self.scaling_factor)} factors."
            )
        self.input_spec = InputSpec(min_ndim=3, axes={-1: depth})

    def call(self, inputs: Tensor, positions: Tensor | None = None) -> Tensor:
        wide, depth = dtypes.promote(inputs.dtype, "float32"), inputs.shape[-1]
        frequencies = self.max_wavelength ** -(np.arange(0, depth, 2) / depth) / self.scaling_factor
        positions = ops.cast(ops.arange(inputs.shape[1]) if positions is None else positions, wide)
        angles = positions[..., *[None] * (inputs.ndim - 1)] * ops.convert_to_tensor(frequencies, wide)
        signed_sines = ops.sin(angles) * ops.convert_to_tensor([[-1], [1]], wide)
        halves = ops.reshape(inputs, (*inputs.shape[:-1], 2, depth // 2))
        turned = ops.cast(halves, wide) * ops.cos(angles) + ops.cast(ops.flip(halves, -2), wide) * signed_sines
        return ops.reshape(ops.cast(turned, self.compute_dtype), inputs.shape)

"""What both spectrogram layers share: they compute in at least float32, whatever their policy."""

from typing import Any

from mila import dtypes, ops
from mila.graph import Tensor, rounding
from mila.layers.layer import Layer


class Spectrogram(Layer):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.autocast = self.compute_dtype == "float64"

    @property
    def _wide(self) -> str:
        return dtypes.promote(self.compute_dtype, "float32")

    def _waveform(self, inputs: Tensor) -> Tensor:
        """As it was before any layer or model on its way cast it to 16 bits."""
        return ops.cast(rounding.exact(inputs), self._wide)

    def _output(self, y: Tensor, is_power: bool) -> Tensor:
        """Powers span more than float16 holds, so they stay wide in its place."""
        return y if is_power and self.compute_dtype == "float16" else ops.cast(y, self.compute_dtype)

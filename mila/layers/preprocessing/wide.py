"""The base of the layers whose inputs 16 bits would spoil, such as raw features and waveforms."""

from typing import Any

from mila import dtypes
from mila.layers.layer import Layer


class WideLayer(Layer):
    """It computes in at least float32, whatever its policy, so its inputs are cast only to float64."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.autocast = self.compute_dtype == "float64"

    @property
    def _wide(self) -> str:
        return dtypes.promote(self.compute_dtype, "float32")

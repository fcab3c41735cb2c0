"""What both spectrogram layers share: the dtypes of what comes in and of what goes out."""

from mila import ops
from mila.graph import Tensor, rounding
from mila.layers.preprocessing.wide import WideLayer


class Spectrogram(WideLayer):
    def _waveform(self, inputs: Tensor) -> Tensor:
        """As it was before any layer or model on its way cast it to 16 bits."""
        return ops.cast(rounding.exact(inputs), self._wide)

    def _output(self, y: Tensor, is_power: bool) -> Tensor:
        """Powers span more than float16 holds, so they stay wide in its place."""
        return y if is_power and self.compute_dtype == "float16" else ops.cast(y, self.compute_dtype)

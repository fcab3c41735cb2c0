"""A short-time Fourier transform whose kernels can be trained."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mila import checks, config, initializers, ops
from mila.graph import Tensor, Variable
from mila.layers.audio.spectrogram import Spectrogram
from mila.layers.layer import InputSpec, Shape
from mila.ops.channels import data_format_of
from mila.ops.signal import windows
from mila.ops.structured import geometry

__all__ = ["STFTSpectrogram"]

_MODES = ("log", "magnitude", "psd", "real", "imag", "angle", "stft")


def _leading_bits(x: Tensor) -> Tensor:
    """Veltkamp's split drops the last 13 bits, which are those that TF32 lacks."""
    spread = x * (2**13 + 1)
    return ops.stop_gradient(spread - (spread - x))


def _unrounded_product(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b`. TF32 would bury quiet bins under the rounding of loud ones, so it only gets to round remainders."""
    high_a, high_b = _leading_bits(a), _leading_bits(b)
    return high_a @ high_b + ((a - high_a) @ high_b + a @ (b - high_b))


class STFTSpectrogram(Spectrogram):
    """A spectrogram of each channel: (batch, samples, channels) -> (batch, frames, channels × bins).

    Its kernels start as the Fourier basis under `window`, and are trained unless it is frozen. `mode` is `"log"`,
    `"magnitude"`, `"psd"`, `"real"`, `"imag"`, `"angle"`, or `"stft"` for the real parts and then the imaginary ones.
    `expand_dims` gives an image, (batch, frames, bins, channels).
    """

    def __init__(
        self,
        mode: str = "log",
        frame_length: int = 256,
        frame_step: int | None = None,
        fft_length: int | None = None,
        window: str | ArrayLike | None = "hann",
        periodic: bool = False,
        scaling: str | None = "density",
        padding: str = "valid",
        expand_dims: bool = False,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.mode = checks.one_of(self, "mode", mode, _MODES)
        self.frame_length = length = checks.integer(self, "frame_length", frame_length)
        self.frame_step = None if frame_step is None else checks.integer(self, "frame_step", frame_step, most=length)
        self.fft_length = None if fft_length is None else checks.integer(self, "fft_length", fft_length, least=length)
        self.window, self.periodic = windows.setting(self, window, windows.NAMED), periodic
        self.scaling = checks.one_of(self, "scaling", scaling, initializers.STFT.SCALINGS)
        self.padding = geometry.padding_mode(self, padding)
        self.expand_dims = expand_dims
        self.data_format = data_format_of(self, data_format)
        self.input_spec = InputSpec(ndim=3)

    def build(self, input_shape: Shape) -> None:
        if self.mode != "imag":
            self.real_kernel = self._add_kernel("real")
        if self.mode != "real":
            self.imag_kernel = self._add_kernel("imag")

    def _add_kernel(self, side: str) -> Variable:
        next_power_of_two = 1 << (self.frame_length - 1).bit_length()
        fft_length = self.fft_length or next_power_of_two
        basis = initializers.STFT(side, self.window, self.scaling, self.periodic)
        shape = self.frame_length, 1, fft_length // 2 + 1
        return self.add_weight(shape, basis, self._wide, autocast=False, name=f"{side}_kernel")

    def call(self, inputs: Tensor) -> Tensor:
        x, is_last = self._waveform(inputs), self.data_format == "channels_last"
        y = self._spectra(self._frames(ops.swapaxes(x, 1, 2) if is_last else x))
        batch, channels, frames, bins = y.shape
        if self.expand_dims:
            y = ops.moveaxis(y, 1, -1) if is_last else y
        elif is_last:
            y = ops.reshape(ops.swapaxes(y, 1, 2), (batch, frames, channels * bins))
        else:
            y = ops.reshape(ops.swapaxes(y, 2, 3), (batch, channels * bins, frames))
        return self._output(y, is_power=self.mode == "psd")

    def _frames(self, x: Tensor) -> Tensor:
        """(batch, channels, samples) -> (batch, channels, frames, frame_length)"""
        step = self.frame_step or max(self.frame_length // 2, 1)
        if self.padding == "same":
            margins = geometry.explicit_padding("same", x.shape[-1:], (self.frame_length,), (step,), (1,))
            x = ops.pad(x, [(0, 0), (0, 0), *margins])
        return ops.extract_sequences(x, self.frame_length, step)

    def _spectra(self, frames: Tensor) -> Tensor:
        sides = [self.mode] if self.mode in ("real", "imag") else ["real", "imag"]
        kernels = ops.concatenate([getattr(self, f"{side}_kernel")[:, 0] for side in sides], -1)
        parts = _unrounded_product(frames, kernels)
        if self.mode in ("real", "imag", "stft"):
            return parts
        real, imag = ops.split(parts, 2, -1)
        power = real * real + imag * imag
        if self.mode == "angle":  # Silence has the angle 0, and a gradient that divides by no zero.
            return ops.arctan2(imag, ops.where(power < float(np.finfo("float32").tiny), 1, real))
        if self.mode == "psd":  # The bins between the ends also stand for their negative frequencies.
            return power + ops.pad(power[..., 1:-1], [(0, 0), (0, 0), (0, 0), (1, 1)])
        magnitude = ops.sqrt(ops.maximum(power, config.epsilon()))
        return magnitude if self.mode == "magnitude" else ops.log(magnitude)

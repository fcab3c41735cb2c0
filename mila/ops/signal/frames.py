"""Overlapping frames of a signal, and the short-time Fourier transform."""

from collections.abc import Sequence

from mila import checks
from mila.backend.core import ceil_div
from mila.graph import Tensor, TensorLike, primitives, public
from mila.graph.sizes import larger
from mila.ops.arithmetic import minimum
from mila.ops.creation import arange, ones
from mila.ops.joining import concatenate, pad
from mila.ops.logic import where
from mila.ops.operands import integers, tensor
from mila.ops.shapes import broadcast_to, flip, reshape
from mila.ops.signal import windows
from mila.ops.signal.fourier import fitted
from mila.ops.signal.transforms import Pair, complex_input, irfft, real_input, rfft
from mila.registry import allowance

__all__ = ["extract_sequences", "istft", "stft"]

WINDOWS = ("hann", "hamming")
_UNHEARD = 1e-10
"""A sample whose squared windows sum to no more than this cannot be recovered."""


def _blocks_of_frames(frames: int, length: int, stride: int) -> Tensor:
    """A signal is cut into blocks of `stride` samples. These are the numbers of those that each frame touches."""
    return reshape(arange(frames), (frames, 1)) + arange(ceil_div(length, stride))


@public
def extract_sequences(x: TensorLike, sequence_length: int, sequence_stride: int) -> Tensor:
    """Every whole frame along the last axis: (..., samples) -> (..., frames, sequence_length)."""
    x = tensor(x)
    length = checks.integer("extract_sequences", "sequence_length", sequence_length)
    stride = checks.integer("extract_sequences", "sequence_stride", sequence_stride)
    if not x.ndim or x.shape[-1] < length:
        raise ValueError(f"A frame of {length} samples does not fit in the last axis of shape {x.shape}. Pad it.")
    *batch, samples = x.shape
    frames, width = (samples - length) // stride + 1, ceil_div(length, stride)
    count = frames + width - 1
    blocks = reshape(fitted(x, count * stride), (*batch, count, stride))
    picked = primitives.pick(blocks, _blocks_of_frames(frames, length, stride), len(batch))
    return reshape(picked, (*batch, frames, width * stride))[..., :length]


def _overlapped(x: Tensor, stride: int) -> Tensor:
    """The adjoint of `extract_sequences`: the sum of the frames, each in its place."""
    *batch, frames, length = x.shape
    width, places = ceil_div(length, stride), _blocks_of_frames(frames, length, stride)
    count = frames + width - 1
    blocks = reshape(fitted(x, width * stride), (*batch, frames, width, stride))
    sums = primitives.scatter_add(blocks, places, axis=len(batch), length=count, dtype=x.dtype)
    return reshape(sums, (*batch, count * stride))[..., : (frames - 1) * stride + length]


def _reflected(x: Tensor, margin: int) -> Tensor:
    """`pad` with mode="reflect", in a form that holds for any number of samples, and so can be exported."""
    last = x.shape[-1] - 1
    period = larger(2 * last, 1)
    phases = arange(1, margin + 1) % period
    inwards = minimum(phases, period - phases)
    before, after = (primitives.pick(x, places, x.ndim - 1) for places in (flip(inwards), last - inwards))
    return concatenate([before, x, after], -1)


def _window(name: str, window: str | TensorLike | None, length: int, fft_length: int, dtype: str) -> Tensor:
    """In the middle of `fft_length` samples. As in Keras, no window keeps all of those."""
    length = checks.integer(name, "sequence_length", length)
    spare = checks.integer(name, "fft_length", fft_length, least=length) - length
    allowance.spend(fft_length // 64, f"`{name}`")
    if window is None:
        return ones(fft_length, dtype)
    if isinstance(window, str):
        window = windows.named(checks.one_of(name, "window", window, WINDOWS), length, periodic=True)
    values = tensor(window, dtype)
    if values.shape != (length,):
        raise ValueError(f"`{name}` needs a `window` of sequence_length={length} values, but got shape {values.shape}.")
    return pad(values, [(spare // 2, spare - spare // 2)]) if spare else values


@public
def stft(
    x: TensorLike,
    sequence_length: int,
    sequence_stride: int,
    fft_length: int,
    window: str | TensorLike | None = "hann",
    center: bool = True,
) -> Pair:
    """The `rfft` of windowed frames: (..., samples) -> a pair of (..., frames, fft_length // 2 + 1).

    `window` is `"hann"`, `"hamming"`, `sequence_length` values or None. `center` reflects the signal at its ends, so
    that frame t has sample `t * sequence_stride` in its middle.
    """
    x, stride = real_input("stft", x), checks.integer("stft", "sequence_stride", sequence_stride)
    taper = _window("stft", window, sequence_length, fft_length, x.dtype)
    padded = _reflected(x, fft_length // 2) if center else x
    return rfft(extract_sequences(padded, fft_length, stride) * taper)


@public
def istft(
    x: Sequence[TensorLike],
    sequence_length: int,
    sequence_stride: int,
    fft_length: int,
    length: int | None = None,
    window: str | TensorLike | None = "hann",
    center: bool = True,
) -> Tensor:
    """The signal whose `stft` is nearest to `(real, imaginary)`, cut or zero-padded to `length`.

    Without a window, the result is `fft_length / sequence_stride` times that, as in Keras.
    """
    bins, stride = complex_input("istft", x, axes=2), checks.integer("istft", "sequence_stride", sequence_stride)
    taper = _window("istft", window, sequence_length, fft_length, bins.real.dtype)
    frames = irfft(bins, fft_length) * taper
    weights = _overlapped(broadcast_to(taper * taper, frames.shape[-2:]), stride)
    signal = _overlapped(frames, stride) / where(weights > _UNHEARD, weights, 1)
    if window is None:
        signal *= fft_length / stride
    margin = fft_length // 2 if center else 0
    if length is None:
        return signal[..., margin : signal.shape[-1] - margin]
    checks.integer("istft", "length", length, least=0)
    return fitted(signal[..., margin:], *integers(length))

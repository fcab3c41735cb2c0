"""Keras's Fourier transforms. They compute in at least float32, and give that too: 16 bits would overflow."""

from collections.abc import Sequence
from operator import truediv
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mila import checks
from mila.graph import Tensor, TensorLike, public
from mila.ops.creation import zeros_like
from mila.ops.joining import concatenate, stack
from mila.ops.operands import floats, promoted, tensor, widened
from mila.ops.shapes import flip, reshape, swapaxes
from mila.ops.signal.fourier import Complex, backward, fitted, forward, roots
from mila.registry import allowance

__all__ = ["fft", "fft2", "ifft2", "irfft", "rfft"]

Pair: TypeAlias = tuple[Tensor, Tensor]


def _with_axes(name: str, x: Tensor, axes: int) -> Tensor:
    if x.ndim < axes or not all(x.shape[-axes:]):
        raise ValueError(f"`{name}` needs {axes} or more axes, with values along the last, but got shape {x.shape}.")
    return widened(x)


def real_input(name: str, x: TensorLike) -> Tensor:
    return _with_axes(name, floats(x), 1)


def complex_input(name: str, x: Sequence[TensorLike], axes: int = 1) -> Complex:
    if not isinstance(x, tuple | list) or len(x) != 2:
        raise ValueError(f"`{name}` takes a tuple of two tensors, real and imaginary, but got {x!r:.80}.")
    real, imag = promoted(*x, floating=True)
    if real.shape != imag.shape:
        raise ValueError(f"`{name}` needs two parts of the same shape, but got {real.shape} and {imag.shape}.")
    return Complex(_with_axes(name, real, axes), _with_axes(name, imag, axes))


def _plane(x: Complex) -> Complex:
    return forward(forward(x).each(swapaxes, -1, -2)).each(swapaxes, -1, -2)


@public
def fft(x: Sequence[TensorLike]) -> Pair:
    """The Fourier transform of `(real, imaginary)` along the last axis, as such a pair."""
    real, imag = forward(complex_input("fft", x))
    return real, imag


@public
def fft2(x: Sequence[TensorLike]) -> Pair:
    """The Fourier transform of `(real, imaginary)` along the last two axes."""
    real, imag = _plane(complex_input("fft2", x, axes=2))
    return real, imag


@public
def ifft2(x: Sequence[TensorLike]) -> Pair:
    """The inverse of `fft2`."""
    real, imag = _plane(complex_input("ifft2", x, axes=2).swapped).swapped
    area = real.shape[-2] * real.shape[-1]
    return real / area, imag / area


def _length(name: str, fft_length: int | None, default: int) -> int:
    n = checks.integer(name, "fft_length", default if fft_length is None else fft_length)
    allowance.spend(n // 64, f"`{name}`")
    return n


def _untangling(n: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """With `z` the transform of `even + i · odd` samples, bin k is `own[k] · z[k] + other[k] · conj(z[−k])`."""
    turned = 1j * roots(np.arange(n // 2 + 1), n)
    return (1 - turned) / 2, (1 + turned) / 2


def _with_mirror_image(x: Complex, own: NDArray[Any], other: NDArray[Any]) -> Complex:
    straight, mirrored = x.times(own), Complex(x.real, -x.imag).each(flip, -1).times(other)
    return Complex(straight.real + mirrored.real, straight.imag + mirrored.imag)


@public
def rfft(x: TensorLike, fft_length: int | None = None) -> Pair:
    """Bins 0 to `fft_length // 2` of the transform of a real signal, which is first cut or zero-padded to that."""
    x = real_input("rfft", x)
    n = _length("rfft", fft_length, x.shape[-1])
    x = fitted(x, n)
    if n % 2:
        real, imag = forward(Complex(x, zeros_like(x))).each(fitted, n // 2 + 1)
    else:
        pairs = reshape(x, (*x.shape[:-1], n // 2, 2))
        half = forward(Complex(pairs[..., 0], pairs[..., 1]))
        closed = half.each(lambda part: concatenate([part, part[..., :1]], -1))
        real, imag = _with_mirror_image(closed, *_untangling(n))
    return real, imag


@public
def irfft(x: Sequence[TensorLike], fft_length: int | None = None) -> Tensor:
    """The inverse of `rfft`. It gives `fft_length` samples, by default `2 * (bins - 1)`."""
    bins = complex_input("irfft", x)
    n = _length("irfft", fft_length, 2 * (bins.real.shape[-1] - 1))
    real, imag = bins.each(fitted, n // 2 + 1)
    has_twin = 2 * np.arange(n // 2 + 1) % n > 0  # The others are their own conjugates, and so are real.
    bins = Complex(real, imag * tensor(has_twin, imag.dtype))
    if n % 2:
        return backward(bins.times(np.where(has_twin, 2, 1) / n).each(fitted, n)).real
    own, other = _untangling(n)
    half = backward(_with_mirror_image(bins, own.conj(), other.conj()).each(fitted, n // 2)).each(truediv, n // 2)
    return reshape(stack(half, -1), (*real.shape[:-1], n))

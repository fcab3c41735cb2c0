"""The discrete Fourier transform of any length, in O(n log n).

Its products are elementwise and then summed, which a region does in one pass. `matmul` would round them to TF32.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from itertools import count
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from mila.backend.core import Spec
from mila.backend.core.contract import Contract, like
from mila.backend.policy import device
from mila.compiler.function import jit
from mila.graph import Op, Tensor, primitives
from mila.graph.eager import context_of
from mila.graph.op import Gradients
from mila.graph.sizes import smaller
from mila.ops.joining import pad
from mila.ops.operands import tensor
from mila.ops.shapes import reshape, swapaxes

_LARGEST_RADIX = 16
"""A stage is one pass over memory, with as many products for each element as its radix."""
_PRIMES = (13, 11, 7, 5, 3, 2)


class Complex(NamedTuple):
    real: Tensor
    imag: Tensor

    @classmethod
    def of(cls, values: NDArray[Any], dtype: str) -> Self:
        return cls(tensor(values.real, dtype), tensor(values.imag, dtype))

    def times(self, factors: NDArray[Any]) -> "Complex":
        (a, b), (c, d) = self, self.of(factors, self.real.dtype)
        return Complex(a * c - b * d, a * d + b * c)

    def each(self, function: Callable[..., Tensor], *args: Any) -> "Complex":
        return Complex(function(self.real, *args), function(self.imag, *args))

    @property
    def swapped(self) -> "Complex":
        """Exchanging the parts before and after a transform runs it backwards."""
        return Complex(self.imag, self.real)


def roots(powers: NDArray[Any], n: int) -> NDArray[np.complex128]:
    """exp(−2πi · powers / n), which is exact at the quarter turns."""
    quarters, rest = np.divmod(4 * powers, n)
    return np.asarray(np.array([1, -1j, -1, 1j])[quarters % 4] * np.exp(-0.5j * np.pi * rest / n))


def fitted(x: Tensor, length: int) -> Tensor:
    """With its last axis cut to this length, or filled with zeros."""
    if type(x.shape[-1]) is int and x.shape[-1] >= length:
        return x[..., :length]
    return pad(x[..., :length], [(0, 0)] * (x.ndim - 1) + [(0, length - smaller(x.shape[-1], length))])


def _radices(n: int) -> list[int] | None:
    """Few factors of about one size. None if `n` has a prime factor that is too large for a stage."""
    primes = []
    for prime in _PRIMES:
        while n % prime == 0:
            primes.append(prime)
            n //= prime
    if n > 1:
        return None
    plans = (_shared_out(primes, stages) for stages in count(1))
    return next(radices for radices in plans if max(radices) <= _LARGEST_RADIX)


def _shared_out(primes: list[int], stages: int) -> list[int]:
    radices = [1] * stages
    for prime in primes:
        radices[radices.index(min(radices))] *= prime
    return radices


def _in_stages(x: Complex, radices: list[int]) -> Complex:
    """Stockham's transform of (rows, n). A row is a matrix of the times that are left by the frequencies found."""
    rows, n = x.real.shape
    x, found = x.each(primitives.copy), 1  # Or the first stage would follow a view's strides for each of its terms.
    for radix in radices:
        digits, left = np.arange(radix), n // found // radix
        terms = x.each(reshape, (rows, 1, radix, n // radix)).times(roots(np.outer(digits, digits), radix)[..., None])
        x = terms.each(primitives.reduce_axes, "sum", (2,))
        if left > 1:
            twiddles = roots(np.outer(np.arange(left), digits), left * radix)
            x = x.each(reshape, (rows, radix, left, found)).each(swapaxes, 1, 2).times(twiddles[..., None])
        found *= radix
    return x.each(reshape, (rows, n))


@lru_cache(maxsize=8)
def _chirps(n: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """A chirp, and the spectrum of its conjugate at a length that has only small factors and leaves room for it."""
    unit = 1 << ((2 * n).bit_length() - 4)  # A power of two, times at most 16.
    length = math.ceil(2 * n / unit) * unit
    chirp = roots(np.arange(n) ** 2 % (2 * n), 2 * n)
    taps = np.concatenate([chirp, np.zeros(length - 2 * n + 1), chirp[:0:-1]]).conj()
    return chirp, np.fft.fft(taps) / length


def _by_convolution(x: Complex) -> Complex:
    """Bluestein's transform: since 2jk = j² + k² − (k − j)², it is a convolution between two chirps."""
    n = x.real.shape[-1]
    chirp, spectrum = _chirps(n)
    product = forward(x.times(chirp).each(fitted, len(spectrum))).times(spectrum)
    return backward(product).each(fitted, n).times(chirp)


@jit
def _transformed(real: Tensor, imag: Tensor) -> tuple[Tensor, ...]:
    """It is compiled for eager calls too, so that the terms of its sums are never stored."""
    *batch, n = real.shape
    x, radices = Complex(real, imag).each(reshape, (math.prod(batch), int(n))), _radices(int(n))
    return tuple((_in_stages(x, radices) if radices else _by_convolution(x)).each(reshape, real.shape))


def _shapes(real: Spec, imag: Spec) -> tuple[Spec, Spec]:
    return like(real), like(imag)


def _body(real: Tensor, imag: Tensor) -> Any:
    with device(context_of((real, imag)).name):
        return _transformed(real, imag)


_fourier = Op(Contract(_shapes), _body, name="fourier")


@_fourier.gradient
def _(dy: Any, y: Any, real: Tensor, imag: Tensor) -> Gradients:
    return backward(Complex(*dy))


def forward(x: Complex) -> Complex:
    """The transform along the last axis."""
    return Complex(*_fourier(*x))


def backward(x: Complex) -> Complex:
    """Its adjoint, which is n times its inverse."""
    return forward(x.swapped).swapped

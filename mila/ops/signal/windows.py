"""Windows, which taper a frame towards its ends. Their values are computed on the host, in float64."""

from collections.abc import Callable, Collection
from functools import partial
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mila import checks, config
from mila.graph import Tensor, public
from mila.ops.operands import tensor
from mila.registry import allowance

__all__ = ["bartlett", "blackman", "hamming", "hanning", "kaiser"]

Values: TypeAlias = NDArray[np.float64]
Curve: TypeAlias = Callable[[Values], Values]
"""From the samples' distances to the middle, which are 1 at both ends, to their weights."""


def _cosines(*weights: float) -> Curve:
    return lambda x: np.cos(np.pi * np.outer(x, range(len(weights)))) @ weights


def _inset(x: Values) -> Values:
    """The distances if the window's ends lie half a sample beyond its last ones."""
    return x * (1 - 1 / len(x))


def _parzen(x: Values) -> Values:
    return np.where(x <= 0.5, 1 - 6 * x**2 * (1 - x), 2 * (1 - x) ** 3)


def _taylor(x: Values, lobes: int = 4, decibels: float = 30) -> Values:
    """It moves the first nulls of a rectangle's spectrum, so that the lobes between them have one height."""
    orders = np.arange(1, lobes)
    nulls = (np.arccosh(10 ** (decibels / 20)) / np.pi) ** 2 + (np.arange(1, lobes + 1) - 0.5) ** 2
    moved = (1 - orders[:, None] ** 2 / (nulls[:-1] * lobes**2 / nulls[-1])).prod(1)
    unmoved = (1 - (orders[:, None] / orders) ** 2 + np.eye(lobes - 1)).prod(1)
    weights = np.array([1, *(-((-1) ** orders) * moved / unmoved)])
    return _cosines(*weights / weights.sum())(_inset(x))


def _kaiser(beta: float, x: Values) -> Values:
    return np.i0(beta * np.sqrt(1 - x**2)) / np.i0(beta)


_CURVES: dict[str, Curve] = {
    "barthann brthan bth": lambda x: 0.62 - 0.24 * x + 0.38 * np.cos(np.pi * x),
    "bartlett bart brt": lambda x: 1 - x,
    "blackman black blk": _cosines(0.42, 0.5, 0.08),
    "blackmanharris blackharr bkh": _cosines(0.35875, 0.48829, 0.14128, 0.01168),
    "bohman bman bmn": lambda x: (1 - x) * np.cos(np.pi * x) + np.sin(np.pi * x) / np.pi,
    "boxcar box ones rect rectangular": np.ones_like,
    "cosine halfcosine": lambda x: np.cos(np.pi / 2 * _inset(x)),
    "exponential poisson": lambda x: np.exp(-x * (len(x) - 1) / 2),
    "flattop flat flt": _cosines(0.21557895, 0.41663158, 0.277263158, 0.083578947, 0.006947368),
    "hamming hamm ham": _cosines(0.54, 0.46),
    "hann han": _cosines(0.5, 0.5),
    "lanczos sinc": np.sinc,
    "nuttall nutl nut": _cosines(0.3635819, 0.4891775, 0.1365995, 0.0106411),
    "parzen parz par": lambda x: _parzen(_inset(x)),
    "taylor taylorwin": _taylor,
    "triang triangle tri": lambda x: 1 - x * (len(x) - 1) / (len(x) + len(x) % 2),
    "tukey tuk": lambda x: np.sin(np.pi * np.minimum(1 - x, 0.5)) ** 2,
}
NAMED = {name: curve for names, curve in _CURVES.items() for name in names.split()}
"""SciPy's windows that need no parameter, under each of their names."""


def _sampled(curve: Curve, length: int) -> Values:
    allowance.spend(length // 64, "a window")
    return curve(np.abs(np.linspace(-1, 1, length))) if length > 1 else np.ones(length)


def named(name: str, length: int, periodic: bool) -> Values:
    """A periodic window is a symmetric one less its last sample, so that overlapping copies sum evenly."""
    symmetric_length = length + 1 if periodic and length > 1 else length
    return _sampled(NAMED[name], symmetric_length)[:length]


def setting(owner: object, window: str | ArrayLike | None, names: Collection[str]) -> str | list[float] | None:
    """A constructor's `window`, in a form that a config holds and Keras reads."""
    if window is None:
        return None
    if isinstance(window, str):
        return checks.one_of(owner, "window", window, names)
    values = np.asarray(window)
    if values.ndim != 1 or values.dtype.kind in "OSU":
        raise checks.refusal(owner, "window", "a name or a vector", window)
    return list(map(float, values))


def _symmetric(name: str, curve: Curve, length: int) -> Tensor:
    is_whole = np.ndim(length) == 0 and float(length).is_integer()  # As in NumPy, 5.0 will do for 5.
    count = checks.integer(name, "x", int(length) if is_whole else length, least=0)
    return tensor(_sampled(curve, count), config.floatx())


@public
def bartlett(x: int) -> Tensor:
    """A triangular window of `x` samples, which is zero at its ends."""
    return _symmetric("bartlett", NAMED["bartlett"], x)


@public
def blackman(x: int) -> Tensor:
    """A symmetric Blackman window of `x` samples."""
    return _symmetric("blackman", NAMED["blackman"], x)


@public
def hamming(x: int) -> Tensor:
    """A symmetric Hamming window of `x` samples."""
    return _symmetric("hamming", NAMED["hamming"], x)


@public
def hanning(x: int) -> Tensor:
    """A symmetric Hann window of `x` samples."""
    return _symmetric("hanning", NAMED["hann"], x)


@public
def kaiser(x: int, beta: float) -> Tensor:
    """A symmetric Kaiser window of `x` samples. It is a rectangle at `beta=0`, and narrows as that grows."""
    return _symmetric("kaiser", partial(_kaiser, checks.number("kaiser", "beta", beta, "[-700, 700]")), x)

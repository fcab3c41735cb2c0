"""Random tensors. Each element is a hash of a key and of its position, so all devices draw alike."""

import math
from collections.abc import Sequence
from numbers import Integral

import numpy as np

from mila import checks, dtypes, ops
from mila.dtypes import DTypeLike
from mila.graph import Tensor, TensorLike, elementwise
from mila.graph.faults import require, require_within
from mila.ops.operands import ShapeLike, along, dtype_or_floatx, floats, lengths, tensor, widened
from mila.random.seeds import Seed, next_key
from mila.registry.recording import recordable

_LEVELS = 1 << 24
"""How many values one uniform draw can take."""
_GAMMA_TRIES = 6
"""Each is accepted with a probability above 0.95, so all fail less often than once in `_LEVELS`."""
_FEW_SUCCESSES, _MOST_OF_FEW = 10, 48
"""Below the first as its mean, a binomial draw exceeds the second less often than once in `_LEVELS**2`."""
_BINOMIAL_TRIES = 14
"""Each is accepted with a probability above 0.7."""


def _unit(shape: ShapeLike, key: Tensor) -> Tensor:
    return elementwise.uniform(key, elementwise.index(shape=lengths(shape)))


def _two_units(shape: ShapeLike, seed: Seed) -> tuple[Tensor, Tensor]:
    key = next_key(seed)
    return _unit(shape, key), _unit(shape, elementwise.scramble(key))


def _bits(shape: ShapeLike, seed: Seed) -> Tensor:
    """Integers of 48 random bits."""
    high, low = (tensor(unit * _LEVELS, "int64") for unit in _two_units(shape, seed))
    return high * _LEVELS + low


def _gaussian(radial: Tensor, angular: Tensor) -> Tensor:
    """A normal number from two uniform ones, of which the first is not 0."""
    return ops.sqrt(-2 * ops.log(radial)) * ops.cos(2 * math.pi * angular)


def _float_dtype(name: str, dtype: DTypeLike) -> str:
    return checks.one_of(f"random.{name}", "dtype", dtype_or_floatx(dtype), dtypes.FLOATS)


def _scaled(x: Tensor, scale: TensorLike, offset: TensorLike, dtype: str) -> Tensor:
    wide = dtypes.accumulator(dtype)
    return tensor(tensor(x, wide) * tensor(scale, wide) + tensor(offset, wide), dtype)


@recordable
def uniform(
    shape: ShapeLike, minval: TensorLike = 0.0, maxval: TensorLike = 1.0, dtype: DTypeLike = None, seed: Seed = None
) -> Tensor:
    """Floats from `minval` up to, and without, `maxval`."""
    dtype = _float_dtype("uniform", dtype)
    low, high = tensor(minval, dtype), tensor(maxval, dtype)
    values = _scaled(_unit(shape, next_key(seed)), widened(high) - low, low, dtype)
    return ops.where(values == high, low, values)


@recordable
def normal(
    shape: ShapeLike, mean: TensorLike = 0.0, stddev: TensorLike = 1.0, dtype: DTypeLike = None, seed: Seed = None
) -> Tensor:
    """Normally distributed floats."""
    dtype = _float_dtype("normal", dtype)
    radial, angular = _two_units(shape, seed)
    return _scaled(_gaussian(1 - radial, angular), stddev, mean, dtype)


@recordable
def truncated_normal(
    shape: ShapeLike, mean: TensorLike = 0.0, stddev: TensorLike = 1.0, dtype: DTypeLike = None, seed: Seed = None
) -> Tensor:
    """Normally distributed floats within two standard deviations of the mean."""
    dtype = _float_dtype("truncated_normal", dtype)
    target = (2 * _unit(shape, next_key(seed)) - 1) * math.erf(math.sqrt(2))
    inverse_slope = math.sqrt(math.pi) / 2
    root = target * inverse_slope
    for _ in range(5):  # Newton's method for erf(root) = target, which reaches float32's precision
        root -= (ops.erf(root) - target) * inverse_slope * ops.exp(root * root)
    return _scaled(ops.clip(root * math.sqrt(2), -2, 2), stddev, mean, dtype)


def _log_gamma_draws(alpha: Tensor, key: Tensor) -> Tensor:
    """The logarithms of gamma draws, which for a small `alpha` lie far below what a float holds.

    Marsaglia and Tsang's method draws for `alpha + 1`, and a uniform number to the power `1 / alpha` scales that down.
    """

    def unit() -> Tensor:
        nonlocal key
        key = elementwise.scramble(key)
        return 1 - _unit(alpha.shape, key)

    mode = alpha + 2 / 3
    spread, log_ratio = ops.rsqrt(9 * mode), ops.zeros_like(alpha)
    for _ in range(_GAMMA_TRIES):
        x = _gaussian(unit(), unit())
        step = ops.maximum(x * spread, 1 / _LEVELS - 1)
        log_cube = 3 * ops.log1p(step)
        is_accepted = ops.log(unit()) < x * x / 2 + mode * (log_cube - step * (3 + step * (3 + step)))
        log_ratio = ops.where(is_accepted, log_cube, log_ratio)
    return ops.log(mode) + log_ratio + ops.log(unit()) / alpha


def _concentration(owner: str, name: str, value: TensorLike, shape: ShapeLike, dtype: str) -> Tensor:
    values = tensor(value, dtypes.accumulator(dtype))
    if isinstance(value, int | float):
        checks.number(owner, name, value, "(0, inf)")
    else:
        require(values > 0, f"{owner} needs `{name}` to be positive, but got <value>.", values)
    return ops.broadcast_to(values, lengths(shape))


@recordable
def gamma(shape: ShapeLike, alpha: TensorLike, dtype: DTypeLike = None, seed: Seed = None) -> Tensor:
    """Floats from the gamma distribution of scale 1. `alpha` broadcasts to `shape`."""
    dtype = _float_dtype("gamma", dtype)
    alphas = _concentration("random.gamma", "alpha", alpha, shape, dtype)
    return tensor(ops.exp(_log_gamma_draws(alphas, next_key(seed))), dtype)


@recordable
def beta(shape: ShapeLike, alpha: TensorLike, beta: TensorLike, dtype: DTypeLike = None, seed: Seed = None) -> Tensor:
    """Floats from the beta distribution. `alpha` and `beta` broadcast to `shape`."""
    dtype = _float_dtype("beta", dtype)
    alphas = _concentration("random.beta", "alpha", alpha, shape, dtype)
    betas = _concentration("random.beta", "beta", beta, shape, dtype)
    first, second = ops.unstack(_log_gamma_draws(ops.stack([alphas, betas]), next_key(seed)))
    return tensor(ops.sigmoid(first - second), dtype)


def _few_successes(counts: Tensor, p: Tensor, key: Tensor) -> Tensor:
    """Walks up the distribution until it has passed a uniform number."""

    def turn(k: int, state: tuple[Tensor, Tensor, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        left, mass, successes = state
        return left - mass, mass * (counts - k) / (k + 1) * (p / (1 - p)), successes + (left >= mass)

    coarse, fine = (tensor(_unit(p.shape, each), "float64") for each in (key, elementwise.scramble(key)))
    first = coarse + fine / _LEVELS, ops.exp(counts * ops.log1p(-p)), ops.zeros_like(p)
    return ops.minimum(ops.fori_loop(0, _MOST_OF_FEW, turn, first)[2], counts)


def _many_successes(counts: Tensor, p: Tensor, key: Tensor) -> Tensor:
    """Hörmann's transformed rejection, for a mean of at least `_FEW_SUCCESSES`."""
    spread, mode = ops.sqrt(counts * p * (1 - p)), ops.floor((counts + 1) * p)
    b = 1.15 + 2.53 * spread
    a = 0.0248 * b + 0.01 * p - 0.0873

    def log_mass(k: Tensor) -> Tensor:
        return (k - mode) * ops.log(p / (1 - p)) - ops.lgamma(k + 1) - ops.lgamma(counts - k + 1)

    peak = log_mass(mode)

    def turn(_: int, state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        key, accepted = state
        second_key = elementwise.scramble(key)
        u, v = (tensor(_unit(p.shape, each), "float64") + 0.5 / _LEVELS for each in (key, second_key))
        margin = 0.5 - abs(u - 0.5)
        k = ops.floor((2 * a / margin + b) * (u - 0.5) + counts * p + 0.5)
        is_under = ops.log(v * (2.83 + 5.1 / b) * spread / (a / margin**2 + b)) <= log_mass(k) - peak
        return elementwise.scramble(second_key), ops.where(is_under & (k >= 0) & (k <= counts), k, accepted)

    return ops.fori_loop(0, _BINOMIAL_TRIES, turn, (key, mode))[1]


@recordable
def binomial(
    shape: ShapeLike, counts: TensorLike, probabilities: TensorLike, dtype: DTypeLike = None, seed: Seed = None
) -> Tensor:
    """How many of `counts` trials succeed, as floats. `counts` and `probabilities` broadcast to `shape`."""
    dtype = _float_dtype("binomial", dtype)
    n, chance = (ops.stop_gradient(tensor(x, "float64")) for x in (counts, probabilities))
    require((n >= 0) & (n % 1 == 0), "random.binomial needs whole `counts` of at least 0, but got <value>.", n)
    require((chance >= 0) & (chance <= 1), "random.binomial needs `probabilities` in [0, 1], but got <value>.", chance)
    n, p = (ops.broadcast_to(x, lengths(shape)) for x in (n, ops.minimum(chance, 1 - chance)))
    key = next_key(seed)  # Each element keeps the draw of only one method, so they can share it.
    rarer = ops.where(n * p < _FEW_SUCCESSES, _few_successes(n, p, key), _many_successes(n, p, key))
    return tensor(ops.where(chance > 0.5, n - rarer, rarer), dtype)


@recordable
def randint(
    shape: ShapeLike, minval: TensorLike, maxval: TensorLike, dtype: DTypeLike = "int32", seed: Seed = None
) -> Tensor:
    """Integers from `minval` up to, and without, `maxval`."""
    dtype = checks.one_of("random.randint", "dtype", dtypes.standardize(dtype), dtypes.INTEGERS)
    least, most = dtypes.limits(dtype)
    low, high = tensor(minval, "int64"), tensor(maxval, "int64")
    if isinstance(minval, Integral) and isinstance(maxval, Integral):
        first, stop = int(minval), int(maxval)
        if not 0 < stop - first <= _LEVELS**2:
            raise ValueError(f"random.randint needs 1 to 2**48 values to choose from, but got [{minval}, {maxval}).")
        if first < least or stop - 1 > most:
            raise ValueError(f"random.randint cannot give [{minval}, {maxval}) as {dtype}. Pass a wider `dtype`.")
    else:
        require(low <= high, "random.randint got maxval=<value>, which is below its `minval`.", high)
        require((low >= least) & (high - 1 <= most), f"random.randint got bounds beyond {dtype}. Pass a wider `dtype`.")
    return tensor(low + _bits(shape, seed) % (high - low), dtype)


@recordable
def categorical(logits: TensorLike, num_samples: int, dtype: DTypeLike = "int32", seed: Seed = None) -> Tensor:
    """Draws classes with the probabilities `softmax(logits)`: (batch, classes) -> (batch, num_samples)."""
    logits = widened(floats(logits))
    if logits.ndim != 2:
        raise ValueError(f"random.categorical needs logits of shape (batch, classes), but got {logits.shape}.")
    dtype, classes = dtypes.standardize(dtype), logits.shape[1]
    if dtypes.is_integer(dtype) and classes - 1 > dtypes.limits(dtype)[1]:
        raise ValueError(f"random.categorical cannot number {classes} classes as {dtype}. Pass a wider `dtype`.")
    above_zero = _unit((len(logits), num_samples, classes), next_key(seed)) + 0.25 / _LEVELS
    gumbel = -ops.log(-ops.log(above_zero))
    return tensor(ops.argmax(logits[:, None] + gumbel, -1), dtype)


@recordable
def shuffle(x: TensorLike, axis: int = 0, seed: Seed = None) -> Tensor:
    """The slices along an axis in a random order."""
    x, axis = along(x, axis)
    return ops.take(x, ops.argsort(_bits(x.shape[axis], seed)), axis)


@recordable
def dropout(
    inputs: TensorLike, rate: TensorLike, noise_shape: Sequence[int | None] | None = None, seed: Seed = None
) -> Tensor:
    """Zeroes elements with probability `rate` and scales up the rest. An axis of 1 in `noise_shape` shares a draw."""
    x = floats(inputs)
    factor: TensorLike
    if isinstance(rate, int | float | np.number):
        rate = checks.number("random.dropout", "rate", rate, "[0, 1]")
        if rate in (0, 1):
            return ops.zeros_like(x) if rate else x
        factor = 1 / (1 - rate)
    else:
        rate = tensor(rate, "float32")
        require_within(rate, 0, 1, "random.dropout needs `rate` to be a number in [0, 1], but got <value>.")
        factor = ops.divide_no_nan(1, 1 - rate)
    kept = _unit(_shape_of_noise(noise_shape, x.shape), next_key(seed)) >= rate
    return ops.where(kept, tensor(widened(x) * factor, x.dtype), 0)


def _shape_of_noise(noise_shape: Sequence[int | None] | None, shape: Sequence[int]) -> Sequence[int]:
    """None stands for the input's shape, or for its length along one axis."""
    if noise_shape is None:
        return shape
    pairs = list(zip(noise_shape, shape[len(shape) - len(noise_shape) :], strict=False))
    if len(noise_shape) > len(shape) or any(given not in (None, 1, length) for given, length in pairs):
        raise ValueError(f"`noise_shape` must broadcast to the input's shape {shape}, but got {noise_shape}.")
    return [length if given is None else given for given, length in pairs]

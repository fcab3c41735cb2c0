"""The first values of weights. They are drawn on the host, so a seed gives the same model on every device."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mila import checks, dtypes
from mila.dtypes import DTypeLike
from mila.graph import Tensor
from mila.ops.operands import Axes, dtype_or_floatx, lengths, many_axes
from mila.ops.signal import fourier, windows
from mila.random.seeds import Seed, host_rng
from mila.registry.configurable import Configurable
from mila.registry.family import Family, Identifier, subclasses_in

Array: TypeAlias = NDArray[Any]
Filler: TypeAlias = Callable[..., Array | Tensor]
"""It is called with a shape, and `dtype` by name."""
InitializerLike: TypeAlias = Identifier[Filler]

_TRUNCATED_STDDEV = 0.8796256610342398
"""The standard deviation that is left of 1 by cutting a normal distribution off at ±2."""
_ANY = "(-inf, inf)"


class Initializer(Configurable):
    """The base class. A subclass defines `__call__(shape, dtype=None)`, which gives an array or a tensor."""

    def __call__(self, shape: Sequence[int], dtype: DTypeLike = None) -> Array | Tensor:
        return self._values(lengths(shape)).astype(dtypes.NUMPY[dtype_or_floatx(dtype)], copy=False)

    def clone(self) -> Self:
        """A new initializer with the same config."""
        return self.from_config(self.get_config())

    def _values(self, shape: tuple[int, ...]) -> Array:
        raise NotImplementedError(f"{type(self).__name__} must define `__call__(self, shape, dtype=None)`.")


class Zeros(Initializer):
    """All zeros."""

    def _values(self, shape: tuple[int, ...]) -> Array:
        return np.zeros(shape, "float32")


class Ones(Initializer):
    """All ones."""

    def _values(self, shape: tuple[int, ...]) -> Array:
        return np.ones(shape, "float32")


class Constant(Initializer):
    """A number, or an array that broadcasts to the weight's shape."""

    def __init__(self, value: ArrayLike = 0.0) -> None:
        self.value = value

    def _values(self, shape: tuple[int, ...]) -> Array:
        try:
            return np.broadcast_to(np.asarray(self.value), shape).copy()
        except ValueError:
            raise ValueError(f"A Constant of shape {np.shape(self.value)} cannot fill shape {shape}.") from None


class Identity(Initializer):
    """`gain` times the identity matrix."""

    def __init__(self, gain: float = 1.0) -> None:
        self.gain = checks.number(self, "gain", gain, _ANY)

    def _values(self, shape: tuple[int, ...]) -> Array:
        if len(shape) != 2:
            raise ValueError(f"Identity can only fill a matrix, but got shape {shape}.")
        return self.gain * np.eye(shape[0], shape[1])


def _normal(seed: Seed, shape: tuple[int, ...], *, truncated: bool) -> Array:
    rng = host_rng(seed)
    values = rng.standard_normal(math.prod(shape), np.float32)
    if truncated:
        outside = np.flatnonzero(np.abs(values) > 2)
        while outside.size:
            values[outside] = rng.standard_normal(outside.size, np.float32)
            outside = outside[np.abs(values[outside]) > 2]
    return values.reshape(shape)


def _uniform(seed: Seed, shape: tuple[int, ...], low: float, high: float) -> Array:
    return np.asarray(host_rng(seed).random(shape, np.float32) * (high - low) + low)


class RandomUniform(Initializer):
    """Uniform between `minval` and `maxval`."""

    def __init__(self, minval: float = -0.05, maxval: float = 0.05, seed: Seed = None) -> None:
        self.minval = checks.number(self, "minval", minval, _ANY)
        self.maxval = checks.number(self, "maxval", maxval, f"[{self.minval}, inf)")
        self.seed = seed

    def _values(self, shape: tuple[int, ...]) -> Array:
        return _uniform(self.seed, shape, self.minval, self.maxval)


class RandomNormal(Initializer):
    """Normally distributed."""

    _truncated = False

    def __init__(self, mean: float = 0.0, stddev: float = 0.05, seed: Seed = None) -> None:
        self.mean = checks.number(self, "mean", mean, _ANY)
        self.stddev = checks.number(self, "stddev", stddev)
        self.seed = seed

    def _values(self, shape: tuple[int, ...]) -> Array:
        return np.asarray(_normal(self.seed, shape, truncated=self._truncated) * self.stddev + self.mean)


class TruncatedNormal(RandomNormal):
    """Normally distributed, and drawn again beyond two standard deviations."""

    _truncated = True


class VarianceScaling(Initializer):
    """A variance of `scale` over the number of inputs (`"fan_in"`), of outputs (`"fan_out"`) or their mean.

    These are counted along `input_axes` and `output_axes` if both are given, else as in a convolution's kernel.
    """

    def __init__(
        self,
        scale: float = 1.0,
        mode: str = "fan_in",
        distribution: str = "truncated_normal",
        seed: Seed = None,
        input_axes: Axes = None,
        output_axes: Axes = None,
    ) -> None:
        self.scale = checks.number(self, "scale", scale, "(0, inf)")
        self.mode = checks.one_of(self, "mode", mode, ("fan_in", "fan_out", "fan_avg"))
        distribution = "truncated_normal" if distribution == "normal" else distribution
        choices = "truncated_normal", "untruncated_normal", "uniform"
        self.distribution = checks.one_of(self, "distribution", distribution, choices)
        self.seed, self.input_axes, self.output_axes = seed, input_axes, output_axes

    def _fans(self, shape: tuple[int, ...]) -> tuple[int, int]:
        def count(axes: Axes) -> int:
            return math.prod(shape[axis] for axis in many_axes(axes, len(shape)))

        if self.input_axes is not None and self.output_axes is not None:
            return count(self.input_axes), count(self.output_axes)
        if len(shape) < 2:
            return math.prod(shape), math.prod(shape)
        *window, inputs, outputs = shape
        return math.prod(window) * inputs, math.prod(window) * outputs

    def _values(self, shape: tuple[int, ...]) -> Array:
        inputs, outputs = self._fans(shape)
        units = {"fan_in": inputs, "fan_out": outputs, "fan_avg": (inputs + outputs) / 2}[self.mode]
        stddev = math.sqrt(self.scale / max(1, units))
        if self.distribution == "uniform":
            return _uniform(self.seed, shape, -math.sqrt(3) * stddev, math.sqrt(3) * stddev)
        truncated = self.distribution == "truncated_normal"
        if truncated:
            stddev /= _TRUNCATED_STDDEV
        return np.asarray(_normal(self.seed, shape, truncated=truncated) * stddev)


class _Preset(VarianceScaling):
    def __init__(self, seed: Seed = None, input_axes: Axes = None, output_axes: Axes = None) -> None:
        super().__init__(self.scale, self.mode, self.distribution, seed, input_axes, output_axes)


class GlorotNormal(_Preset):
    """Truncated normal, with a variance of 2 / (inputs + outputs)."""

    scale, mode, distribution = 1.0, "fan_avg", "truncated_normal"


class GlorotUniform(_Preset):
    """Uniform, with a variance of 2 / (inputs + outputs)."""

    scale, mode, distribution = 1.0, "fan_avg", "uniform"


class HeNormal(_Preset):
    """Truncated normal, with a variance of 2 / inputs."""

    scale, mode, distribution = 2.0, "fan_in", "truncated_normal"


class HeUniform(_Preset):
    """Uniform, with a variance of 2 / inputs."""

    scale, mode, distribution = 2.0, "fan_in", "uniform"


class LecunNormal(_Preset):
    """Truncated normal, with a variance of 1 / inputs."""

    scale, mode, distribution = 1.0, "fan_in", "truncated_normal"


class LecunUniform(_Preset):
    """Uniform, with a variance of 1 / inputs."""

    scale, mode, distribution = 1.0, "fan_in", "uniform"


class Orthogonal(Initializer):
    """`gain` times a random matrix with orthonormal rows or columns. All axes but the last count as its rows."""

    def __init__(self, gain: float = 1.0, seed: Seed = None) -> None:
        self.gain = checks.number(self, "gain", gain, _ANY)
        self.seed = seed

    def _values(self, shape: tuple[int, ...]) -> Array:
        if len(shape) < 2:
            raise ValueError(f"Orthogonal needs at least two axes, but got shape {shape}.")
        rows, columns = math.prod(shape[:-1]), shape[-1]
        q, r = np.linalg.qr(host_rng(self.seed).standard_normal((max(rows, columns), min(rows, columns))))
        q *= self.gain * np.sign(np.diagonal(r))
        return (q.T if rows < columns else q).reshape(shape)


class STFT(Initializer):
    """The `"real"` or `"imag"` side of the Fourier basis under a window, as a kernel (frame_length, 1, bins).

    `window` is the name of one of SciPy's, its values, or None. `"density"` scales it to a length of 1, and
    `"spectrum"` to a sum of 1.
    """

    SCALINGS = ("density", "spectrum", None)

    def __init__(
        self,
        side: str = "real",
        window: str | ArrayLike | None = "hann",
        scaling: str | None = "density",
        periodic: bool = False,
    ) -> None:
        self.side = checks.one_of(self, "side", side, ("real", "imag"))
        self.window, self.periodic = windows.setting(self, window, windows.NAMED), periodic
        self.scaling = checks.one_of(self, "scaling", scaling, self.SCALINGS)

    def _values(self, shape: tuple[int, ...]) -> Array:
        if len(shape) != 3 or shape[2] < 2:
            raise ValueError(f"STFT fills a kernel (frame_length, 1, bins) of two or more bins, but got shape {shape}.")
        length, _, bins = shape
        basis = fourier.roots(np.outer(range(length), range(bins)), 2 * (bins - 1))
        kernel = (basis.real if self.side == "real" else basis.imag) * self._taper(length)[:, None]
        return np.broadcast_to(kernel[:, None], shape).copy()

    def _taper(self, length: int) -> Array:
        if self.window is None:
            return np.ones(length)
        taper = windows.named(self.window, length, self.periodic) if isinstance(self.window, str) else self.window
        if len(taper) != length or not np.any(taper):
            raise ValueError(f"STFT needs a `window` of {length} values that are not all zero, but got {taper!r:.80}.")
        scales = {"density": np.linalg.norm(taper), "spectrum": np.abs(taper).sum(), None: 1}
        return np.asarray(np.divide(taper, scales[self.scaling]))


zeros, ones, constant = Zeros, Ones, Constant
random_normal, random_uniform, truncated_normal = RandomNormal, RandomUniform, TruncatedNormal
glorot_normal, he_normal, lecun_normal = GlorotNormal, HeNormal, LecunNormal
glorot_uniform, he_uniform, lecun_uniform = GlorotUniform, HeUniform, LecunUniform
variance_scaling = VarianceScaling
identity = IdentityInitializer = Identity
orthogonal = OrthogonalInitializer = Orthogonal
stft = STFTInitializer = STFT

_CLASSES = subclasses_in(globals(), Initializer)
_FAMILY = Family[Filler | None](
    "initializers",
    _CLASSES | {"uniform": RandomUniform, "normal": RandomNormal, "zero": Zeros, "one": Ones},
    "initializer",
    "An initializer must be a name or a callable, but got {!r}. Try `Constant(value)`.",
)
serialize, deserialize = _FAMILY.serialize, _FAMILY.deserialize


def get(identifier: InitializerLike | Array | Tensor) -> Filler | None:
    """The initializer of this name, config or class, or one that gives this array. Any other callable, or None, is
    returned as it is.
    """
    return Constant(np.array(identifier)) if isinstance(identifier, np.ndarray | Tensor) else _FAMILY.get(identifier)


__all__ = sorted([*_CLASSES, "deserialize", "get", "serialize"])

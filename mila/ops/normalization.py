"""Batch, layer and RMS normalization as functions of their weights."""

from collections.abc import Sequence

from mila import checks, config, dtypes
from mila.backend.contracts.primitives import broadcast_shapes
from mila.backend.core import Ints
from mila.graph import Tensor, TensorLike, as_dtype, as_shape, public
from mila.ops.functions import rsqrt, sqrt
from mila.ops.fused.normalization import moments, standardize
from mila.ops.operands import floats, many_axes, one_axis, tensor, widened
from mila.ops.shapes import reshape

__all__ = ["batch_normalization", "layer_normalization", "rms_normalization"]


@public
def batch_normalization(
    x: TensorLike,
    mean: TensorLike,
    variance: TensorLike,
    axis: int,
    offset: TensorLike | None = None,
    scale: TensorLike | None = None,
    epsilon: float = 1e-3,
) -> Tensor:
    """`(x - mean) / √(variance + epsilon) · scale + offset`, with one value of each for every index along `axis`."""
    x = floats(x)
    axis = one_axis(axis, x.ndim)
    wide, shape = dtypes.accumulator(x.dtype), (x.shape[axis], *[1] * (x.ndim - axis - 1))

    def along_axis(name: str, values: TensorLike) -> Tensor:
        vector = tensor(values, wide)
        if vector.size != shape[0]:
            raise ValueError(
                f"`batch_normalization` needs a `{name}` for each index along axis {axis} of shape {x.shape}, but got "
                f"shape {vector.shape}."
            )
        return as_shape(vector, shape)

    gain = 1 if scale is None else along_axis("scale", scale)
    gain = gain / sqrt(along_axis("variance", variance) + epsilon)
    y = (widened(x) - along_axis("mean", mean)) * gain
    return as_dtype(y if offset is None else y + along_axis("offset", offset), x.dtype)


def _arguments(
    name: str, x: TensorLike, axis: int | Sequence[int], epsilon: float | None
) -> tuple[Tensor, Ints, float]:
    x = floats(x)
    x = x if x.ndim else x[None]
    axes = tuple(sorted(many_axes(axis, x.ndim)))
    if not axes:
        raise ValueError(f"`{name}` needs at least one axis, but got axis={axis}.")
    return x, axes, config.epsilon() if epsilon is None else checks.number(name, "epsilon", epsilon)


def _weight(values: TensorLike | None, x: Tensor, axes: Ints) -> Tensor | None:
    """One that has the shape of the normalized axes lies along them. Any other broadcasts."""
    if values is None:
        return None
    weight = tensor(values, dtypes.accumulator(x.dtype))
    if weight.shape == tuple(x.shape[axis] for axis in axes):
        return reshape(weight, [length if axis in axes else 1 for axis, length in enumerate(x.shape)])
    if broadcast_shapes(weight.shape, x.shape) != x.shape:
        raise ValueError(f"A weight of shape {weight.shape} does not fit the axes {axes} of shape {x.shape}.")
    return weight


@public
def layer_normalization(
    x: TensorLike,
    gamma: TensorLike | None = None,
    beta: TensorLike | None = None,
    axis: int | Sequence[int] = -1,
    epsilon: float | None = None,
    *,
    rms_scaling: bool = False,
) -> Tensor:
    """Brings `x` to mean 0 and variance 1 over `axis`, then scales by `gamma` and shifts by `beta`.

    With `rms_scaling` it neither centres nor shifts, but still divides by the standard deviation.
    """
    x, axes, epsilon = _arguments("layer_normalization", x, axis, epsilon)
    gamma, beta = _weight(gamma, x, axes), _weight(beta, x, axes)
    if not rms_scaling:
        return standardize(x, gamma, beta, axes, epsilon)
    scaled = widened(x) * rsqrt(moments(x, axes)[1] + epsilon)
    return tensor(scaled if gamma is None else scaled * gamma, x.dtype)


@public
def rms_normalization(
    x: TensorLike, scale: TensorLike | None = None, axis: int | Sequence[int] = -1, epsilon: float | None = None
) -> Tensor:
    """Divides `x` by its root mean square over `axis`, and multiplies it by `scale`."""
    x, axes, epsilon = _arguments("rms_normalization", x, axis, epsilon)
    return standardize(x, _weight(scale, x, axes), None, axes, epsilon, centre=False)

"""How two sets of values relate: covariance, correlation, distance, and the area under a curve."""

import math
import operator
from functools import reduce

from mila import checks
from mila.backend.contracts.primitives import broadcast_shapes
from mila.graph import Tensor, TensorLike, public
from mila.graph.scope import scope
from mila.ops import reductions
from mila.ops.arithmetic import clip
from mila.ops.functions import sqrt
from mila.ops.joining import diff, pad
from mila.ops.operands import promoted, tensor, widened, with_rank
from mila.ops.shapes import moveaxis, ravel, reshape
from mila.ops.structured.public import conv

__all__ = ["cdist", "corrcoef", "correlate", "cov", "trapezoid"]

_MOST_DIFFERENCES = 1 << 24
"""So many an eager `cdist` holds at once. In a program they are summed as they are made."""
_MOST_TAPS = 64
"""A convolution in float64 holds a copy of the signal for each element of its kernel."""


def _centred(name: str, x: TensorLike) -> tuple[Tensor, str]:
    """A matrix of variables without their means, and the dtype of a statistic of them."""
    wide, dtype = reductions.unrounded(x)
    if wide.ndim > 2:
        raise ValueError(f"`{name}` needs a row of observations for each variable, but got shape {wide.shape}.")
    rows = reshape(wide, with_rank(wide.shape, 2))
    return rows - reductions.mean(rows, 1, keepdims=True), dtype


def _of_all_pairs(rows: Tensor) -> Tensor:
    """As in NumPy, one variable gives a scalar."""
    products = rows @ rows.T
    return reshape(products, ()) if products.size == 1 else products


@public
def cov(x: TensorLike) -> Tensor:
    """The unbiased covariance of each pair of rows."""
    rows, dtype = _centred("cov", x)
    return tensor(_of_all_pairs(rows) / (rows.shape[1] - 1), dtype)


@public
def corrcoef(x: TensorLike) -> Tensor:
    """Pearson's correlation of each pair of rows."""
    rows, dtype = _centred("corrcoef", x)
    return tensor(clip(_of_all_pairs(rows / sqrt(reductions.sum(rows * rows, 1, keepdims=True))), -1, 1), dtype)


def _slid(signal: Tensor, kernel: Tensor) -> Tensor:
    if signal.dtype == "float64" and kernel.size > _MOST_TAPS:
        half = kernel.size // 2
        return _slid(signal[: half - kernel.size], kernel[:half]) + _slid(signal[half:], kernel[half:])
    return ravel(conv(reshape(signal, (1, -1, 1)), reshape(kernel, (-1, 1, 1)), data_format="channels_last"))


@public
def correlate(x1: TensorLike, x2: TensorLike, mode: str = "valid") -> Tensor:
    """The sums of products as one vector slides along another. `mode` is valid, same or full."""
    checks.one_of("correlate", "mode", mode, ("valid", "same", "full"))
    signal, kernel = promoted(x1, x2, floating=True)
    if signal.ndim != 1 or kernel.ndim != 1 or not signal.size or not kernel.size:
        raise ValueError(f"`correlate` needs two vectors with elements, but got {signal.shape} and {kernel.shape}.")
    is_swapped = signal.size < kernel.size
    signal, kernel = (kernel, signal) if is_swapped else (signal, kernel)
    reach = kernel.size - 1
    widths = {"valid": (0, 0), "same": (reach - reach // 2, reach // 2), "full": (reach, reach)}[mode]
    y = _slid(pad(signal, [widths]), kernel)
    return y[::-1] if is_swapped else y


@public
def cdist(x: TensorLike, y: TensorLike) -> Tensor:
    """The Euclidean distance of each row of `x` from each of `y`: (..., M, D), (..., N, D) -> (..., M, N).

    It sums squared differences, so close points keep their distance. Equal ones get a gradient of 0.
    """
    x, y = promoted(x, y, floating=True)
    if x.ndim < 2 or y.ndim < 2 or x.shape[-1] != y.shape[-1]:
        raise ValueError(f"`cdist` needs shapes (..., M, D) and (..., N, D), but got {x.shape} and {y.shape}.")
    a, b = widened(x)[..., None, :], widened(y)[..., None, :, :]
    *pairs, features = broadcast_shapes(a.shape, b.shape)
    parts = [slice(None)]
    if scope.trace is None and features:
        width = max(_MOST_DIFFERENCES // max(math.prod(pairs), 1), 1)
        parts = [slice(start, start + width) for start in range(0, features, width)]
    squares = (reductions.sum((a[..., part] - b[..., part]) ** 2, -1) for part in parts)
    return tensor(reductions.root(reduce(operator.add, squares)), x.dtype)


@public
def trapezoid(y: TensorLike, x: TensorLike | None = None, dx: TensorLike = 1.0, axis: int = -1) -> Tensor:
    """The area under `y` along an axis, whose points lie at `x`, or else `dx` apart."""
    y, spacing = promoted(y, dx if x is None else x, floating=True)
    heights, widths = moveaxis(widened(y), axis, -1), widened(spacing)
    if x is not None:
        widths = diff(widths) if widths.ndim == 1 else moveaxis(diff(widths, axis=axis), axis, -1)
    return tensor(reductions.sum((heights[..., 1:] + heights[..., :-1]) * widths, -1) / 2, y.dtype)

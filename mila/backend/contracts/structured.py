"""Convolution, pooling, batch normalization and recurrence, for float32, float16 and bfloat16. All sum in float32.

Images are (B, *lengths, C), with one to three spatial axes. `strides`, `dilation` and `size` have an integer for each
of those axes, and `padding` a pair `(before, after)`. Along an axis, tap `k` of output position `o` reads the input
at `o * stride + k * dilation - before`. T is the number of time steps, and U the number of units.
"""

from typing import TypeAlias

from mila import dtypes
from mila.backend.contracts.primitives import require_floats
from mila.backend.core import Ints, Spec
from mila.backend.core.contract import contract, like, require

Padding: TypeAlias = tuple[tuple[int, int], ...]


def window_counts(lengths: Ints, size: Ints, strides: Ints, padding: Padding, dilation: Ints) -> Ints:
    """How many windows fit along each spatial axis."""
    spans = tuple((taps - 1) * gap + 1 for taps, gap in zip(size, dilation, strict=True))
    slack = [length + sum(pair) - span for length, pair, span in zip(lengths, padding, spans, strict=True)]
    require(
        min(slack) >= 0,
        f"A window of {spans} does not fit into an input of {lengths}. "
        "Use a larger input, fewer strides and poolings before this, or padding='same'.",
    )
    return tuple(room // stride + 1 for room, stride in zip(slack, strides, strict=True))


def _require_image(x: Spec, rank: int) -> None:
    require(
        1 <= rank <= 3 and x.ndim == rank + 2,
        f"Expected a batch axis, {rank} spatial axes and a channel axis, but got shape {x.shape}.",
    )


def _require_channels(x: Spec, channels: int) -> None:
    require(
        x.shape[-1] == channels,
        f"Expected {channels} input channels, but got {x.shape[-1]}. `data_format` says which axis holds them.",
    )


@contract(parameters=("kernel", "bias"), differentiates=("x",), backward_reads=("x", "out"), accumulates=("x",))
def convolution(
    x: Spec,
    kernel: Spec,
    bias: Spec | None,
    *,
    strides: Ints,
    padding: Padding,
    dilation: Ints,
    groups: int,
    relu: bool,
) -> Spec:
    """Cross-correlates with a kernel (*size, C / groups, F), adds the bias (F,), and applies a ReLU if asked to.

    Padding is zeros. Group `g` makes the `g`th run of F / groups filters from the `g`th run of C / groups channels.
    `backward` needs `out` only for the ReLU, whose gradient passes where `out > 0`. It must leave `dout` unchanged.
    """
    require_floats("convolution", x, kernel, bias)
    _require_image(x, kernel.ndim - 2)
    *size, channels, filters = kernel.shape
    _require_channels(x, channels * groups)
    require(filters % groups == 0, f"Cannot divide {filters} filters among {groups} groups.")
    require(bias is None or bias.shape == (filters,), f"Expected one bias for each of {filters} filters: {bias}.")
    return Spec((x.shape[0], *window_counts(x.shape[1:-1], tuple(size), strides, padding, dilation), filters), x.dtype)


@contract(parameters=("kernel",), differentiates=("x",), backward_reads=("x",))
def convolution_transpose(
    x: Spec, kernel: Spec, *, lengths: Ints, strides: Ints, padding: Padding, dilation: Ints
) -> Spec:
    """The input gradient of a `convolution` of images (B, *lengths, F) with a kernel (*size, F, C), for `dout = x`.

    So its `backward` is that convolution of `dout`, and that convolution's kernel gradient.
    """
    require_floats("convolution_transpose", x, kernel)
    _require_image(x, kernel.ndim - 2)
    _require_channels(x, kernel.shape[-1])
    assert window_counts(lengths, kernel.shape[:-2], strides, padding, dilation) == x.shape[1:-1]
    return Spec((x.shape[0], *lengths, kernel.shape[-2]), x.dtype)


@contract(differentiates=("x",))
def pool(x: Spec, *, kind: str, size: Ints, strides: Ints, padding: Padding, relu: bool) -> Spec:
    """The `max` or `average` of each window, over its taps that are not padding. Every window has such a tap.

    `max` gives NaN if a tap is NaN. It saves which tap won, the first in row-major order among equals, and only that
    tap gets a gradient. With `relu`, which only `max` takes, the result is at least 0, and no tap wins unless above 0.
    """
    require_floats("pooling", x)
    _require_image(x, len(size))
    assert kind == "max" or (kind == "average" and not relu)
    counts = window_counts(x.shape[1:-1], size, strides, padding, (1,) * len(size))
    return Spec((x.shape[0], *counts, x.shape[-1]), x.dtype)


@contract(parameters=("gamma", "beta"), differentiates=("x",), backward_reads=("x", "mean"))
def batch_norm(
    x: Spec, mean: Spec, variance: Spec, gamma: Spec | None, beta: Spec | None, *, axis: int, epsilon: float
) -> Spec:
    """`(x - mean) / √(variance + epsilon) · gamma + beta`, each of these with one value for an index along `axis`.

    `mean` and `variance` must be those of `x`, whose gradient includes what flows through them. They, `gamma` and
    `beta` are at least float32.
    """
    require_floats("batch_norm", like(x, dtypes.accumulator(x.dtype)), mean, variance, gamma, beta)
    for statistic in filter(None, (mean, variance, gamma, beta)):
        require(statistic.shape == (x.shape[axis],), f"Expected {statistic.size} channels, but got shape {x.shape}.")
    return like(x)


def _recurrence(gates: int, projected: Spec, mask: Spec | None, kernel: Spec, *states: Spec) -> tuple[Spec, ...]:
    require_floats("A recurrence", projected, kernel, *states)
    batch, steps, width = projected.shape
    units = kernel.shape[0]
    assert width == kernel.shape[1] == gates * units
    require(steps, f"Expected at least one time step, but got {steps}.")
    for state in states:
        require(state.shape == (batch, units), f"Expected states of shape {(batch, units)}, but got {state.shape}.")
    require(
        mask is None or (mask.dtype, mask.shape) == ("bool", (batch, steps)),
        f"Expected a boolean mask of shape (batch, steps) = {(batch, steps)}, but got {mask}.",
    )
    return Spec((batch, steps, units), projected.dtype), *map(like, states)


@contract(parameters=("kernel",), differentiates=("projected", "h", "c"), backward_reads=("h", "c", "mask", "out"))
def lstm(projected: Spec, h: Spec, c: Spec, mask: Spec | None, kernel: Spec) -> tuple[Spec, ...]:
    """All steps of an LSTM, from the projected inputs (B, T, 4U), the first states (B, U) and a kernel (U, 4U).

        i, f, g, o = split(projected[:, t] + h @ kernel)
        c = σ(f)·c + σ(i)·tanh(g)
        h = σ(o)·tanh(c)

    Where the boolean `mask` (B, T) is false, a step leaves the states as they are. The outputs are `h` after each step
    (B, T, U), the last `h` and the last `c`. The gradient of any of them may be None, which means zeros, and `backward`
    reads all three. Saves the gates and each step's `c`.
    """
    return _recurrence(4, projected, mask, kernel, h, c)


@contract(parameters=("kernel", "bias"), differentiates=("projected", "h"), backward_reads=("h", "mask", "out"))
def gru(projected: Spec, h: Spec, mask: Spec | None, kernel: Spec, bias: Spec | None) -> tuple[Spec, ...]:
    """All steps of a GRU, from the projected inputs (B, T, 3U), the first state, a kernel (U, 3U) and a bias (3U,).

        xz, xr, xn = split(projected[:, t])
        hz, hr, hn = split(h @ kernel + bias)
        z, r = σ(xz + hz), σ(xr + hr)
        h = z·h + (1 − z)·tanh(xn + r·hn)

    The mask, the outputs (without `c`) and their gradients are as in `lstm`. Saves the gates and `hn`.
    """
    require_floats("gru", kernel, bias)
    assert bias is None or bias.shape == kernel.shape[1:]
    return _recurrence(3, projected, mask, kernel, h)

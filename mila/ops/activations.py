"""The nonlinearities. Values and gradients stay finite for large inputs of either sign."""

import math

from mila import dtypes
from mila.graph import Tensor, TensorLike, elementwise, primitives, public
from mila.graph.op import Gradients, composite, same_as_input
from mila.graph.tensor import Activation
from mila.ops import fused, reductions
from mila.ops.arithmetic import clip, divide_no_nan, maximum
from mila.ops.creation import arange
from mila.ops.functions import exp, expm1, log, log1p, sqrt, tanh
from mila.ops.joining import split
from mila.ops.logic import where
from mila.ops.operands import Axes, floats, many_axes, tensor, widened
from mila.ops.shapes import moveaxis, reshape
from mila.ops.sorting import sort

__all__ = [
    "celu",
    "elu",
    "glu",
    "hard_shrink",
    "hard_sigmoid",
    "hard_silu",
    "hard_swish",
    "hard_tanh",
    "leaky_relu",
    "log_sigmoid",
    "log_softmax",
    "relu6",
    "selu",
    "sigmoid",
    "silu",
    "soft_shrink",
    "softmax",
    "softplus",
    "softsign",
    "sparse_plus",
    "sparse_sigmoid",
    "sparsemax",
    "squareplus",
    "swish",
    "tanh_shrink",
    "threshold",
]
"""Those that `mila.activations` offers too. It has a `gelu` and a `relu` of its own."""

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


@composite(same_as_input)
def _silu(x: Tensor) -> Tensor:
    wide = widened(x)
    return tensor(wide * elementwise.sigmoid(wide), x.dtype)


@_silu.gradient
def _(dy: Tensor, y: Tensor, x: Tensor) -> Gradients:
    wide = widened(x)
    gate = elementwise.sigmoid(wide)
    return (tensor(widened(dy) * gate * (1 + wide * (1 - gate)), x.dtype),)


@composite(same_as_input)
def _softplus(x: Tensor) -> Tensor:
    wide = widened(x)
    return tensor(maximum(wide, 0) + log1p(exp(-abs(wide))), x.dtype)


@_softplus.gradient
def _(dy: Tensor, y: Tensor, x: Tensor) -> Gradients:
    return (dy * elementwise.sigmoid(x),)


@public
def relu(x: TensorLike) -> Tensor:
    """`max(x, 0)`, whose gradient at 0 is 0."""
    x = tensor(x)
    return fused.relu(x) if dtypes.is_float(x.dtype) else maximum(x, 0)


@public
def relu6(x: TensorLike) -> Tensor:
    """`relu`, capped at 6."""
    x = tensor(x)
    return where(x >= 6, 6, relu(x))


@public
def leaky_relu(x: TensorLike, negative_slope: float = 0.2) -> Tensor:
    """`x`, times `negative_slope` where it is negative."""
    x = floats(x)
    return where(x >= 0, x, x * negative_slope)


@public
def elu(x: TensorLike, alpha: float = 1.0) -> Tensor:
    """`x` where it is positive, else `alpha * (exp(x) - 1)`."""
    x = floats(x)
    return where(x > 0, x, alpha * expm1(where(x > 0, 0, x)))


@public
def celu(x: TensorLike, alpha: float = 1.0) -> Tensor:
    """`alpha * elu(x / alpha)`, whose slope is continuous."""
    return alpha * elu(floats(x) / alpha)


@public
def selu(x: TensorLike) -> Tensor:
    """The `elu` that is scaled to keep a mean of 0 and a variance of 1."""
    return _SELU_SCALE * elu(x, _SELU_ALPHA)


@public
def gelu(x: TensorLike, approximate: bool = True) -> Tensor:
    """`x` times the normal distribution function of `x`, in its tanh form if `approximate`."""
    return fused.gelu(floats(x), approximate=bool(approximate))


@public
def sigmoid(x: TensorLike) -> Tensor:
    """`1 / (1 + exp(-x))`."""
    x = floats(x)
    y = elementwise.sigmoid(x)
    y.activation = Activation("sigmoid", x)
    return y


@public
def log_sigmoid(x: TensorLike) -> Tensor:
    """`log(sigmoid(x))`."""
    return -softplus(-floats(x))


@public
def hard_sigmoid(x: TensorLike) -> Tensor:
    """A ramp from 0 at -3 to 1 at 3."""
    return relu6(floats(x) + 3) / 6


@public
def hard_tanh(x: TensorLike) -> Tensor:
    """`x` limited to [-1, 1]."""
    x = floats(x)
    return where(abs(x) > 1, clip(x, -1, 1), x)


@public
def silu(x: TensorLike) -> Tensor:
    """`x * sigmoid(x)`, also called swish."""
    return _silu(floats(x))


@public
def hard_silu(x: TensorLike) -> Tensor:
    """`x * hard_sigmoid(x)`, also called hard swish."""
    x = floats(x)
    return x * hard_sigmoid(x)


@public
def softplus(x: TensorLike) -> Tensor:
    """`log(1 + exp(x))`."""
    return _softplus(floats(x))


@public
def softsign(x: TensorLike) -> Tensor:
    """`x / (1 + |x|)`."""
    x = floats(x)
    return x / (1 + abs(x))


@public
def sparse_plus(x: TensorLike) -> Tensor:
    """`relu`, with a parabola in its place between -1 and 1."""
    x = floats(x)
    half = (where(abs(x) >= 1, 0, x) + 1) / 2
    return where(abs(x) >= 1, relu(x), half * half)


@public
def sparse_sigmoid(x: TensorLike) -> Tensor:
    """A ramp from 0 at -1 to 1 at 1, which is the slope of `sparse_plus`."""
    return clip(floats(x) + 1, 0, 2) / 2


@public
def squareplus(x: TensorLike, b: float = 4) -> Tensor:
    """`(x + √(x² + b)) / 2`, arranged so that the sum cannot cancel."""
    x = floats(x)
    wide = widened(x)
    above, size = where(wide > 0, wide, 0), where(wide > 0, wide, -wide)
    return tensor(above + divide_no_nan(b / 2, sqrt(wide * wide + b) + size), x.dtype)


@public
def threshold(x: TensorLike, threshold: float, default_value: float) -> Tensor:
    """`x` where it is above `threshold`, else `default_value`."""
    x = floats(x)
    return where(x <= threshold, default_value, x)


@public
def hard_shrink(x: TensorLike, threshold: float = 0.5) -> Tensor:
    """`x`, or 0 where its size is at most `threshold`."""
    x = floats(x)
    return where(abs(x) <= threshold, 0, x)


@public
def soft_shrink(x: TensorLike, threshold: float = 0.5) -> Tensor:
    """`x`, moved towards 0 by up to `threshold`."""
    x = floats(x)
    return where(abs(x) <= threshold, 0, where(x > 0, x - threshold, x + threshold))


@public
def tanh_shrink(x: TensorLike) -> Tensor:
    """`x - tanh(x)`."""
    x = floats(x)
    wide = widened(x)
    return tensor(wide - tanh(wide), x.dtype)


@public
def glu(x: TensorLike, axis: int = -1) -> Tensor:
    """The first half of an axis times the sigmoid of the second."""
    values, gates = split(floats(x), 2, axis)
    return values * sigmoid(gates)


@public
def softmax(x: TensorLike, axis: Axes = -1) -> Tensor:
    """`exp(x)`, scaled to sum to 1 over one or more axes."""
    x = floats(x)
    axes = many_axes(axis, x.ndim)
    if len(axes) == 1:
        return fused.softmax(x, axis=-1 if axes[0] == x.ndim - 1 else axes[0])
    last = range(x.ndim - len(axes), x.ndim)
    moved = moveaxis(x, axes, last)
    rows = reshape(moved, (*moved.shape[: last.start], math.prod(moved.shape[last.start :])))
    return moveaxis(reshape(softmax(rows), moved.shape), last, axes)


@public
def log_softmax(x: TensorLike, axis: Axes = -1) -> Tensor:
    """`log(softmax(x))`."""
    x = floats(x)
    wide = widened(x)
    shifted = wide - reductions.finite_peak(wide, axis)
    return tensor(shifted - log(reductions.sum(exp(shifted), axis, keepdims=True)), x.dtype)


@public
def sparsemax(x: TensorLike, axis: int = -1) -> Tensor:
    """The probabilities along an axis that are nearest to `x`. Those of its smaller values are exactly 0."""
    x = floats(x)
    wide = widened(moveaxis(x, axis, -1))
    shifted = wide - reductions.finite_peak(wide, -1)
    sums = reductions.cumsum(-sort(-primitives.stop_gradient(shifted)), -1)
    are_left_out = shifted <= reductions.max((sums - 1) / (arange(wide.shape[-1]) + 1), -1, keepdims=True)
    # The same level once more, in a form whose gradient needs no sorting.
    total, count = (reductions.sum(v, -1, keepdims=True) for v in (where(are_left_out, 0, shifted), ~are_left_out))
    return moveaxis(tensor(where(are_left_out, 0, relu(shifted - (total - 1) / count)), x.dtype), -1, axis)


swish, hard_swish = silu, hard_silu

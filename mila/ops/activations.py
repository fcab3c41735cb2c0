"""The nonlinearities. Values and gradients stay finite for large inputs of either sign."""

from mila import dtypes
from mila.graph import Tensor, TensorLike, elementwise, public
from mila.graph.op import Gradients, composite, same_as_input
from mila.graph.tensor import Activation
from mila.ops import fused, reductions
from mila.ops.arithmetic import clip, maximum
from mila.ops.functions import exp, expm1, log, log1p
from mila.ops.joining import split
from mila.ops.logic import where
from mila.ops.operands import Axes, floats, many_axes, tensor, widened
from mila.ops.shapes import moveaxis, reshape

__all__ = [
    "celu",
    "elu",
    "glu",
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
    "softmax",
    "softplus",
    "softsign",
    "swish",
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
    return moveaxis(reshape(softmax(reshape(moved, (*moved.shape[: last.start], -1))), moved.shape), last, axes)


@public
def log_softmax(x: TensorLike, axis: Axes = -1) -> Tensor:
    """`log(softmax(x))`."""
    x = floats(x)
    wide = widened(x)
    shifted = wide - reductions.finite_peak(wide, axis)
    return tensor(shifted - log(reductions.sum(exp(shifted), axis, keepdims=True)), x.dtype)


swish, hard_swish = silu, hard_silu

"""The activation functions, which layers take by name."""

from collections.abc import Callable
from typing import TypeAlias

from mila import checks, ops, registry
from mila.graph import PUBLIC_OPS, Tensor, TensorLike
from mila.ops import tanh
from mila.ops.activations import *  # noqa: F403
from mila.registry.family import Family, Identifier, offered_by

__all__ = ["deserialize", "exponential", "gelu", "get", "linear", "mish", "relu", "serialize", "tanh"]
__all__ += ops.activations.__all__

Activation: TypeAlias = Callable[[Tensor], Tensor]
ActivationLike: TypeAlias = Identifier[Activation]


def linear(x: TensorLike) -> TensorLike:
    """The input, unchanged."""
    return x


def relu(x: TensorLike, negative_slope: float = 0.0, max_value: float | None = None, threshold: float = 0.0) -> Tensor:
    """`x` above `threshold`, capped at `max_value`, and `negative_slope * (x - threshold)` below it."""
    y = ops.where(ops.less_equal(x, threshold), 0, x) if threshold else ops.relu(x)
    if max_value is not None:
        y = ops.clip(y, 0, checks.number("relu", "max_value", max_value, "[0, inf]"))
    return y - negative_slope * ops.relu(ops.subtract(threshold, x)) if negative_slope else y


def gelu(x: TensorLike, approximate: bool = False) -> Tensor:
    """`x` times the normal distribution function of `x`. Unlike `ops.gelu`, it is exact by default."""
    return ops.gelu(x, approximate)


def exponential(x: TensorLike) -> Tensor:
    """`exp(x)`."""
    return ops.exp(x)


def mish(x: TensorLike) -> Tensor:
    """`x * tanh(softplus(x))`."""
    return ops.multiply(x, tanh(ops.softplus(x)))


_FAMILY = Family[Activation](
    "activations",
    offered_by(globals()),
    "activation",
    "An activation must be a name, a callable or None, but got {!r}.",
    default=linear,
    doc="The function of this name or config. A callable is returned as it is, and None means `linear`.",
)
get, serialize, deserialize = _FAMILY.get, _FAMILY.serialize, _FAMILY.deserialize
registry.register_builtins("ops", PUBLIC_OPS)  # Any op can be an activation, and `ops.gelu` is not the `gelu` here.

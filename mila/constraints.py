"""Projections that an optimizer applies to a weight after each update."""

from collections.abc import Callable
from typing import TypeAlias

from mila import checks, config, ops
from mila.graph import Tensor, TensorLike
from mila.ops.operands import Axes, floats, tensor, widened
from mila.registry.configurable import Configurable
from mila.registry.family import Family, Identifier, subclasses_in

Projection: TypeAlias = Callable[[Tensor], Tensor]
ConstraintLike: TypeAlias = Identifier[Projection]


class Constraint(Configurable):
    """The base class. A subclass defines `__call__(w)`, which gives the weight's new value."""

    def __call__(self, w: TensorLike) -> Tensor:
        if hasattr(self, "call"):
            raise TypeError(f"{type(self).__name__} defines `call`, which nothing calls. Name it `__call__`.")
        return tensor(w)


def _rescaled(w: TensorLike, axis: Axes, wanted: Callable[[Tensor], TensorLike]) -> Tensor:
    """Gives the vectors along `axis` the norms that `wanted` makes of their present ones."""
    w = floats(w)
    norms = ops.norm(widened(w), axis=axis, keepdims=True)
    return tensor(w * (wanted(norms) / (config.epsilon() + norms)), w.dtype)


class NonNeg(Constraint):
    """Sets negative elements to zero."""

    def __call__(self, w: TensorLike) -> Tensor:
        return ops.maximum(w, 0)


class MaxNorm(Constraint):
    """Shrinks the vectors along `axis` to a norm of at most `max_value`."""

    def __init__(self, max_value: float = 2, axis: Axes = 0) -> None:
        self.max_value = checks.number(self, "max_value", max_value, "[0, inf]")
        self.axis = axis

    def __call__(self, w: TensorLike) -> Tensor:
        return _rescaled(w, self.axis, lambda norms: ops.minimum(norms, self.max_value))


class UnitNorm(Constraint):
    """Scales the vectors along `axis` to a norm of 1."""

    def __init__(self, axis: Axes = 0) -> None:
        self.axis = axis

    def __call__(self, w: TensorLike) -> Tensor:
        return _rescaled(w, self.axis, lambda norms: 1)


class MinMaxNorm(Constraint):
    """Moves the norms of the vectors along `axis` into a range, by the fraction `rate` of the way."""

    def __init__(self, min_value: float = 0.0, max_value: float = 1.0, rate: float = 1.0, axis: Axes = 0) -> None:
        self.min_value = checks.number(self, "min_value", min_value)
        self.max_value = checks.number(self, "max_value", max_value, f"[{self.min_value}, inf]")
        self.rate = checks.number(self, "rate", rate, "[0, 1]")
        self.axis = axis

    def __call__(self, w: TensorLike) -> Tensor:
        def wanted(norms: Tensor) -> Tensor:
            return self.rate * ops.clip(norms, self.min_value, self.max_value) + (1 - self.rate) * norms

        return _rescaled(w, self.axis, wanted)


max_norm, min_max_norm, non_neg, unit_norm = MaxNorm, MinMaxNorm, NonNeg, UnitNorm

_CLASSES = subclasses_in(globals(), Constraint)
_FAMILY = Family[Projection | None](
    "constraints",
    _CLASSES,
    "constraint",
    "A constraint must be a name or a callable, but got {!r}. Try `MaxNorm(value)`.",
)
get, serialize, deserialize = _FAMILY.get, _FAMILY.serialize, _FAMILY.deserialize
__all__ = sorted([*_CLASSES, "deserialize", "get", "serialize"])

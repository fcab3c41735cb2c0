"""Penalties on weights or activations, which are added to the loss."""

from collections.abc import Callable
from typing import TypeAlias

from mila import checks, ops
from mila.graph import Tensor, TensorLike
from mila.ops.operands import floats, widened
from mila.registry.configurable import Configurable
from mila.registry.family import Family, Identifier, subclasses_in

Penalty: TypeAlias = Callable[[Tensor], Tensor]
RegularizerLike: TypeAlias = Identifier[Penalty]


class Regularizer(Configurable):
    """The base class. A subclass defines `__call__(x)`, which gives a scalar."""

    def __call__(self, x: TensorLike) -> Tensor:
        if hasattr(self, "call"):
            raise TypeError(f"{type(self).__name__} defines `call`, which nothing calls. Name it `__call__`.")
        return ops.zeros(())


class L1(Regularizer):
    """`l1 * sum(|x|)`."""

    def __init__(self, l1: float | None = 0.01) -> None:
        self.l1 = checks.number(self, "l1", 0.01 if l1 is None else l1)

    def __call__(self, x: TensorLike) -> Tensor:
        return self.l1 * ops.sum(ops.abs(widened(floats(x))))


class L2(Regularizer):
    """`l2 * sum(x²)`."""

    def __init__(self, l2: float | None = 0.01) -> None:
        self.l2 = checks.number(self, "l2", 0.01 if l2 is None else l2)

    def __call__(self, x: TensorLike) -> Tensor:
        return self.l2 * ops.sum(ops.square(widened(floats(x))))


class L1L2(Regularizer):
    """The sum of `L1` and `L2`."""

    def __init__(self, l1: float | None = 0.0, l2: float | None = 0.0) -> None:
        self.l1 = checks.number(self, "l1", l1 or 0.0)
        self.l2 = checks.number(self, "l2", l2 or 0.0)

    def __call__(self, x: TensorLike) -> Tensor:
        penalty = L1(self.l1)(x) if self.l1 else ops.zeros(())
        return penalty + L2(self.l2)(x) if self.l2 else penalty


class OrthogonalRegularizer(Regularizer):
    """`factor` times the mean absolute cosine between a matrix's distinct `"rows"` or `"columns"`."""

    def __init__(self, factor: float = 0.01, mode: str = "rows") -> None:
        self.factor = checks.number(self, "factor", factor)
        self.mode = checks.one_of(self, "mode", mode, ("rows", "columns"))

    def __call__(self, inputs: TensorLike) -> Tensor:
        matrix = widened(floats(inputs))
        if matrix.ndim != 2:
            raise ValueError(f"OrthogonalRegularizer needs a matrix, but got shape {matrix.shape}.")
        vectors = ops.normalize(matrix if self.mode == "rows" else matrix.T)
        pairs = len(vectors) * (len(vectors) - 1) / 2
        return self.factor * ops.sum(ops.abs(ops.triu(vectors @ vectors.T, 1))) / max(pairs, 1)


l1, l2, l1_l2, orthogonal_regularizer = L1, L2, L1L2, OrthogonalRegularizer

_CLASSES = subclasses_in(globals(), Regularizer)
_FAMILY = Family[Penalty | None](
    "regularizers",
    _CLASSES | {"l1l2": L1L2},
    "regularizer",
    "A regularizer must be a name or a callable, but got {!r}. Try `L2(factor)`.",
)
get, serialize, deserialize = _FAMILY.get, _FAMILY.serialize, _FAMILY.deserialize
__all__ = sorted([*_CLASSES, "deserialize", "get", "serialize"])

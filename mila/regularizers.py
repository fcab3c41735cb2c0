"""Penalties on weights or activations, which are added to the loss."""

from collections.abc import Callable
from typing import Any, TypeAlias

from mila import checks, ops, registry
from mila.configurable import Configurable
from mila.graph.tensor import Tensor
from mila.ops.operands import TensorLike, floats, widened

__all__ = [
    "L1",
    "L1L2",
    "L2",
    "OrthogonalRegularizer",
    "Regularizer",
    "deserialize",
    "get",
    "l1",
    "l1_l2",
    "l2",
    "orthogonal_regularizer",
    "serialize",
]

RegularizerLike: TypeAlias = Callable[..., Any] | str | dict[str, Any] | None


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
        return (L1(self.l1)(x) if self.l1 else ops.zeros(())) + (L2(self.l2)(x) if self.l2 else 0)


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


def get(identifier: RegularizerLike) -> Any:
    """The regularizer of this name, config or class. Any other callable, or None, is returned as it is."""
    found = registry.resolve(identifier, "regularizers")
    if found is not None and not callable(found):
        raise ValueError(f"A regularizer must be a name or a callable, but got {identifier!r}. Try `L2(factor)`.")
    return found


def serialize(regularizer: Any) -> Any:
    """The config that `deserialize` and `get` take."""
    return registry.serialize(regularizer)


def deserialize(config: Any, custom_objects: dict[str, Any] | None = None) -> Any:
    """The inverse of `serialize`."""
    with registry.custom_object_scope(custom_objects):
        return get(config)


l1, l2, l1_l2, orthogonal_regularizer = L1, L2, L1L2, OrthogonalRegularizer

registry.register_builtins("regularizers", {name: x for name in __all__ if isinstance(x := globals()[name], type)})

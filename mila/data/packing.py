"""The form in which a step gets its batch: `x`, `(x,)`, `(x, y)` or `(x, y, sample_weight)`."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeAlias, TypeVar

from numpy.typing import ArrayLike, NDArray

from mila import tree
from mila.graph import Tensor
from mila.tree import Nested

T = TypeVar("T")
Arrays: TypeAlias = Nested[ArrayLike | None]
Tensors: TypeAlias = Nested[Tensor | None]
Predictions: TypeAlias = Nested[NDArray[Any]]
Data: TypeAlias = Arrays | Iterable[Arrays]
"""Arrays with a row for each sample, or a dataset of batches."""

PARTS = ("x", "y", "sample_weight")


class MaskedWeights(NamedTuple):
    """The sample weights of targets that mila has padded. A step gets them as one tensor that declares the mask.

    A weight of zero would not do alone, since such an entry still counts in the divisor of a loss, and in metrics.
    """

    weights: Any
    mask: Any


def map_masked(function: Callable[[Any, Any], Any], batch: Any) -> Any:
    """The batch with `function(weights, mask)` in the place of each `MaskedWeights`."""

    def is_masked(node: object) -> bool:
        return isinstance(node, MaskedWeights)

    return tree.map_structure(lambda x: function(*x) if is_masked(x) else x, batch, is_leaf=is_masked)


def pack_x_y_sample_weight(x: T, y: T | None = None, sample_weight: T | None = None) -> T | tuple[T | None, ...]:
    """A batch as `train_step` gets it: a tuple without the trailing parts that are None, or `x` alone."""
    if sample_weight is not None:
        return x, y, sample_weight
    if y is not None:
        return x, y
    return (x,) if isinstance(x, tuple | list) else x


def unpack_x_y_sample_weight(data: Nested[T]) -> tuple[Nested[T], Nested[T] | None, Nested[T] | None]:
    """`(x, y, sample_weight)` of a batch, with None for the parts that it lacks."""
    if not isinstance(data, tuple | list):
        return data, None, None
    if not 1 <= len(data) <= len(PARTS):
        raise ValueError(
            f"Expected `x`, `(x, y)` or `(x, y, sample_weight)`, but got {len(data)} parts. "
            "Put several inputs in a tuple or dict of their own: `((x1, x2), y)`."
        )
    parts: list[Any] = [*data, None, None]
    return parts[0], parts[1], parts[2]


def present(nested: object) -> list[Any]:
    """The leaves that are not None."""
    return [leaf for leaf in tree.flatten(nested) if leaf is not None]

"""Dot products within each sample."""

from collections.abc import Sequence
from typing import Any

from mila import ops
from mila.graph import Tensor
from mila.layers.merging.merge import Masks, Merge, Merged

__all__ = ["Dot", "dot"]


class Dot(Merge):
    """For each sample, the dot product of two tensors along `axes`. With `normalize`, their cosine similarity."""

    _count = 2

    def __init__(self, axes: int | Sequence[int], normalize: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if isinstance(axes, Sequence) and len(axes) != 2:
            raise ValueError(f"Dot needs `axes` to be one axis, or one for each input, but got axes={axes}.")
        self.axes = axes
        self.normalize = normalize

    def _merge_function(self, inputs: Sequence[Tensor]) -> Tensor:
        a, b = inputs
        i, j = self.axes if isinstance(self.axes, Sequence) else (self.axes, self.axes)
        if not (0 < abs(i) < a.ndim and 0 < abs(j) < b.ndim and a.shape[i] == b.shape[j]):
            raise ValueError(
                f"{self._owner} needs axes of equal length, other than the batch axis, "
                f"but got axes={self.axes} for shapes {a.shape} and {b.shape}."
            )
        a, b = ops.moveaxis(a, i, -1), ops.moveaxis(b, j, 1)
        if self.normalize:
            a, b = ops.normalize(a, axis=-1), ops.normalize(b, axis=1)
        product = ops.reshape(a, (len(a), -1, a.shape[-1])) @ ops.reshape(b, (*b.shape[:2], -1))
        kept = a.shape[1:-1] + b.shape[2:]
        return ops.reshape(product, (len(a), *kept) if kept else (len(a), 1))

    def compute_mask(self, inputs: Sequence[Tensor], mask: Masks = None) -> None:
        return None


def dot(inputs: Sequence[Merged], axes: int | Sequence[int] = -1, **kwargs: Any) -> Merged:
    """Calls a new `Dot` layer."""
    return Dot(axes, **kwargs)(inputs)

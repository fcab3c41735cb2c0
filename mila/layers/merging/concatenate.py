"""Joining tensors along an axis."""

from collections.abc import Sequence
from typing import Any

from mila import ops
from mila.graph import Tensor
from mila.graph.padding import is_followed
from mila.layers.merging.merge import Masks, Merge, Merged
from mila.ops.masking import is_lost

__all__ = ["Concatenate", "concatenate"]


class Concatenate(Merge):
    """Joins a list of tensors along one axis."""

    def __init__(self, axis: int = -1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.axis = axis

    def _merge_function(self, inputs: Sequence[Tensor]) -> Tensor:
        return ops.concatenate(inputs, axis=self.axis)

    def compute_mask(self, inputs: Sequence[Tensor], mask: Masks = None) -> Tensor | None:
        """Where this gives None, masks pass as they do through `ops.concatenate`."""
        if not mask or all(one is None for one in mask) or any(map(is_lost, inputs)):
            return None
        joins_features = self.axis in (-1, inputs[0].ndim - 1)
        if joins_features and any(one is None for one in mask) and is_followed():
            return None
        columns = [_with_last_axis(one, x) for x, one in zip(inputs, mask, strict=True)]
        return ops.any(ops.concatenate(columns, axis=self.axis), axis=-1)


def _with_last_axis(mask: Tensor | None, x: Tensor) -> Tensor:
    """The mask of `x` at the rank of `x`. Without one, every step counts."""
    if mask is None:
        return ops.ones_like(x[..., :1], "bool")
    return mask if mask.ndim == x.ndim else mask[..., None]


def concatenate(inputs: Sequence[Merged], axis: int = -1, **kwargs: Any) -> Merged:
    """Calls a new `Concatenate` layer."""
    return Concatenate(axis, **kwargs)(inputs)

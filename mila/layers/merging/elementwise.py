"""Layers that combine a list of tensors element by element."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from mila import ops
from mila.graph import Tensor
from mila.layers.masks import with_mask
from mila.layers.merging.merge import Masks, Merge, Merged
from mila.ops.masking import declared_mask

__all__ = [
    "Add",
    "Average",
    "Maximum",
    "Minimum",
    "Multiply",
    "Subtract",
    "add",
    "average",
    "maximum",
    "minimum",
    "multiply",
    "subtract",
]


class _Elementwise(Merge):
    def _checked(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """An input of lower rank gains its new axes just after the batch axis."""
        rank = max(x.ndim for x in super()._checked(inputs))
        return [x[:, *[None] * (rank - x.ndim)] if 0 < x.ndim < rank else x for x in inputs]


class _OfRealSteps(_Elementwise):
    """Its `_merge_function` finds each mask on its input."""

    def call(self, inputs: Sequence[Tensor], mask: Masks = None) -> Tensor:
        inputs = self._checked(inputs)
        if mask:
            inputs = [with_mask(x, kept) for x, kept in zip(inputs, mask, strict=True)]
        return self._merge_function(inputs)


def _columns(inputs: Sequence[Tensor]) -> list[tuple[Tensor, Tensor | None]]:
    """Each input, with a mask that broadcasts to it."""
    return [(x, None if (mask := declared_mask(x)) is None else ops.expand_dims(mask, -1)) for x in inputs]


def _pick(better: Callable[..., Tensor], inputs: Sequence[Tensor]) -> Tensor:
    """The best of the inputs at each position, among those that are not masked there."""
    (best, found), *others = _columns(inputs)
    for x, mask in others:
        x = x if mask is None else ops.where(mask, x, best)
        best = better(best if found is None else ops.where(found, best, x), x)
        found = None if found is None or mask is None else found | mask
    return best


class Add(_Elementwise):
    """The sum of a list of tensors."""

    def _merge_function(self, inputs: Sequence[Tensor]) -> Tensor:
        return reduce(operator.add, inputs)


class Subtract(_Elementwise):
    """The first of two tensors less the second."""

    _count = 2

    def _merge_function(self, inputs: Sequence[Tensor]) -> Tensor:
        return ops.subtract(*inputs)


class Average(_Elementwise):
    """The mean of a list of tensors."""

    def _merge_function(self, inputs: Sequence[Tensor]) -> Tensor:
        return ops.divide(reduce(operator.add, inputs), len(inputs))


class Multiply(_OfRealSteps):
    """The product of a list of tensors. Masked steps are left out, and give zero where all inputs are masked."""

    def _merge_function(self, inputs: Sequence[Tensor]) -> Tensor:
        factors = [x if kept is None else ops.where(kept, x, 1) for x, kept in _columns(inputs)]
        product = reduce(operator.mul, factors)
        kept = self.compute_mask(inputs, list(map(declared_mask, inputs)))
        return product if kept is None else ops.where(ops.expand_dims(kept, -1), product, 0)


class Maximum(_OfRealSteps):
    """The largest of a list of tensors at each position. Masked steps are left out."""

    def _merge_function(self, inputs: Sequence[Tensor]) -> Tensor:
        return _pick(ops.maximum, inputs)


class Minimum(_OfRealSteps):
    """The smallest of a list of tensors at each position. Masked steps are left out."""

    def _merge_function(self, inputs: Sequence[Tensor]) -> Tensor:
        return _pick(ops.minimum, inputs)


def add(inputs: Sequence[Merged], **kwargs: Any) -> Merged:
    """Calls a new `Add` layer."""
    return Add(**kwargs)(inputs)


def subtract(inputs: Sequence[Merged], **kwargs: Any) -> Merged:
    """Calls a new `Subtract` layer."""
    return Subtract(**kwargs)(inputs)


def average(inputs: Sequence[Merged], **kwargs: Any) -> Merged:
    """Calls a new `Average` layer."""
    return Average(**kwargs)(inputs)


def multiply(inputs: Sequence[Merged], **kwargs: Any) -> Merged:
    """Calls a new `Multiply` layer."""
    return Multiply(**kwargs)(inputs)


def maximum(inputs: Sequence[Merged], **kwargs: Any) -> Merged:
    """Calls a new `Maximum` layer."""
    return Maximum(**kwargs)(inputs)


def minimum(inputs: Sequence[Merged], **kwargs: Any) -> Merged:
    """Calls a new `Minimum` layer."""
    return Minimum(**kwargs)(inputs)

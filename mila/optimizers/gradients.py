"""One step's gradients on their way to the update."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from mila import ops
from mila.graph import faults, primitives
from mila.graph.sharing import Share
from mila.graph.tensor import Tensor
from mila.graph.variable import Variable

LARGEST_FACTOR = 1e18
"""The limit of a gradient and of a learning rate, within which float32 holds their squares and their product."""


class Gradients:
    """`scale * tensor` for each tensor. The product is put off, since a fused update takes it for free."""

    def __init__(self, tensors: Sequence[Tensor], scale: Any = None) -> None:
        self.tensors, self.scale = list(tensors), scale

    def scaled(self) -> list[Tensor]:
        return self.tensors if self.scale is None else [tensor * self.scale for tensor in self.tensors]

    def weighted(self, share: Share | None) -> "Gradients":
        """Such that the plain mean over the ranks is the batch's gradient. Even shares need no weighting."""
        if share is None or share.batch % share.ranks == 0:
            return self
        return Gradients([tensor * (share.weight * share.ranks) for tensor in self.tensors], self.scale)

    def rescale(self, factor: Any) -> None:
        self.scale = factor if self.scale is None else self.scale * factor

    @cached_property
    def _sum_of_squares(self) -> Any:
        return _sum_of_squares(self.tensors)

    def are_finite(self) -> Tensor:
        return ops.less(self._sum_of_squares, float("inf"))

    def require_finite(self, weights: Sequence[Variable]) -> None:
        """Where clipping has taken their norm, that tells as much and saves reading them again."""
        if "_sum_of_squares" in vars(self):
            faults.require_finite([("The gradients' squared norm", self._sum_of_squares)])
        else:
            names = (f"The gradient of '{weight.path}'" for weight in weights)
            faults.require_finite(zip(names, self.tensors, strict=True), LARGEST_FACTOR)

    def clip_global_norm(self, limit: float) -> None:
        norm = ops.sqrt(self._sum_of_squares)
        self.rescale(_shrinkage(norm if self.scale is None else norm * self.scale, limit))

    def with_clipped_norms(self, limit: float) -> "Gradients":
        return Gradients([g * _shrinkage(ops.sqrt(_sum_of_squares([g])), limit) for g in self.scaled()])

    def with_clipped_values(self, limit: float) -> "Gradients":
        return Gradients([ops.clip(g, -limit, limit) for g in self.scaled()])


def _sum_of_squares(tensors: Sequence[Tensor]) -> Any:
    if all(tensor.dtype == "float32" for tensor in tensors):
        return primitives.sum_of_squares(*tensors)
    return sum(ops.sum(ops.square(tensor)) for tensor in tensors)


def _shrinkage(norm: Tensor, limit: float) -> Tensor:
    return ops.divide(limit, ops.maximum(norm, limit))

"""One step's gradients on their way to the update."""

import warnings
from collections.abc import Sequence
from functools import cached_property

from mila import dtypes, ops
from mila.graph import Tensor, TensorLike, Variable, faults, primitives, sharing
from mila.graph.scope import scope
from mila.graph.shards import Shard

LARGEST_FACTOR = 1e18
"""The limit of a gradient and of a learning rate, within which float32 holds their squares and their product."""


class Gradients:
    """`scale * tensor` for each weight. The product is put off, since a fused update takes it for free.

    If the weights are shards, norms are still those of the whole gradients, and the same on all ranks.
    """

    def __init__(self, weights: Sequence[Variable], tensors: list[Tensor], scale: Tensor | float | None = None) -> None:
        self.weights, self.tensors, self.scale = weights, tensors, scale

    def scaled(self) -> list[Tensor]:
        return self.tensors if self.scale is None else [tensor * self.scale for tensor in self.tensors]

    def rescale(self, factor: Tensor | float) -> None:
        self.scale = factor if self.scale is None else self.scale * factor

    @cached_property
    def _sum_of_squares(self) -> Tensor:
        return self._over_shards([_sum_of_squares(self.tensors)])[0]

    @property
    def _are_shards(self) -> bool:
        return bool(self.weights) and isinstance(self.weights[0], Shard)

    def _over_shards(self, sums: list[Tensor]) -> list[Tensor]:
        return sharing.summed(sums) if self._are_shards else sums

    def are_finite(self) -> Tensor:
        return ops.less(self._sum_of_squares, float("inf"))

    def require_finite(self) -> None:
        """Where clipping has taken their norm, that tells as much and saves reading them again.

        An eager check raises at once, so for shards it must be of the norm, on which the ranks agree.
        """
        if "_sum_of_squares" in vars(self) or (self._are_shards and scope.trace is None):
            faults.require_finite([("The gradients' squared norm", self._sum_of_squares)])
        else:
            names = (f"The gradient of '{weight.path}'" for weight in self.weights)
            faults.require_finite(zip(names, self.tensors, strict=True), LARGEST_FACTOR)

    def clipped(self, each_norm: float | None, each_value: float | None, global_norm: float | None) -> "Gradients":
        """Within the first of these limits that is set. A global norm changes only `scale`, and does so in place."""
        if each_norm:
            scaled = self.scaled()
            squares = self._over_shards([_sum_of_squares([g]) for g in scaled])
            tensors = [g * _shrinkage(ops.sqrt(total), each_norm) for g, total in zip(scaled, squares, strict=True)]
            return Gradients(self.weights, tensors)
        if each_value:
            return Gradients(self.weights, [ops.clip(g, -each_value, each_value) for g in self.scaled()])
        if global_norm:
            norm = ops.sqrt(self._sum_of_squares)
            self.rescale(_shrinkage(norm if self.scale is None else norm * self.scale, global_norm))
        return self


def _sum_of_squares(tensors: Sequence[Tensor]) -> Tensor:
    if all(tensor.dtype == "float32" for tensor in tensors):
        return primitives.sum_of_squares(*tensors)
    return ops.convert_to_tensor(sum(ops.sum(ops.square(tensor)) for tensor in tensors))


def _shrinkage(norm: Tensor, limit: float) -> Tensor:
    return ops.divide(limit, ops.maximum(norm, limit))


def checked(gradients: list[TensorLike | None], weights: list[Variable]) -> Gradients:
    """Those of a user's gradients that exist, in at least float32."""
    if len(gradients) != len(weights) or not all(isinstance(weight, Variable) for weight in weights):
        kinds = ", ".join(sorted({type(weight).__name__ for weight in weights})) or "none"
        raise ValueError(
            f"{scope.owner} needs one Variable for each gradient, but got {len(gradients)} gradients and "
            f"{len(weights)} weights ({kinds}). Call `apply(gradients, model.trainable_variables)`."
        )
    found: dict[Variable, Tensor] = {}
    for gradient, weight in zip(gradients, weights, strict=True):
        if weight in found:
            raise ValueError(f"{scope.owner} got '{weight.path}' twice. List a shared weight only once.")
        if gradient is not None:
            found[weight] = ops.convert_to_tensor(gradient, dtypes.accumulator(weight.dtype))
            if found[weight].shape != weight.shape:
                raise ValueError(
                    f"{scope.owner} got a gradient of shape {found[weight].shape} for '{weight.path}', which has "
                    f"shape {weight.shape}. Pass the gradients in the order of their weights."
                )
    if missing := [weight.path for weight in weights if weight not in found]:
        message = (
            f"{scope.owner} got no gradients for {missing}, so the loss does not depend on them. Check that it is "
            "computed from the model's outputs with differentiable ops, or freeze the weights that it does not use."
        )
        if not found:
            raise ValueError(message)
        warnings.warn(message, stacklevel=3)
    return Gradients(list(found), list(found.values()))

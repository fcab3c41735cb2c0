"""The terms that layers add to the loss while they are called."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from mila import dtypes, naming, ops, tree
from mila.graph import Tensor
from mila.graph.scope import require_unrolled, scope
from mila.layers.conversion import to_tensor
from mila.layers.parts import Part
from mila.layers.symbolic import KerasTensor
from mila.layers.tracking import layers_from

if TYPE_CHECKING:
    from mila.layers.layer import Layer


class AddedLosses(Part):
    """They belong to the last call and are no setting, so no trace depends on them."""

    is_copied = False
    terms: tuple[Tensor, ...] = ()

    def add(self, loss: Any) -> None:
        terms = loss if isinstance(loss, list | tuple) else [loss]
        if any(isinstance(term, KerasTensor) or callable(term) for term in terms):
            owner = naming.owner(self.layer)
            raise ValueError(f"{owner} can add only tensors to the loss. Call `add_loss` in a layer's `call`.")
        require_unrolled("adds a loss")
        tensors = (to_tensor(term, None) for term in terms)
        counted = tuple(x if scope.condition is None else ops.where(scope.condition, x, 0) for x in tensors)
        if scope.stateless and scope.stateless.collect_losses and scope.stateless.trace is scope.trace:
            scope.stateless.losses += counted
        self.terms += counted
        _with_terms.add(self)


_with_terms: WeakSet[AddedLosses] = WeakSet()
"""Most programs add no losses, and their calls need not look through their layers."""


def of_last_call(model: Layer) -> list[Tensor]:
    terms = (term for layer in layers_from(model) for term in AddedLosses.of(layer).terms)
    visible = () if scope.trace is None else (scope.trace, *scope.trace.lineage)
    return [term for term in terms if term.trace is None or term.trace in visible]


def clear(model: Layer) -> None:
    """A trace always looks through the layers, and so comes to depend on which there are."""
    if not (_with_terms or scope.trace):
        return
    for added in map(AddedLosses.of, layers_from(model)):
        if added.terms:
            added.terms = ()
            _with_terms.discard(added)


def take_traced(layers: Iterable[Layer]) -> bool:
    """Removes the terms that the open trace has added, and tells whether there were any."""
    parts = [part for part in map(AddedLosses.of, layers) if any(x.trace is scope.trace for x in part.terms)]
    for part in parts:
        part.terms = tuple(x for x in part.terms if x.trace is not scope.trace)
    return bool(parts)


def penalize_activity(layer: Layer, outputs: Any) -> None:
    """The penalty of each output counts for one sample."""
    if layer.activity_regularizer is None or not layer._penalizes_outputs:
        return
    for output in tree.flatten(outputs):
        if isinstance(output, Tensor):
            wide = to_tensor(output, dtypes.accumulator(output.dtype))
            samples = output.shape[0] if output.ndim else 1
            layer.add_loss(layer.activity_regularizer(wide) / max(samples, 1))

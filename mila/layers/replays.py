"""Small eager calls of mila's own layers, once they have become a habit."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mila import tree
from mila.compiler.habits import Habits, are_all_ours
from mila.graph import Tensor
from mila.graph.scope import scope
from mila.layers import added_losses, calling, frame
from mila.layers.bindings import Bindings
from mila.layers.parts import Part
from mila.layers.tracking import layers_from
from mila.registry import marks

if TYPE_CHECKING:
    from mila.layers.layer import Layer

_FLAG = bool | None
_TAKEN_AS_THEY_ARE = frozenset(map(np.dtype, ("float32", "int32", "uint8", "bool")))
_MOST_BYTES = 16 << 20
"""Beyond so much in all its tensors, Python is a small part of a call, and the program would keep its memory."""


class _Activated(NamedTuple):
    """Outputs, and which activation gave each. A program alone would forget that, and losses look for it."""

    outputs: Any
    activations: list[Any]


class Replays(Part):
    is_copied = False

    def __init__(self, layer: Layer) -> None:
        super().__init__(layer)
        self._habits = Habits()

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The outputs, or None if the call must run op by op."""
        inputs, training, inherited = tree.flatten(args), kwargs.get("training"), frame.current().training
        are_flags = isinstance(training, _FLAG) and isinstance(inherited, _FLAG) and kwargs.keys() <= {"training"}
        if not are_flags or not all(map(_is_plain, inputs)):
            return None
        kind = tree.outline(args), training, inherited, marks.in_force()
        habit = self._habits.find(kind, inputs, partial(self._stand_in, args, kwargs))
        result = habit and habit(inputs)
        if not isinstance(result, _Activated):
            return result
        for y, activation in zip(tree.flatten(result.outputs), result.activations, strict=True):
            y.activation = activation
        return result.outputs

    def _stand_in(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[..., Any] | None:
        """A function of the flat inputs to make a habit of, unless a replay might differ from the call."""
        layers = layers_from(self.layer)
        if not are_all_ours(layers) or any(not x.built or Bindings.of(x).has_replacement for x in layers):
            return None
        if scope.tapes and any(weight.ledger for weight in self.layer.weights):  # Its gradient writes variables.
            return None

        def call(*inputs: Tensor) -> Any:
            assert scope.trace is not None
            outputs = calling.run(self.layer, *tree.pack_sequence_as(args, inputs), **kwargs)
            leaves = tree.flatten(outputs)
            is_small = sum(x.spec.nbytes for node in scope.trace.nodes for x in node.results) <= _MOST_BYTES
            are_bare = all(isinstance(y, Tensor) and not (y.padding or y.unrounded) for y in leaves)
            if added_losses.take_traced(layers_from(self.layer)) or not is_small or not are_bare:
                raise ValueError("A program would not do all that this call does.")
            activations = [y.activation for y in leaves]
            return _Activated(outputs, activations) if any(activations) else outputs

        return call


def _is_plain(x: object) -> bool:
    if isinstance(x, Tensor):
        return not (x.padding or x.unrounded or x.activation or x.trace)
    return type(x) is np.ndarray and x.dtype in _TAKEN_AS_THEY_ARE

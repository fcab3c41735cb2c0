"""A recurrent layer in each direction."""

from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import ArrayLike

from mila import checks, ops, tree
from mila.graph import Tensor
from mila.layers.copying import fresh_copy
from mila.layers.core.wrapper import Enclosing
from mila.layers.layer import Shape
from mila.layers.recurrent.rnn import RNN
from mila.tree import Nested

__all__ = ["Bidirectional"]

_MERGES: dict[str | None, Callable[[Any, Any], list[Any]]] = {
    "concat": lambda a, b: [ops.concatenate([a, b], axis=-1)],
    "sum": lambda a, b: [a + b],
    "mul": lambda a, b: [a * b],
    "ave": lambda a, b: [(a + b) / 2],
    None: lambda a, b: [a, b],
}


def _copy_for(layer: RNN, direction: str, **changes: Any) -> RNN:
    copy = fresh_copy(layer, **changes)
    copy.name = f"{direction}_{layer.name.removeprefix('forward_')}"
    if "use_cudnn" in vars(layer):  # No config has it.
        vars(copy)["use_cudnn"] = vars(layer)["use_cudnn"]
    return copy


class Bidirectional(Enclosing):
    """Runs a copy of a recurrent layer forwards and another backwards, and merges their outputs step by step, by
    "concat", "sum", "mul", "ave" or None for both. States are those of the forward layer, then the backward one's,
    and so are the `weights` that it starts from.
    """

    _shared_settings = ("return_sequences", "return_state", "stateful", "dtype_policy")
    _unstored_arguments = ("weights",)

    def __init__(
        self,
        layer: RNN,
        merge_mode: str | None = "concat",
        weights: Sequence[ArrayLike] | None = None,
        backward_layer: RNN | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not isinstance(layer, RNN) or not isinstance(backward_layer, RNN | None):
            raise ValueError(f"{self._owner} wraps recurrent layers, but got {layer!r} and {backward_layer!r}.")
        self.merge_mode = checks.one_of(self, "merge_mode", merge_mode, _MERGES)
        self.forward_layer = _copy_for(layer, "forward")
        self.backward_layer = backward_layer or _copy_for(layer, "backward", go_backwards=not layer.go_backwards)
        checks.one_of(self, "backward_layer.go_backwards", self.backward_layer.go_backwards, [not layer.go_backwards])
        for name in ("return_sequences", "return_state", "stateful"):
            checks.one_of(self, f"backward_layer.{name}", getattr(self.backward_layer, name), [getattr(layer, name)])
        self.return_sequences, self.return_state = layer.return_sequences, layer.return_state
        self.stateful = layer.stateful
        self._first_weights = weights

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "return_sequences":
            self.forward_layer.zero_output_for_mask = self.backward_layer.zero_output_for_mask = value

    @property
    def layer(self) -> RNN:
        """The forward layer."""
        return self.forward_layer

    @property
    def states(self) -> tuple[Any, ...] | None:
        """With `stateful`, the variables that carry the states of both layers."""
        return (*self.forward_layer.states, *self.backward_layer.states) if self.forward_layer.states else None

    def build(self, sequences_shape: Shape, initial_state_shape: Nested[Shape | None] = None) -> None:
        for layer in (self.forward_layer, self.backward_layer):
            if not layer.built:
                layer.build(sequences_shape)
        if self._first_weights:
            self.set_weights(self._first_weights)
            self._first_weights = None

    def reset_state(self) -> None:
        """Makes stateful layers forget the batches so far."""
        self.forward_layer.reset_state()
        self.backward_layer.reset_state()

    reset_states = reset_state

    def call(
        self,
        sequences: Tensor,
        initial_state: Nested[Tensor | None] = None,
        mask: Any = None,
        training: bool | None = None,
    ) -> Nested[Tensor]:
        def run(layer: RNN, states: list[Tensor]) -> Any:
            result = layer(sequences, initial_state=states or None, mask=mask, training=training)
            return result if self.return_state else (result,)

        first = [] if initial_state is None else tree.flatten(initial_state)
        count = len(tree.flatten(self.forward_layer.state_size))
        ahead, *forward_states = run(self.forward_layer, first[:count])
        behind, *backward_states = run(self.backward_layer, first[count:])
        merged = _MERGES[self.merge_mode](ahead, ops.flip(behind, 1) if self.return_sequences else behind)
        results = (*merged, *forward_states, *backward_states)
        return results if len(results) > 1 else results[0]

    def compute_mask(self, inputs: Tensor, mask: Any = None) -> Any:
        mask = self.forward_layer.compute_mask(inputs, mask)
        return mask if self.merge_mode or mask is None else [mask, mask]

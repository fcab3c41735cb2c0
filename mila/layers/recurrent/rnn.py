"""The layers that run a cell along the time axis of (batch, steps, features)."""

from collections.abc import Sequence
from typing import Any, ClassVar

from mila import checks, ops, tree
from mila.graph import Tensor, Variable, padding
from mila.graph.scope import eagerly, scope
from mila.layers import hooks
from mila.layers.core.wrapper import Enclosing
from mila.layers.layer import InputSpec, Layer, Shape
from mila.layers.recurrent import positions
from mila.layers.recurrent.cells import Cell, GRUCell, LSTMCell, SimpleRNNCell
from mila.layers.recurrent.stacked import StackedRNNCells, checked_cell
from mila.layers.recurrent.stepping import as_list, run, zero_states
from mila.layers.weights import Weights
from mila.ops import masking
from mila.registry.configurable import own_arguments
from mila.tree import Nested

__all__ = ["GRU", "LSTM", "RNN", "SimpleRNN"]


class RNN(Enclosing):
    """Runs a cell, or a list of them, through a sequence, and gives the last output or all of them. A cell is a layer
    with a `state_size` whose `call(inputs, states)` returns `(output, new_states)`. With `stateful`, each row of a
    batch starts from the states in which that row of the previous batch ended.
    """

    states: Any = None
    """With `stateful`, the variables that carry the states from batch to batch. They are not among the weights."""

    def __init__(
        self,
        cell: Layer | Sequence[Layer],
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        stateful: bool = False,
        unroll: bool = False,
        zero_output_for_mask: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if isinstance(cell, Sequence):
            cell = StackedRNNCells(cell, dtype=self.dtype_policy)
        self.cell = checked_cell(self, cell)
        self.return_sequences, self.return_state = return_sequences, return_state
        self.go_backwards, self.stateful, self.unroll = go_backwards, stateful, unroll
        self.zero_output_for_mask = zero_output_for_mask
        self.state_size = as_list(self.cell.state_size)
        self.input_spec = InputSpec(ndim=3) if isinstance(self.cell, Cell) else InputSpec(min_ndim=3)

    def build(self, sequences_shape: Shape, initial_state_shape: Nested[Shape | None] = None) -> None:
        batch, _, *features = sequences_shape
        if self.stateful and batch is None:
            raise ValueError(
                f"{self._owner} is stateful, so it needs a fixed batch size. Give one with `Input(batch_shape=...)`."
            )
        if not self.cell.built and hooks.overrides(self.cell, "build"):
            self.cell.build((batch, *features))
        if self.stateful:
            zeros = self.get_initial_state(batch)
            options: dict[str, Any] = {"dtype": self.variable_dtype, "trainable": False, "name": "rnn_state"}
            vars(self)["states"] = tree.map_structure(lambda state: Variable(state, **options), zeros)
            Weights.of(self).carried = tuple(tree.flatten(self.states))
        if isinstance(self.cell, Cell):
            self.input_spec = InputSpec(ndim=3, axes={-1: self.cell.kernel.shape[0]})

    def get_initial_state(self, batch_size: int) -> list[Any]:
        """The states that a sequence starts from by default."""
        return zero_states(self.cell, batch_size, self.compute_dtype)

    def reset_state(self) -> None:
        """Makes a stateful layer forget the batches so far."""
        if variables := Weights.of(self).carried:
            with eagerly():
                first = self.get_initial_state(variables[0].shape[0])
            for variable, value in zip(variables, tree.flatten(first), strict=True):
                variable.assign(value)

    reset_states = reset_state

    def call(
        self, sequences: Tensor, initial_state: Nested[Tensor | None] = None, mask: Any = None, training: bool = False
    ) -> Nested[Tensor]:
        if not sequences.shape[1]:
            raise ValueError(f"{self._owner} needs at least one time step, but got shape {sequences.shape}.")
        mask = self._checked_mask(masking.wanted(self._owner, sequences, tree.flatten(mask)[0]), sequences)
        first = self._first_states(sequences, initial_state)
        last, outputs, states = self.inner_loop(
            sequences=masking.blanked(sequences, mask), initial_state=first, mask=mask, training=training
        )
        if self.stateful:
            for variable, state in zip(Weights.of(self).carried, tree.flatten(states), strict=True):
                variable.assign(ops.stop_gradient(state))
        output = outputs if self.return_sequences else last
        return (output, *states) if self.return_state else output

    def inner_loop(
        self, sequences: Tensor, initial_state: list[Any], mask: Tensor | None, training: bool = False
    ) -> tuple[Tensor, Tensor, list[Any]]:
        """The last output, all outputs and the last states. As in Keras, a subclass may replace it."""
        if self.go_backwards:
            sequences, mask = ops.flip(sequences, 1), None if mask is None else ops.flip(mask, 1)
        outputs, last, states = run(self.cell, sequences, initial_state, mask, training)
        if mask is not None and self.zero_output_for_mask:
            outputs, last = masking.blanked(outputs, mask), masking.blanked(last, mask[:, -1])
        return last, outputs, states

    def compute_mask(self, inputs: Tensor, mask: Any = None) -> Tensor:
        mask = tree.flatten(mask)[0] if self.return_sequences else None
        return ops.flip(mask, 1) if mask is not None and self.go_backwards and padding.is_followed() else mask

    def _checked_mask(self, mask: Tensor | None, sequences: Tensor) -> Tensor | None:
        if mask is not None and mask.shape not in (sequences.shape[:2], (*sequences.shape[:2], 1)):
            raise ValueError(f"{self._owner} expected a mask of shape {sequences.shape[:2]}, but got {mask.shape}.")
        return None if mask is None else ops.reshape(ops.cast(mask, "bool"), sequences.shape[:2])

    def _default_states(self, sequences: Tensor) -> list[Any]:
        return self.get_initial_state(sequences.shape[0])

    def _first_states(self, sequences: Tensor, given: Any) -> Any:
        batch = sequences.shape[0]
        if self.stateful and scope.share is not None and scope.share.ranks > 1:
            raise ValueError(f"{self._owner} is stateful, so ranks cannot share its batches. Train in one process.")
        if self.stateful and (fixed := Weights.of(self).carried[0].shape[0]) != batch:
            raise ValueError(
                f"{self._owner} is stateful and was built for batches of {fixed}, but got one of {batch}. "
                f"Use batch_size={fixed}, and a number of samples that it divides."
            )
        default = self.states if self.stateful else self._default_states(sequences)
        states = tree.flatten(default if given is None else given)
        expected, found = [state.shape for state in tree.flatten(default)], [state.shape for state in states]
        if found != expected:
            raise ValueError(f"{self._owner} expected an `initial_state` of shapes {expected}, but got {found}.")
        return tree.pack_sequence_as(default, [ops.cast(state, self.compute_dtype) for state in states])


class BuiltInRNN(RNN):
    """An `RNN` that makes its own cell, and shows that cell's settings as its own."""

    _cell_class: ClassVar[type]
    _cell_name: ClassVar[str]
    _positions: ClassVar[tuple[str, ...]]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kwargs = positions.by_name(self, self._positions, args, kwargs)
        use_cudnn = checks.one_of(self, "use_cudnn", kwargs.pop("use_cudnn", "auto"), ("auto", True, False))
        checks.one_of(self, "implementation", kwargs.pop("implementation", 2), (0, 1, 2))
        settings = {name: kwargs.pop(name) for name in self._cell_settings() if name in kwargs}
        shared = {name: kwargs[name] for name in ("dtype", "trainable") if name in kwargs}
        super().__init__(self._cell_class(**settings, **shared, name=self._cell_name), **kwargs)
        if "use_cudnn" in self._positions:
            self.use_cudnn = use_cudnn

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._shared_settings = (*cls._cell_settings(), "dtype_policy")

    @classmethod
    def _cell_settings(cls) -> list[str]:
        return [name for name in own_arguments(cls._cell_class) if name not in own_arguments(Layer)]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.cell, name) if name in self._cell_settings() else super().__getattribute__(name)

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        if "cell" not in config:
            return config
        settings = config.pop("cell")["config"]
        return config | {name: settings[name] for name in self._cell_settings()}


class SimpleRNN(BuiltInRNN):
    """A recurrent layer without gates. It takes the arguments of `SimpleRNNCell` and of `RNN`."""

    _cell_class, _cell_name = SimpleRNNCell, "simple_rnn_cell"
    _positions = positions.SIMPLE_RNN


class LSTM(BuiltInRNN):
    """Long short-term memory. It takes the arguments of `LSTMCell` and of `RNN`. With the default
    activations and no `recurrent_dropout`, all time steps are one operation.
    """

    _cell_class, _cell_name = LSTMCell, "lstm_cell"
    _positions = positions.LSTM


class GRU(BuiltInRNN):
    """A gated recurrent unit. It takes the arguments of `GRUCell` and of `RNN`. With the default
    activations, `reset_after` and no `recurrent_dropout`, all time steps are one operation.
    """

    _cell_class, _cell_name = GRUCell, "gru_cell"
    _positions = positions.GRU

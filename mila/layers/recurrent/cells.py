"""One time step of each built-in recurrent layer."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any, ClassVar

import numpy as np

from mila import activations, ambient, checks, ops, random
from mila.activations import ActivationLike
from mila.graph import Tensor, Variable
from mila.initializers import Filler, InitializerLike
from mila.layers.bindings import bound
from mila.layers.layer import ConstraintLike, Layer, RegularizerLike, Shape
from mila.layers.recurrent import positions
from mila.layers.recurrent.stepping import Run, as_list, in_steps
from mila.ops.fused import linear
from mila.ops.structured import recurrence
from mila.tree import Nested

__all__ = ["GRUCell", "LSTMCell", "SimpleRNNCell"]

_masks: ContextVar[Mapping[tuple[Any, ...], Tensor | None]] = ContextVar("dropout masks", default=MappingProxyType({}))
"""Those of the sequences that cells are in, by cell, setting and shape."""


class Cell(Layer):
    """Projects its input, and combines that with its states in `_step`. The first state is also the output."""

    bias_initializer: Filler
    _gates: ClassVar[int] = 1
    _input_product = bound(linear, "kernel", "_input_bias")
    _recurrent_product = bound(linear, "recurrent_kernel", "_recurrent_bias")

    def __init__(
        self,
        units: int,
        activation: ActivationLike = "tanh",
        use_bias: bool = True,
        kernel_initializer: InitializerLike = "glorot_uniform",
        recurrent_initializer: InitializerLike = "orthogonal",
        bias_initializer: InitializerLike = "zeros",
        kernel_regularizer: RegularizerLike = None,
        recurrent_regularizer: RegularizerLike = None,
        bias_regularizer: RegularizerLike = None,
        kernel_constraint: ConstraintLike = None,
        recurrent_constraint: ConstraintLike = None,
        bias_constraint: ConstraintLike = None,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        checks.one_of(self, "implementation", kwargs.pop("implementation", 2), (0, 1, 2))
        super().__init__(**kwargs)
        self.units = self.output_size = checks.integer(self, "units", units)
        self.state_size: Any = self.units
        self.activation = activations.get(activation)
        self.use_bias = use_bias
        self._configure("kernel", kernel_initializer, kernel_regularizer, kernel_constraint)
        self._configure("recurrent", recurrent_initializer, recurrent_regularizer, recurrent_constraint)
        self._configure("bias", bias_initializer, bias_regularizer, bias_constraint)
        self.dropout = checks.number(self, "dropout", dropout, "[0, 1)")
        self.recurrent_dropout = checks.number(self, "recurrent_dropout", recurrent_dropout, "[0, 1)")
        self.seed = seed
        self.seed_generator = random.SeedGenerator(seed)

    def build(self, input_shape: Shape) -> None:
        width = self._gates * self.units
        self.kernel = self._add_configured("kernel", (input_shape[-1], width))
        self.recurrent_kernel = self._add_configured("recurrent_kernel", (self.units, width), role="recurrent")
        self.bias = self._add_bias(width) if self.use_bias else None

    def get_initial_state(self, batch_size: int) -> list[Any]:
        """Zeros for each state."""
        return [ops.zeros((batch_size, size), self.compute_dtype) for size in as_list(self.state_size)]

    def call(
        self, inputs: Tensor, states: Tensor | Sequence[Tensor], training: bool = False
    ) -> tuple[Tensor, Nested[Tensor]]:
        before = as_list(states)
        new = self._step(self._project(inputs, training), self._kept(before[0], training), *before)
        return new[0], new if isinstance(states, list | tuple) else new[0]

    def run_sequence(self, sequences: Tensor, states: list[Any], mask: Tensor | None, training: bool) -> Run:
        projected, kept = self._project(sequences, training), self._kept(states[0], training)
        if kept is None and self._fuses:
            outputs, *states = self._fused(projected, mask, *states)
            return outputs, states[0], states

        def step(x: Tensor, states: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
            new = self._step(x, kept, *states)
            return new[0], new

        return in_steps(step, projected, states, mask)

    def get_dropout_mask(self, step_input: Tensor) -> Tensor | None:
        """The factors by which dropout multiplies the input of a step. An `RNN` has the same for all steps."""
        return self._dropout_factors("dropout", step_input)

    def get_recurrent_dropout_mask(self, step_input: Tensor) -> Tensor | None:
        """The same for the first state."""
        return self._dropout_factors("recurrent_dropout", step_input)

    def _dropout_factors(self, setting: str, like: Tensor) -> Tensor | None:
        if not (rate := getattr(self, setting)):
            return None
        drawn = _masks.get().get((self, setting, like.shape))
        return self._create_dropout_mask(like, rate) if drawn is None else drawn

    def _create_dropout_mask(self, step_input: Tensor, dropout_rate: float) -> Tensor:
        return random.dropout(ops.ones(step_input.shape, self.compute_dtype), dropout_rate, seed=self.seed_generator)

    def keeping_masks(self, step_input: Tensor, state: Tensor) -> AbstractContextManager[None]:
        """For the steps of a subclass's own `call` in one sequence."""
        likes = {"dropout": step_input, "recurrent_dropout": state}
        drawn: dict[tuple[Any, ...], Tensor | None] = {
            (self, setting, like.shape): self._dropout_factors(setting, like) for setting, like in likes.items()
        }
        return ambient.setting(_masks, {**_masks.get(), **drawn})

    def _project(self, x: Tensor, training: bool) -> Tensor:
        """Of one step, or of all."""
        x, is_step = ops.cast(x, self.kernel.dtype), x.ndim == 2
        if training and self.dropout and (kept := self.get_dropout_mask(x if is_step else x[:, 0])) is not None:
            x = x * (kept if is_step else kept[:, None])
        return self._input_product(x)

    def _kept(self, state: Tensor, training: bool) -> Tensor | None:
        return self.get_recurrent_dropout_mask(state) if training and self.recurrent_dropout else None

    def _recur(self, h: Tensor, kept: Tensor | None) -> Tensor:
        return self._recurrent_product(h if kept is None else h * kept)

    def _add_bias(self, width: int) -> Variable:
        return self._add_configured("bias", (width,))

    @property
    def _input_bias(self) -> Variable | Tensor | None:
        return self.bias

    @property
    def _recurrent_bias(self) -> Tensor | None:
        return None

    @property
    def _fuses(self) -> bool:
        """Whether `_fused` computes the same as `_step` does for each step."""
        return False

    def _fused(self, projected: Tensor, mask: Tensor | None, *states: Tensor) -> Sequence[Tensor]:
        """The outputs of all steps, and then the last states."""
        raise NotImplementedError

    def _step(self, x: Tensor, kept: Tensor | None, *states: Tensor) -> list[Tensor]:
        """The new states, from the projected input. `kept` has the factors of recurrent dropout."""
        raise NotImplementedError


class SimpleRNNCell(Cell):
    """One step of `SimpleRNN`: `h = activation(x @ kernel + h @ recurrent_kernel + bias)`."""

    def _step(self, x: Tensor, kept: Tensor | None, *states: Tensor) -> list[Tensor]:
        return [self.activation(x + self._recur(states[0], kept))]


class GatedCell(Cell):
    def __init__(
        self,
        units: int,
        activation: ActivationLike = "tanh",
        recurrent_activation: ActivationLike = "sigmoid",
        **kwargs: Any,
    ) -> None:
        super().__init__(units, activation, **kwargs)
        self.recurrent_activation = activations.get(recurrent_activation)

    @property
    def _fuses(self) -> bool:
        return self.activation is activations.tanh and self.recurrent_activation is activations.sigmoid


class LSTMCell(GatedCell):
    """One step of `LSTM`, with the states `[h, c]`. It takes `units`, `activation`, `recurrent_activation` and the
    arguments of `SimpleRNNCell`. With `unit_forget_bias`, the forget gate's bias starts at 1.
    """

    _gates = 4
    _lstm = bound(recurrence.lstm, "recurrent_kernel")

    def __init__(self, *args: Any, unit_forget_bias: bool = True, **kwargs: Any) -> None:
        kwargs = positions.by_name(self, positions.LSTM_CELL, args, kwargs)
        unit_forget_bias = kwargs.pop("unit_forget_bias", unit_forget_bias)
        super().__init__(**kwargs)
        self.unit_forget_bias = unit_forget_bias
        self.state_size = [self.units, self.units]

    def _add_bias(self, width: int) -> Variable:
        def initializer(shape: Shape, dtype: str) -> Any:
            bias = np.array(self.bias_initializer(shape, dtype=dtype))
            if self.unit_forget_bias:
                bias[self.units : 2 * self.units] = 1
            return bias

        return self._add_configured("bias", (width,), initializer=initializer)

    def _fused(self, projected: Tensor, mask: Tensor | None, *states: Tensor) -> Any:
        return self._lstm(projected, *states, mask)

    def _step(self, x: Tensor, kept: Tensor | None, *states: Tensor) -> list[Tensor]:
        h, c = states
        gate = self.recurrent_activation
        i, f, g, o = ops.split(x + self._recur(h, kept), 4, axis=-1)
        c = gate(f) * c + gate(i) * self.activation(g)
        return [gate(o) * self.activation(c), c]


class GRUCell(GatedCell):
    """One step of `GRU`. It takes `units`, `activation`, `recurrent_activation` and the arguments of `SimpleRNNCell`.
    With `reset_after`, the reset gate acts after the recurrent product, which then has a bias of its own.
    """

    _gates = 3
    _gru = bound(recurrence.gru, "recurrent_kernel", "_recurrent_bias")

    def __init__(self, *args: Any, reset_after: bool = True, **kwargs: Any) -> None:
        kwargs = positions.by_name(self, positions.GRU_CELL, args, kwargs)
        reset_after = kwargs.pop("reset_after", reset_after)
        super().__init__(**kwargs)
        self.reset_after = reset_after

    def _add_bias(self, width: int) -> Variable:
        return self._add_configured("bias", (2, width) if self.reset_after else (width,))

    @property
    def _input_bias(self) -> Variable | Tensor | None:
        return self.bias[0] if self.bias is not None and self.reset_after else self.bias

    @property
    def _recurrent_bias(self) -> Tensor | None:
        return None if self.bias is None else self.bias[1]

    @property
    def _fuses(self) -> bool:
        return self.reset_after and super()._fuses

    def _fused(self, projected: Tensor, mask: Tensor | None, *states: Tensor) -> Any:
        return self._gru(projected, *states, mask)

    def _step(self, x: Tensor, kept: Tensor | None, *states: Tensor) -> list[Tensor]:
        (h,) = states
        gate = self.recurrent_activation
        xz, xr, xn = ops.split(x, 3, axis=-1)
        if self.reset_after:
            hz, hr, hn = ops.split(self._recur(h, kept), 3, axis=-1)
            candidate = xn + gate(xr + hr) * hn
        else:
            dropped = h if kept is None else h * kept
            cut = 2 * self.units
            hz, hr = ops.split(dropped @ self.recurrent_kernel[:, :cut], 2, axis=-1)
            candidate = xn + (gate(xr + hr) * dropped) @ self.recurrent_kernel[:, cut:]
        z = gate(xz + hz)
        return [z * h + (1 - z) * self.activation(candidate)]

"""LSTMs whose inputs and states are images, and whose products are convolutions."""

from typing import Any, ClassVar

from mila import checks, ops, random
from mila.backend.contracts.structured import window_counts
from mila.backend.core import Ints
from mila.graph import Tensor
from mila.layers.bindings import bound
from mila.layers.layer import InputSpec, Shape
from mila.layers.recurrent import positions
from mila.layers.recurrent.cells import LSTMCell
from mila.layers.recurrent.rnn import BuiltInRNN
from mila.layers.recurrent.stepping import Run
from mila.layers.spatial import known_channels
from mila.ops.channels import data_format_of, from_last, to_last
from mila.ops.structured import geometry, windows
from mila.ops.structured.geometry import IntOrInts, per_axis
from mila.tree import Nested

__all__ = ["ConvLSTM1D", "ConvLSTM2D", "ConvLSTM3D"]


class ConvLSTMCell(LSTMCell):
    """The window's settings are for the input. The state is convolved at every pixel, without dilation.

    Dropout gives each gate its own copy of the channels, which is then a group of the convolution.
    """

    rank: ClassVar[int]
    _fuses = False
    _input_product = bound(windows.convolution, "kernel", "bias")
    _recurrent_product = bound(windows.convolution, "recurrent_kernel", None)

    def __init__(
        self,
        filters: int,
        kernel_size: IntOrInts,
        strides: IntOrInts = 1,
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: IntOrInts = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(checks.integer(self, "filters", filters), **kwargs)
        self.filters = self.units
        self.kernel_size = per_axis(self, "kernel_size", kernel_size, self.rank)
        self.strides = per_axis(self, "strides", strides, self.rank)
        self.padding = geometry.padding_mode(self, padding)
        self.data_format = data_format_of(self, data_format)
        self.dilation_rate = per_axis(self, "dilation_rate", dilation_rate, self.rank)

    def build(self, input_shape: Shape) -> None:
        self.lengths = self.lengths_of(input_shape[1:])
        channels = known_channels(self, input_shape, 1 if self.data_format == "channels_first" else -1)
        width = self._gates * self.filters
        self.kernel = self._add_configured("kernel", (*self.kernel_size, channels, width))
        shape = *self.kernel_size, self.filters, width
        self.recurrent_kernel = self._add_configured("recurrent_kernel", shape, role="recurrent")
        self.bias = self._add_bias(width) if self.use_bias else None

    def lengths_of(self, frame: Shape) -> Shape:
        """The shape of one frame, less its channels."""
        return frame[1:] if self.data_format == "channels_first" else frame[:-1]

    def get_initial_state(self, batch_size: int, lengths: Ints | None = None) -> list[Any]:
        """Zeros for frames of these lengths, by default those that it was built for."""
        lengths = lengths or self.lengths
        if None in lengths:
            raise ValueError(f"{self._owner} needs the frames' size for its states. Give it to `Input`.")
        padding = geometry.explicit_padding(self.padding, lengths, self.kernel_size, self.strides, self.dilation_rate)
        counts = window_counts(lengths, self.kernel_size, self.strides, padding, self.dilation_rate)
        shape = (self.filters, *counts) if self.data_format == "channels_first" else (*counts, self.filters)
        return [ops.zeros((batch_size, *shape), self.compute_dtype) for _ in self.state_size]

    def call(self, inputs: Tensor, states: Any, training: bool = False) -> tuple[Tensor, Nested[Tensor]]:
        _, output, new = self.run_sequence(ops.expand_dims(inputs, 1), states, None, training)
        return output, new

    def run_sequence(self, sequences: Tensor, states: list[Any], mask: Tensor | None, training: bool) -> Run:
        layout = self.data_format
        states = [to_last(state, layout) for state in states]
        outputs, _, states = super().run_sequence(to_last(sequences, layout, 2), states, mask, training)
        states = [from_last(state, layout) for state in states]
        return from_last(outputs, layout, 2), states[0], states

    def _project(self, x: Tensor, training: bool) -> Tensor:
        """All steps at once. Dropout drops the same values at each."""
        batch, steps, *_, channels = x.shape
        x = ops.cast(x, self.kernel.dtype)
        if training and self.dropout:
            x = ops.concatenate([x] * self._gates, -1)
            x = random.dropout(x, self.dropout, (batch, 1, *x.shape[2:]), self.seed_generator)
        frames, groups = ops.reshape(x, (batch * steps, *x.shape[2:])), x.shape[-1] // channels
        window = self.strides, self.padding, self.dilation_rate, groups
        y = self._input_product(frames, **geometry.convolving(frames.shape, self.kernel.shape, *window))
        return ops.reshape(y, (batch, steps, *y.shape[1:]))

    def _kept(self, state: Tensor, training: bool) -> Tensor | None:
        if not (training and self.recurrent_dropout):
            return None
        ones = ops.ones((*state.shape[:-1], self._gates * self.filters), self.kernel.dtype)
        return random.dropout(ones, self.recurrent_dropout, seed=self.seed_generator)

    def _recur(self, h: Tensor, kept: Tensor | None) -> Tensor:
        x = h if kept is None else ops.concatenate([h] * self._gates, -1) * kept
        ones = (1,) * self.rank
        window = ones, "same", ones, x.shape[-1] // self.filters
        return self._recurrent_product(x, **geometry.convolving(x.shape, self.recurrent_kernel.shape, *window))


class ConvLSTM1DCell(ConvLSTMCell):
    rank = 1


class ConvLSTM2DCell(ConvLSTMCell):
    rank = 2


class ConvLSTM3DCell(ConvLSTMCell):
    rank = 3


class ConvLSTM(BuiltInRNN):
    cell: ConvLSTMCell
    _cell_class: ClassVar[type] = ConvLSTMCell
    _cell_name = "conv_lstm_cell"
    _positions = positions.CONV_LSTM

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.input_spec = InputSpec(ndim=self.cell.rank + 3)

    @classmethod
    def _cell_settings(cls) -> list[str]:
        return [name for name in super()._cell_settings() if name != "units"]

    def build(self, sequences_shape: Shape, initial_state_shape: Nested[Shape | None] = None) -> None:
        super().build(sequences_shape, initial_state_shape)
        axis = 2 if self.cell.data_format == "channels_first" else -1
        self.input_spec = InputSpec(ndim=self.cell.rank + 3, axes={axis: sequences_shape[axis]})

    def _default_states(self, sequences: Tensor) -> list[Any]:
        """The frames may have another size than at first."""
        lengths = self.cell.lengths_of(sequences.shape[2:])
        if lengths == self.cell.lengths:
            return super()._default_states(sequences)
        return self.cell.get_initial_state(sequences.shape[0], lengths)


class ConvLSTM1D(ConvLSTM):
    """An LSTM of convolutions, over (batch, steps, length, channels). It takes the first six arguments of `Conv1D`,
    and then those of `LSTM` that follow `units`.
    """

    _cell_class = ConvLSTM1DCell


class ConvLSTM2D(ConvLSTM):
    """An LSTM of convolutions, over (batch, steps, height, width, channels). It takes the first six arguments of
    `Conv2D`, and then those of `LSTM` that follow `units`.
    """

    _cell_class = ConvLSTM2DCell


class ConvLSTM3D(ConvLSTM):
    """An LSTM of convolutions, over (batch, steps, depth, height, width, channels). It takes the first six arguments
    of `Conv3D`, and then those of `LSTM` that follow `units`.
    """

    _cell_class = ConvLSTM3DCell

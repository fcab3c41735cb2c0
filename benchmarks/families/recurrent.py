"""Recurrent models, as users write them."""

from typing import Any


def lstm(keras: Any, vocab: int, length: int, width: int, units: int) -> Any:
    layers = keras.layers
    return keras.Sequential(
        [
            keras.Input((length,), dtype="int32"),
            layers.Embedding(vocab, width),
            layers.LSTM(units),
            layers.Dense(10),
        ]
    )


def gru(keras: Any, vocab: int, length: int, width: int, units: int) -> Any:
    layers = keras.layers
    return keras.Sequential(
        [
            keras.Input((length,), dtype="int32"),
            layers.Embedding(vocab, width),
            layers.Bidirectional(layers.GRU(units, return_sequences=True)),
            layers.GRU(units),
            layers.Dense(10),
        ]
    )


def cell(keras: Any, vocab: int, length: int, width: int, units: int) -> Any:
    """A recurrent cell of the user's own, which no library has a kernel for."""
    layers, ops = keras.layers, keras.ops

    class Cell(keras.Layer):
        def __init__(self) -> None:
            super().__init__()
            self.state_size = units
            self.mix, self.norm = layers.Dense(2 * units), layers.LayerNormalization()

        def build(self, shape: tuple[int, ...]) -> None:
            self.mix.build((None, width + units))
            self.norm.build((None, 2 * units))

        def call(self, x: Any, states: list[Any]) -> Any:
            gate, news = ops.split(self.norm(self.mix(ops.concatenate([x, states[0]], axis=-1))), 2, axis=-1)
            state = states[0] + ops.sigmoid(gate) * (ops.tanh(news) - states[0])
            return state, [state]

    inputs = keras.Input((length,), dtype="int32")
    return keras.Sequential([inputs, layers.Embedding(vocab, width), layers.RNN(Cell()), layers.Dense(10)])

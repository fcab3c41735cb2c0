"""Recurrent layers, their cells, and the wrappers that apply a layer along time."""

from mila.layers.recurrent.bidirectional import Bidirectional
from mila.layers.recurrent.cells import GRUCell, LSTMCell, SimpleRNNCell
from mila.layers.recurrent.rnn import GRU, LSTM, RNN, SimpleRNN
from mila.layers.recurrent.stacked import StackedRNNCells
from mila.layers.recurrent.time_distributed import TimeDistributed

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "Bidirectional",
    "GRUCell",
    "LSTMCell",
    "SimpleRNN",
    "SimpleRNNCell",
    "StackedRNNCells",
    "TimeDistributed",
]

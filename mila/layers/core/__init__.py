"""The layers that most models are made of."""

from mila.layers.core.dense import Dense
from mila.layers.core.input_layer import Input, InputLayer

__all__ = ["Dense", "Input", "InputLayer"]

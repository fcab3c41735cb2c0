"""Keras's order of arguments. Its recurrent layers and cells share most of them, but each has an order of its own."""

from collections.abc import Sequence
from typing import Any

_INITIALIZERS, _REGULARIZERS, _CONSTRAINTS = (
    tuple(f"{role}_{kind}" for role in ("kernel", "recurrent", "bias"))
    for kind in ("initializer", "regularizer", "constraint")
)
_GATED = "activation", "recurrent_activation", "use_bias", *_INITIALIZERS
_OF_CELL = *_REGULARIZERS, *_CONSTRAINTS, "dropout", "recurrent_dropout"
_OF_LAYER = *_REGULARIZERS, "activity_regularizer", *_CONSTRAINTS, "dropout", "recurrent_dropout"
_OF_RNN = "return_sequences", "return_state", "go_backwards", "stateful", "unroll"
_WINDOW = "kernel_size", "strides", "padding", "data_format", "dilation_rate"

LSTM_CELL = "units", *_GATED, "unit_forget_bias", *_OF_CELL, "seed"
GRU_CELL = "units", *_GATED, *_OF_CELL, "reset_after", "seed"
SIMPLE_RNN = "units", "activation", "use_bias", *_INITIALIZERS, *_OF_LAYER, *_OF_RNN, "seed"
LSTM = "units", *_GATED, "unit_forget_bias", *_OF_LAYER, "seed", *_OF_RNN, "use_cudnn"
GRU = "units", *_GATED, *_OF_LAYER, "seed", *_OF_RNN, "reset_after", "use_cudnn"
CONV_LSTM = "filters", *_WINDOW, *_GATED, "unit_forget_bias", *_OF_LAYER, "seed", *_OF_RNN


def by_name(owner: object, names: Sequence[str], args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """All arguments as keywords."""
    if len(args) > len(names):
        raise TypeError(f"{type(owner).__name__} takes at most {len(names)} arguments by position, not {len(args)}.")
    return dict(**dict(zip(names, args, strict=False)), **kwargs)

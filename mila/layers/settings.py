"""What it takes for a setting that is assigned after construction to have its effect, or else to be refused."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from mila import constraints, naming, regularizers
from mila.graph import Variable
from mila.layers import hooks
from mila.registry import is_own
from mila.registry.configurable import own_arguments

if TYPE_CHECKING:
    from mila.layers.layer import Layer

_OF_WEIGHTS = {"regularizer": regularizers.get, "constraint": constraints.get}
_READ_BY_CONSTRUCTORS = ("data_format", "seed")
"""In every layer that has them. A class lists others in its `_fixed_settings`."""
_READ_BY_BUILD = (
    *("units", "filters", "kernel_size", "depth_multiplier", "output_shape", "bias_axes", "stateful", "reset_after"),
    *("input_dim", "output_dim", "vocabulary_size", "sequence_length", "embedding_dim"),
    *("num_heads", "num_query_heads", "num_key_value_heads", "head_dim", "key_dim", "value_dim"),
    *("use_bias", "use_gate", "tie_weights", "use_scale", "center", "scale", "rms_scaling", "score_mode"),
    *("axis", "shared_axes", "frame_length", "fft_length"),
)
"""They decide which weights a layer has, or their shapes."""


def assigned(layer: Layer, name: str, value: Any) -> Any:
    """Brings the layer's weights in line with a new value of an attribute. Gives the value to store."""
    cls: type = type(layer)
    if callable(value) and name in hooks.ignored(cls):
        raise hooks.refusal(cls, name)
    if name not in vars(layer) or name not in own_arguments(cls):
        return value
    if _is_fixed(layer, name) and value != getattr(layer, name):
        raise ValueError(
            f"{naming.owner(layer)} was made for {name}={getattr(layer, name)!r}, so a new value would have no "
            "effect. Make another layer, as in "
            f"`type(layer).from_config(layer.get_config() | {{'{name}': {value!r}}})`."
        )
    if name == "mask_zero":
        layer.supports_masking = value
    weight, _, kind = name.rpartition("_")
    if kind in _OF_WEIGHTS:
        value = _OF_WEIGHTS[kind](value)
        for attribute in (weight, f"{weight}_kernel", "kernel" if weight == "depthwise" else weight):
            if isinstance(variable := vars(layer).get(attribute), Variable):
                setattr(variable, kind, value)
    return value


def _is_fixed(layer: Layer, name: str) -> bool:
    if name in _READ_BY_BUILD and layer.built and layer.weights:
        return True
    return name in (*_READ_BY_CONSTRUCTORS, *layer._fixed_settings) and is_own(type(layer))

"""The forms that a layer's matrix can take, and Keras's settings for the quantized ones."""

from mila.quantizers.configs import (
    AbsMaxQuantizer,
    Float8QuantizationConfig,
    Int4QuantizationConfig,
    Int8QuantizationConfig,
    QuantizationConfig,
)
from mila.registry import register_builtins
from mila.registry.family import offered_by

__all__ = [
    "AbsMaxQuantizer",
    "Float8QuantizationConfig",
    "Int4QuantizationConfig",
    "Int8QuantizationConfig",
    "QuantizationConfig",
]

register_builtins("quantizers", offered_by(globals()))

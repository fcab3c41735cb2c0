"""Keras's settings for quantization, and what `quantize` makes of its arguments."""

from collections.abc import Callable, Sequence
from typing import ClassVar, Literal, TypeAlias

import numpy as np

from mila import checks, dtypes, ops
from mila.dtype_policies import QuantizedDTypePolicy
from mila.graph import Tensor, TensorLike, as_dtype
from mila.registry.configurable import Configurable

BLOCK_SIZE = 32
"""That of `quantize("int4")`. Keras's 128 costs a language model much more of its quality."""


class AbsMaxQuantizer(Configurable):
    """Scales the values along `axis`, by default the last, so that the largest in size is `value_range[1]`, and rounds.

    In a `QuantizationConfig`, the axes are those that the layer sums over.
    """

    def __init__(
        self,
        axis: int | Sequence[int] | None = None,
        value_range: Sequence[int] = (-127, 127),
        epsilon: float = 1e-7,
        output_dtype: str = "int8",
    ) -> None:
        low, high = value_range
        self.axis = None if axis is None else tuple(np.ravel(axis).tolist())
        self.value_range = (
            checks.integer(self, "value_range[0]", low, least=-128, most=0),
            checks.integer(self, "value_range[1]", high, most=127),
        )
        self.epsilon = checks.number(self, "epsilon", epsilon, "[1e-30, inf)")
        self.output_dtype = checks.one_of(self, "output_dtype", output_dtype, ["int8"])

    def __call__(self, x: TensorLike, axis: int | Sequence[int] | None = None) -> tuple[Tensor, Tensor]:
        """The codes, and the scales that they are to be divided by, which keep the axes and are at least float32."""
        x = ops.convert_to_tensor(x)
        wide = as_dtype(x, dtypes.accumulator(x.dtype))
        if axis is None:
            axis = self.axis or -1
        largest = ops.max(ops.abs(wide), axis, keepdims=True)
        scales = self.value_range[1] / (largest + self.epsilon)
        return ops.cast(ops.clip(ops.round(wide * scales), *self.value_range), self.output_dtype), scales


_Choice: TypeAlias = AbsMaxQuantizer | Literal["default"] | None


class QuantizationConfig(Configurable):
    """The base of the configs. With an `activation_quantizer`, a product's inputs are rounded too."""

    mode: ClassVar[str]
    bits: ClassVar[int]
    block_size: int | None = None

    def __init__(
        self, weight_quantizer: AbsMaxQuantizer | None = None, activation_quantizer: AbsMaxQuantizer | None = None
    ) -> None:
        for name, given in [("weight_quantizer", weight_quantizer), ("activation_quantizer", activation_quantizer)]:
            if given is not None and type(given) is not AbsMaxQuantizer:
                raise ValueError(f"{type(self).__name__} takes an AbsMaxQuantizer or None as `{name}`, not {given!r}.")
        self.weight_quantizer, self.activation_quantizer = weight_quantizer, activation_quantizer

    @property
    def group(self) -> int:
        """How many weights share a scale and a zero point, or 0 where each column has one scale."""
        return max(self.block_size or 0, 0)

    @property
    def policy_mode(self) -> str:
        """How the name of a dtype policy starts."""
        return self.mode


class Int8QuantizationConfig(QuantizationConfig):
    """8-bit codes with a scale for each column. As in Keras, it rounds inputs unless `activation_quantizer=None`."""

    mode, bits = "int8", 8

    def __init__(
        self, weight_quantizer: AbsMaxQuantizer | None = None, activation_quantizer: _Choice = "default"
    ) -> None:
        of_inputs = AbsMaxQuantizer() if activation_quantizer == "default" else activation_quantizer
        super().__init__(weight_quantizer, of_inputs)


class Int4QuantizationConfig(QuantizationConfig):
    """4-bit codes, of which each `block_size` share a scale and a zero point. None gives a scale for each column."""

    mode, bits = "int4", 4

    def __init__(
        self,
        weight_quantizer: AbsMaxQuantizer | None = None,
        activation_quantizer: _Choice = "default",
        block_size: int | None = 128,
    ) -> None:
        super().__init__(weight_quantizer, None if activation_quantizer == "default" else activation_quantizer)
        is_by_column = block_size is None or block_size == -1
        self.block_size = block_size if is_by_column else checks.integer(self, "block_size", block_size, most=2**26)
        if self.group and (self.weight_quantizer or self.activation_quantizer):
            raise ValueError("Int4QuantizationConfig takes quantizers only with `block_size=None`, as in Keras.")
        if weight_quantizer is not None:
            checks.one_of(self, "weight_quantizer.value_range", weight_quantizer.value_range, [(-8, 7)])

    @property
    def policy_mode(self) -> str:
        """How the name of a dtype policy starts."""
        return f"int4/{self.group or -1}"


class Float8QuantizationConfig(QuantizationConfig):
    """Products in 8-bit floats, forward and backward. The weights stay floats, and train."""

    mode, bits = "float8", 8

    def __init__(self) -> None:
        super().__init__()


ConfigLike: TypeAlias = QuantizationConfig | str | None

_OF_MODES: dict[str, Callable[[], QuantizationConfig]] = {
    "int8": lambda: Int8QuantizationConfig(None, None),
    "int4": lambda: Int4QuantizationConfig(block_size=BLOCK_SIZE),
    "float8": Float8QuantizationConfig,
}


def resolved(mode: ConfigLike, config: ConfigLike = None) -> QuantizationConfig:
    """From the arguments of `quantize`. A mode alone rounds only the weights."""
    if config is None:
        mode, config = None, mode
    if not isinstance(config, Int8QuantizationConfig | Int4QuantizationConfig | Float8QuantizationConfig):
        config = _OF_MODES[str(checks.one_of("quantize", "mode", config, tuple(_OF_MODES)))]()
    if mode not in (None, config.mode):
        raise ValueError(f"`quantize` got {mode=}, but a config for {config.mode!r}. Pass only one of them.")
    return config


def implied_by(policy: QuantizedDTypePolicy) -> QuantizationConfig:
    """What Keras takes for a layer that has no config."""
    if policy.quantization_mode == "float8":
        return Float8QuantizationConfig()
    if policy.quantization_mode == "int8":
        return Int8QuantizationConfig()
    return Int4QuantizationConfig(block_size=policy.block_size)

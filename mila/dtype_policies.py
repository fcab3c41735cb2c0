"""Which dtypes a layer computes in and keeps its weights in."""

import re
from typing import Self, TypeAlias

from mila import checks, dtypes
from mila.configurable import Configurable
from mila.registry import register_builtins
from mila.registry.configs import Config

__all__ = ["DTypePolicy", "Int4DTypePolicy", "QuantizedDTypePolicy", "QuantizedFloat8DTypePolicy", "get"]

_MIXED = {"mixed_float16": "float16", "mixed_bfloat16": "bfloat16"}
_MODE = re.compile(r"float8|int8|int4(/(-1|[1-9]\d{0,8}))?")


class DTypePolicy(Configurable):
    """A dtype's name, or `mixed_float16` or `mixed_bfloat16`: 16-bit arithmetic on float32 weights."""

    quantization_mode: str | None = None

    def __init__(self, name: str) -> None:
        if name not in _MIXED and name not in dtypes.NUMPY:
            raise ValueError(f"Unknown dtype policy {name!r}. Use one of {', '.join([*dtypes.FLOATS, *_MIXED])}.")
        self.name = self.source_name = name
        self.compute_dtype = _MIXED.get(name, name)
        self.variable_dtype = "float32" if name in _MIXED else name

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DTypePolicy) and other.name == self.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f'<{type(self).__name__} "{self.name}">'


class QuantizedDTypePolicy(DTypePolicy):
    """Such as `int8_from_float32`: the kernel or table is integer codes, and all else is as in the source policy."""

    def __init__(self, mode: str, source_name: str) -> None:
        if not _MODE.fullmatch(mode):
            raise ValueError(
                f'mila quantizes to "float8", "int8", "int4" or "int4/<block_size>", but got the mode {mode!r}.'
            )
        super().__init__(source_name)
        self.mode, self.name = mode, f"{mode}_from_{source_name}"
        self.quantization_mode, _, block_size = mode.partition("/")
        self.block_size = int(block_size or -1)

    def get_config(self) -> Config:
        """The constructor's arguments."""
        return {"mode": self.mode, "source_name": self.source_name}

    @classmethod
    def from_config(cls, config: Config) -> Self:
        """Keras's other modes have more settings. The error is to name the mode, and not those."""
        return cls(config["mode"], config["source_name"])


class Int4DTypePolicy(QuantizedDTypePolicy):
    """Its mode states the block size, as in `int4/32`, or is `int4/-1` for one scale in each column."""


class QuantizedFloat8DTypePolicy(QuantizedDTypePolicy):
    """Such as `float8_from_mixed_bfloat16`: the kernel stays floats, and products with it are in 8 bits."""

    default_amax_history_length = 1024

    def __init__(self, mode: str, source_name: str, amax_history_length: int = default_amax_history_length) -> None:
        super().__init__(checks.one_of(self, "mode", mode, ["float8"]), source_name)
        self.amax_history_length = checks.integer(self, "amax_history_length", amax_history_length)

    def get_config(self) -> Config:
        """The constructor's arguments."""
        return super().get_config() | {"amax_history_length": self.amax_history_length}

    @classmethod
    def from_config(cls, config: Config) -> Self:
        """The inverse of `get_config`."""
        return cls(**config)


PolicyLike: TypeAlias = DTypePolicy | Config | dtypes.DTypeLike


def get(identifier: PolicyLike) -> DTypePolicy:
    """The policy named by a policy, its config, its name or a dtype."""
    if isinstance(identifier, DTypePolicy):
        return identifier
    if isinstance(identifier, dict):
        config = identifier["config"]
        if "amax_history_length" in config:
            return QuantizedFloat8DTypePolicy.from_config(config)
        return get(f"{config['mode']}_from_{config['source_name']}" if "mode" in config else config["name"])
    name = identifier if isinstance(identifier, str) else dtypes.standardize(identifier)
    mode, is_quantized, source = name.partition("_from_")
    if not is_quantized:
        return DTypePolicy(name)
    if mode == "float8":
        return QuantizedFloat8DTypePolicy(mode, source)
    return (Int4DTypePolicy if "/" in mode else QuantizedDTypePolicy)(mode, source)


register_builtins("", {"DTypePolicy": DTypePolicy, "FloatDTypePolicy": DTypePolicy})
register_builtins(
    "dtype_policies",
    {
        "QuantizedDTypePolicy": QuantizedDTypePolicy,
        "Int4DTypePolicy": Int4DTypePolicy,
        "QuantizedFloat8DTypePolicy": QuantizedFloat8DTypePolicy,
        **dict.fromkeys(("GPTQDTypePolicy", "AWQDTypePolicy"), QuantizedDTypePolicy),
    },
)

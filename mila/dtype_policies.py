"""Which dtypes a layer computes in and keeps its weights in."""

import re
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Self, TypeAlias

from mila import checks, dtypes, registry
from mila.defaults import defaults
from mila.registry import Config, register_builtins
from mila.registry.configurable import Configurable
from mila.registry.custom import CustomObjects

__all__ = [
    "DTypePolicy",
    "DTypePolicyMap",
    "FloatDTypePolicy",
    "Int4DTypePolicy",
    "QuantizedDTypePolicy",
    "QuantizedFloat8DTypePolicy",
    "deserialize",
    "get",
    "serialize",
]

_MIXED = {"mixed_float16": "float16", "mixed_bfloat16": "bfloat16"}
_MODE = re.compile(r"float8|int8|int4(/(-1|[1-9]\d{0,8}))?")
_MOST_CHOICES = 4
"""Repeats and alternatives in a pattern from a file. Matching takes a path's length to this power."""


class DTypePolicy(Configurable):
    """A dtype's name, or `mixed_float16` or `mixed_bfloat16`: 16-bit arithmetic on float32 weights."""

    name: str
    quantization_mode: str | None = None

    def __init__(self, name: str | None = None) -> None:
        name = get(None).name if name is None else name
        name = dtypes.standardize(name) if name in ("int", "float") else name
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


FloatDTypePolicy = DTypePolicy


class QuantizedDTypePolicy(DTypePolicy):
    """Such as `int8_from_float32`: the kernel or table is integer codes, and all else is as in the source policy."""

    def __init__(self, mode: str, source_name: str | None = None) -> None:
        mode = mode.replace("int4/None", "int4/-1")  # As some of Keras's files have it.
        if not _MODE.fullmatch(mode):
            raise ValueError(
                f'mila quantizes to "float8", "int8", "int4" or "int4/<block_size>", but got the mode {mode!r}.'
            )
        super().__init__(source_name)
        self.mode, self.name = mode, f"{mode}_from_{self.source_name}"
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

    def __init__(
        self, mode: str, source_name: str | None = None, amax_history_length: int = default_amax_history_length
    ) -> None:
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


class DTypePolicyMap(DTypePolicy, MutableMapping[str, DTypePolicy]):
    """A policy for each layer, by its `path` or by a regular expression that matches all of that.

    A layer that no key matches computes as `default_policy` says, and hands the map on to the layers within it.
    """

    def __init__(self, default_policy: PolicyLike = None, policy_map: Mapping[str, PolicyLike] | None = None) -> None:
        self.default_policy = get(default_policy)
        if type(self.default_policy) is not DTypePolicy:
            raise ValueError(f"`default_policy` must be a plain policy, but got {default_policy!r}. Map `.*` to it.")
        super().__init__(self.default_policy.name)
        self._stated_default = None if default_policy is None else self.name
        self._policies: dict[str, DTypePolicy] = {}
        for key, policy in (policy_map or {}).items():
            self[key] = policy

    def at(self, path: str) -> DTypePolicy:
        """That of the layer with this path, or else the map itself."""
        keys = [path] if path in self else [key for key in self if re.fullmatch(key, path)]
        if len(keys) > 1:
            raise ValueError(f"The path '{path}' matches the keys {keys} of a DTypePolicyMap. Let it match only one.")
        return self._policies[keys[0]] if keys else self

    def __getitem__(self, path: str) -> DTypePolicy:
        policy = self.at(path)
        return self.default_policy if policy is self else policy

    def __setitem__(self, key: str, policy: PolicyLike) -> None:
        is_slow = len(re.findall(r"[*+?{|]", key)) > _MOST_CHOICES or re.search(r"\)[*+{]", key)
        if is_slow and registry.is_reading_file():
            raise ValueError(f"The pattern {key[:80]!r} in the file's DTypePolicyMap could take hours to match.")
        self._policies[key] = get(policy)

    def __delitem__(self, key: str) -> None:
        del self._policies[key]

    def __contains__(self, key: object) -> bool:
        return key in self._policies

    def __iter__(self) -> Iterator[str]:
        return iter(self._policies)

    def __len__(self) -> int:
        return len(self._policies)

    def __bool__(self) -> bool:
        return True

    def get_config(self) -> Config:
        """The constructor's arguments."""
        return {"default_policy": self._stated_default, "policy_map": registry.serialize(self._policies)}


def get(identifier: PolicyLike) -> DTypePolicy:
    """The policy named by a policy, its config, its name or a dtype. For None, the global one."""
    if identifier is None:
        return defaults.policy or DTypePolicy(defaults.floatx)
    if isinstance(identifier, DTypePolicy):
        return identifier
    if isinstance(identifier, dict):
        return _described_by(identifier["config"])
    name = identifier if isinstance(identifier, str) else dtypes.standardize(identifier)
    mode, is_quantized, source = name.partition("_from_")
    if not is_quantized:
        return DTypePolicy(name)
    if mode == "float8":
        return QuantizedFloat8DTypePolicy(mode, source)
    return Int4DTypePolicy(mode, source) if "/" in mode else QuantizedDTypePolicy(mode, source)


def _described_by(config: Config) -> DTypePolicy:
    if "policy_map" in config:
        return DTypePolicyMap(**config)
    if "amax_history_length" in config:
        return QuantizedFloat8DTypePolicy.from_config(config)
    if "mode" in config:
        source = get(config["source_name"])
        return get(f"{config['mode']}_from_{source.name}")
    return get(config["name"])


def serialize(dtype_policy: DTypePolicy) -> Config:
    """Its config, as the JSON data that `deserialize` takes."""
    config: Config = registry.serialize(dtype_policy)
    return config


def deserialize(config: Config, custom_objects: CustomObjects = None) -> DTypePolicy:
    """The inverse of `serialize`."""
    with registry.custom_object_scope(custom_objects):
        return get(registry.deserialize(config))


register_builtins("", {"DTypePolicy": DTypePolicy, "FloatDTypePolicy": DTypePolicy})
register_builtins(
    "dtype_policies",
    {
        "DTypePolicyMap": DTypePolicyMap,
        "QuantizedDTypePolicy": QuantizedDTypePolicy,
        "Int4DTypePolicy": Int4DTypePolicy,
        "QuantizedFloat8DTypePolicy": QuantizedFloat8DTypePolicy,
        **dict.fromkeys(("GPTQDTypePolicy", "AWQDTypePolicy"), QuantizedDTypePolicy),
    },
)

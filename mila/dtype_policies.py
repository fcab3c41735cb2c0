"""Which dtypes a layer computes in and keeps its weights in."""

from typing import TypeAlias

from mila import dtypes
from mila.configurable import Configurable
from mila.registry import register_builtins
from mila.registry.configs import Config

__all__ = ["DTypePolicy"]

_MIXED = {"mixed_float16": "float16", "mixed_bfloat16": "bfloat16"}


class DTypePolicy(Configurable):
    """A dtype's name, or `mixed_float16` or `mixed_bfloat16`: 16-bit arithmetic on float32 weights."""

    def __init__(self, name: str) -> None:
        if name not in _MIXED and name not in dtypes.NUMPY:
            raise ValueError(f"Unknown dtype policy {name!r}. Use one of {', '.join([*dtypes.FLOATS, *_MIXED])}.")
        self.name = name
        self.compute_dtype = _MIXED.get(name, name)
        self.variable_dtype = "float32" if name in _MIXED else name

    @classmethod
    def of(cls, policy: "PolicyLike") -> "DTypePolicy":
        """The policy named by a policy, its config, its name or a dtype."""
        if isinstance(policy, DTypePolicy):
            return policy
        if isinstance(policy, dict):
            return cls(policy["config"]["name"])
        return cls(policy if isinstance(policy, str) else dtypes.standardize(policy))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DTypePolicy) and other.name == self.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f'<DTypePolicy "{self.name}">'


PolicyLike: TypeAlias = DTypePolicy | Config | dtypes.DTypeLike
register_builtins("", {"DTypePolicy": DTypePolicy, "FloatDTypePolicy": DTypePolicy})

"""The building blocks of models."""

from mila import registry
from mila.dtype_policies import DTypePolicy
from mila.layers import core
from mila.layers.core import *  # noqa: F403
from mila.layers.input_spec import InputSpec
from mila.layers.layer import Layer
from mila.layers.symbolic import KerasTensor

__all__ = ["InputSpec", "KerasTensor", "Layer"]
__all__ += core.__all__

_members = {name: globals()[name] for name in __all__}
registry.register_builtins(
    "layers", {n: m for n, m in _members.items() if isinstance(m, type) and issubclass(m, Layer)}
)
registry.register_builtins("", {"DTypePolicy": DTypePolicy})

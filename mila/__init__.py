"""Keras's API on tuned Numba and CUDA kernels."""

import importlib

from mila import backend, config, dtype_policies, tree
from mila.backend.policy import device, get_device, set_device
from mila.dtype_policies import DTypePolicy
from mila.graph.function import jit
from mila.graph.tape import GradientTape
from mila.graph.tensor import Tensor
from mila.graph.variable import Variable
from mila.version import __version__

__all__ = [
    "DTypePolicy",
    "GradientTape",
    "Tensor",
    "Variable",
    "__version__",
    "backend",
    "config",
    "device",
    "dtype_policies",
    "get_device",
    "jit",
    "set_device",
    "tree",
]

_CLASSES = {
    "layers": ("Input", "InputSpec", "KerasTensor", "Layer"),
    "models": ("Model", "Sequential"),
    "losses": ("Loss",),
    "metrics": ("Metric",),
    "optimizers": ("Optimizer",),
    "initializers": ("Initializer",),
    "regularizers": ("Regularizer",),
}


def __getattr__(name: str) -> object:
    home = next((module for module, names in _CLASSES.items() if name in names), None)
    try:
        return (
            getattr(importlib.import_module(f"mila.{home}"), name) if home else importlib.import_module(f"mila.{name}")
        )
    except ModuleNotFoundError as error:
        raise AttributeError(f"mila has no attribute {name!r}: {error}") from None

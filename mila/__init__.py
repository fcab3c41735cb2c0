"""Keras's API on tuned Numba and CUDA kernels."""

from mila import (
    activations,
    applications,
    backend,
    callbacks,
    config,
    constraints,
    data,
    datasets,
    distribution,
    dtype_policies,
    initializers,
    layers,
    losses,
    metrics,
    mixed_precision,
    models,
    ops,
    optimizers,
    preprocessing,
    quantizers,
    random,
    regularizers,
    saving,
    tree,
    utils,
    wrappers,
)
from mila.aliasing import alias
from mila.backend.policy import device, get_device, set_device
from mila.compiler.function import jit
from mila.dtype_policies import DTypePolicy, FloatDTypePolicy
from mila.graph import GradientTape, Tensor, Variable
from mila.graph.stateless import StatelessScope
from mila.initializers import Initializer
from mila.layers import Input, InputSpec, KerasTensor, Layer
from mila.layers.frame import name_scope
from mila.layers.rematerialization import RematScope, remat
from mila.losses import Loss
from mila.metrics import Metric
from mila.models import Model, Sequential
from mila.models.operation import Function, Operation
from mila.ops.kernels import custom_op
from mila.optimizers import Optimizer
from mila.regularizers import Regularizer
from mila.release import __version__, version

__all__ = [
    "DTypePolicy",
    "FloatDTypePolicy",
    "Function",
    "GradientTape",
    "Initializer",
    "Input",
    "InputSpec",
    "KerasTensor",
    "Layer",
    "Loss",
    "Metric",
    "Model",
    "Operation",
    "Optimizer",
    "Regularizer",
    "RematScope",
    "Sequential",
    "StatelessScope",
    "Tensor",
    "Variable",
    "__version__",
    "activations",
    "alias",
    "applications",
    "backend",
    "callbacks",
    "config",
    "constraints",
    "custom_op",
    "data",
    "datasets",
    "device",
    "distribution",
    "dtype_policies",
    "get_device",
    "initializers",
    "jit",
    "layers",
    "losses",
    "metrics",
    "mixed_precision",
    "models",
    "name_scope",
    "ops",
    "optimizers",
    "preprocessing",
    "quantizers",
    "random",
    "regularizers",
    "remat",
    "saving",
    "set_device",
    "tree",
    "utils",
    "version",
    "wrappers",
]

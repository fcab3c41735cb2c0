"""Optimizers, which turn gradients into changes of the weights."""

from typing import Any

from mila import registry
from mila.optimizers import schedules
from mila.optimizers.adam import Adam, AdamW
from mila.optimizers.adaptive import Adadelta, Adagrad, Adamax, Nadam, RMSprop
from mila.optimizers.loss_scaling import LossScaleOptimizer
from mila.optimizers.momentum import SGD, Lion
from mila.optimizers.optimizer import Optimizer

__all__ = [
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Lion",
    "LossScaleOptimizer",
    "Nadam",
    "Optimizer",
    "RMSprop",
    "deserialize",
    "get",
    "schedules",
    "serialize",
]

_CLASSES = {name: globals()[name] for name in __all__ if name[0].isupper()}
_CLASSES |= {name.lower(): member for name, member in _CLASSES.items()}
registry.register_builtins("optimizers", _CLASSES)


def get(identifier: Any) -> Any:
    """The optimizer for a name such as `"adamw"` in any case, a config or a class. An optimizer or None is returned."""
    if isinstance(identifier, str) and identifier.lower() in _CLASSES:
        identifier = identifier.lower()
    optimizer = registry.resolve(identifier, "optimizers")
    if optimizer is not None and not isinstance(optimizer, Optimizer):
        raise ValueError(f"Expected one of mila's optimizers or a name such as 'adam', but got {identifier!r}.")
    return optimizer


def serialize(optimizer: Optimizer) -> Any:
    """An optimizer's class and config as JSON data."""
    return registry.serialize(optimizer)


def deserialize(config: Any, custom_objects: dict[str, Any] | None = None) -> Any:
    """The inverse of `serialize`."""
    with registry.custom_object_scope(custom_objects):
        return get(config)

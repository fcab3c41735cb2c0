"""Optimizers, which turn gradients into changes of the weights."""

from typing import TypeAlias

from mila.optimizers import schedules
from mila.optimizers.adam import Adam, AdamW
from mila.optimizers.adaptive import Adadelta, Adagrad, Adamax, Nadam, RMSprop
from mila.optimizers.loss_scaling import LossScaleOptimizer
from mila.optimizers.momentum import SGD, Lion
from mila.optimizers.optimizer import Optimizer
from mila.registry.family import Family, Identifier, offered_by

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

OptimizerLike: TypeAlias = Identifier[Optimizer]

_CLASSES = offered_by(globals())
_CLASSES |= {name.lower(): member for name, member in _CLASSES.items()}
_FAMILY = Family[Optimizer | None](
    "optimizers",
    _CLASSES,
    "optimizer",
    "Expected one of mila's optimizers or a name such as 'adam', but got {!r}.",
    accepts=lambda found: isinstance(found, Optimizer),
    alias=lambda name: name.lower() if name.lower() in _CLASSES else name,
    doc='The optimizer for a name such as `"adamw"` in any case, a config or a class. None is returned as it is.',
)
get, serialize, deserialize = _FAMILY.get, _FAMILY.serialize, _FAMILY.deserialize

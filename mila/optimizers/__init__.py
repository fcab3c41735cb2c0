"""Optimizers, which turn gradients into changes of the weights."""

from typing import TypeAlias

from mila import naming
from mila.optimizers import schedules
from mila.optimizers.adam import Adam, AdamW
from mila.optimizers.adaptive import Adadelta, Adagrad, Adamax, Nadam, RMSprop
from mila.optimizers.ftrl import Ftrl
from mila.optimizers.layerwise import Adafactor, Lamb
from mila.optimizers.loss_scaling import LossScaleOptimizer
from mila.optimizers.momentum import SGD, Lion
from mila.optimizers.muon import Muon
from mila.optimizers.optimizer import Optimizer
from mila.optimizers.schedule_free import ScheduleFreeAdamW
from mila.registry.family import Family, Identifier, offered_by

__all__ = [
    "SGD",
    "Adadelta",
    "Adafactor",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Ftrl",
    "Lamb",
    "Lion",
    "LossScaleOptimizer",
    "Muon",
    "Nadam",
    "Optimizer",
    "RMSprop",
    "ScheduleFreeAdamW",
    "deserialize",
    "get",
    "schedules",
    "serialize",
]

OptimizerLike: TypeAlias = Identifier[Optimizer]

_CLASSES = offered_by(globals())
_CLASSES |= {spelt(name): member for name, member in _CLASSES.items() for spelt in (str.lower, naming.snake_case)}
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

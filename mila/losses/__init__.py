"""Losses: what training makes small. Functions give one value for each sample, and classes reduce those to one."""

# ruff: noqa: F403, F405
from collections.abc import Callable
from typing import TypeAlias

from mila.graph import Tensor
from mila.losses import classes, crossentropy, distances
from mila.losses.classes import *
from mila.losses.crossentropy import *
from mila.losses.distances import *
from mila.losses.embeddings import circle
from mila.losses.loss import Loss, LossFunctionWrapper
from mila.losses.sequences import ctc
from mila.registry.family import Family, Identifier, offered_by

__all__ = ["Loss", "circle", "ctc", "deserialize", "get", "serialize"]
__all__ += classes.__all__
__all__ += crossentropy.__all__
__all__ += distances.__all__

SHORT_NAMES = {
    "bce": binary_crossentropy,
    "kld": kl_divergence,
    "mae": mean_absolute_error,
    "mape": mean_absolute_percentage_error,
    "mse": mean_squared_error,
    "msle": mean_squared_logarithmic_error,
}
SHORT_NAMES |= {name.upper(): function for name, function in SHORT_NAMES.items()}
_OLD = {"huber_loss": huber, "kullback_leibler_divergence": kl_divergence, "logcosh": log_cosh}

LossFunction: TypeAlias = Callable[[Tensor, Tensor], Tensor]
LossLike: TypeAlias = Identifier[Loss | LossFunction]

_FAMILY = Family[Loss | LossFunction | None](
    "losses",
    offered_by(globals()) | SHORT_NAMES | _OLD | {"LossFunctionWrapper": LossFunctionWrapper},
    "loss",
    "Expected a loss, a function or a name such as 'mse', but got {!r}.",
    config="name",
    doc='The loss for a name, a config or a class: `"mse"` gives a function, `"MeanSquaredError"` an object.',
)
get, serialize, deserialize = _FAMILY.get, _FAMILY.serialize, _FAMILY.deserialize

"""Losses: what training makes small. Functions give one value for each sample, and classes reduce those to one."""

from collections.abc import Callable
from typing import TypeAlias

from mila.graph.tensor import Tensor
from mila.losses.classes import (
    BinaryCrossentropy,
    BinaryFocalCrossentropy,
    CategoricalCrossentropy,
    CategoricalFocalCrossentropy,
    CosineSimilarity,
    Dice,
    Hinge,
    Huber,
    KLDivergence,
    LogCosh,
    MeanAbsoluteError,
    MeanAbsolutePercentageError,
    MeanSquaredError,
    MeanSquaredLogarithmicError,
    Poisson,
    SparseCategoricalCrossentropy,
    SquaredHinge,
)
from mila.losses.crossentropy import (
    binary_crossentropy,
    binary_focal_crossentropy,
    categorical_crossentropy,
    categorical_focal_crossentropy,
    sparse_categorical_crossentropy,
)
from mila.losses.distances import (
    cosine_similarity,
    dice,
    hinge,
    huber,
    kl_divergence,
    log_cosh,
    mean_absolute_error,
    mean_absolute_percentage_error,
    mean_squared_error,
    mean_squared_logarithmic_error,
    poisson,
    squared_hinge,
)
from mila.losses.loss import Loss, LossFunctionWrapper
from mila.registry.family import Family, Identifier, offered_by

__all__ = [
    "BinaryCrossentropy",
    "BinaryFocalCrossentropy",
    "CategoricalCrossentropy",
    "CategoricalFocalCrossentropy",
    "CosineSimilarity",
    "Dice",
    "Hinge",
    "Huber",
    "KLDivergence",
    "LogCosh",
    "Loss",
    "MeanAbsoluteError",
    "MeanAbsolutePercentageError",
    "MeanSquaredError",
    "MeanSquaredLogarithmicError",
    "Poisson",
    "SparseCategoricalCrossentropy",
    "SquaredHinge",
    "binary_crossentropy",
    "binary_focal_crossentropy",
    "categorical_crossentropy",
    "categorical_focal_crossentropy",
    "cosine_similarity",
    "deserialize",
    "dice",
    "get",
    "hinge",
    "huber",
    "kl_divergence",
    "log_cosh",
    "mean_absolute_error",
    "mean_absolute_percentage_error",
    "mean_squared_error",
    "mean_squared_logarithmic_error",
    "poisson",
    "serialize",
    "sparse_categorical_crossentropy",
    "squared_hinge",
]

_SHORT = {
    "bce": binary_crossentropy,
    "kld": kl_divergence,
    "mae": mean_absolute_error,
    "mape": mean_absolute_percentage_error,
    "mse": mean_squared_error,
    "msle": mean_squared_logarithmic_error,
}
_OLD = {"huber_loss": huber, "kullback_leibler_divergence": kl_divergence, "logcosh": log_cosh}
_SHORT |= {name.upper(): function for name, function in _SHORT.items()}

LossFunction: TypeAlias = Callable[[Tensor, Tensor], Tensor]
LossLike: TypeAlias = Identifier[Loss | LossFunction]

_FAMILY = Family[Loss | LossFunction | None](
    "losses",
    offered_by(globals()) | _SHORT | _OLD | {"LossFunctionWrapper": LossFunctionWrapper},
    "loss",
    "Expected a loss, a function or a name such as 'mse', but got {!r}.",
    config="name",
    doc='The loss for a name, a config or a class: `"mse"` gives a function, `"MeanSquaredError"` an object.',
)
get, serialize, deserialize = _FAMILY.get, _FAMILY.serialize, _FAMILY.deserialize

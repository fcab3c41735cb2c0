"""Metrics: statistics over all batches of an epoch. They are kept and updated on the device."""

from typing import TypeAlias

from mila import naming
from mila.losses import (
    LossFunction,
    binary_crossentropy,
    categorical_crossentropy,
    mean_absolute_error,
    mean_absolute_percentage_error,
    mean_squared_error,
    mean_squared_logarithmic_error,
    sparse_categorical_crossentropy,
)
from mila.metrics.accuracy import (
    Accuracy,
    BinaryAccuracy,
    CategoricalAccuracy,
    SparseCategoricalAccuracy,
    SparseTopKCategoricalAccuracy,
    TopKCategoricalAccuracy,
    binary_accuracy,
    categorical_accuracy,
    sparse_categorical_accuracy,
    sparse_top_k_categorical_accuracy,
    top_k_categorical_accuracy,
)
from mila.metrics.auc import AUC
from mila.metrics.confusion import (
    F1Score,
    FalseNegatives,
    FalsePositives,
    Precision,
    Recall,
    TrueNegatives,
    TruePositives,
)
from mila.metrics.errors import (
    BinaryCrossentropy,
    CategoricalCrossentropy,
    CosineSimilarity,
    MeanAbsoluteError,
    MeanAbsolutePercentageError,
    MeanSquaredError,
    MeanSquaredLogarithmicError,
    R2Score,
    RootMeanSquaredError,
    SparseCategoricalCrossentropy,
)
from mila.metrics.iou import BinaryIoU, IoU, MeanIoU
from mila.metrics.metric import Metric
from mila.metrics.reductions import Mean, MeanMetricWrapper, Sum
from mila.registry.family import Family, Identifier, offered_by

__all__ = [
    "AUC",
    "Accuracy",
    "BinaryAccuracy",
    "BinaryCrossentropy",
    "BinaryIoU",
    "CategoricalAccuracy",
    "CategoricalCrossentropy",
    "CosineSimilarity",
    "F1Score",
    "FalseNegatives",
    "FalsePositives",
    "IoU",
    "Mean",
    "MeanAbsoluteError",
    "MeanAbsolutePercentageError",
    "MeanIoU",
    "MeanMetricWrapper",
    "MeanSquaredError",
    "MeanSquaredLogarithmicError",
    "Metric",
    "Precision",
    "R2Score",
    "Recall",
    "RootMeanSquaredError",
    "SparseCategoricalAccuracy",
    "SparseCategoricalCrossentropy",
    "SparseTopKCategoricalAccuracy",
    "Sum",
    "TopKCategoricalAccuracy",
    "TrueNegatives",
    "TruePositives",
    "binary_accuracy",
    "binary_crossentropy",
    "categorical_accuracy",
    "categorical_crossentropy",
    "deserialize",
    "get",
    "mean_absolute_error",
    "mean_absolute_percentage_error",
    "mean_squared_error",
    "mean_squared_logarithmic_error",
    "serialize",
    "sparse_categorical_accuracy",
    "sparse_categorical_crossentropy",
    "sparse_top_k_categorical_accuracy",
    "top_k_categorical_accuracy",
]

_MEMBERS = offered_by(globals())
_SHORT = {
    "bce": BinaryCrossentropy,
    "mae": MeanAbsoluteError,
    "mape": MeanAbsolutePercentageError,
    "mse": MeanSquaredError,
    "msle": MeanSquaredLogarithmicError,
}
_BY_NAME = {naming.snake_case(name): member for name, member in _MEMBERS.items() if name[0].isupper()}
_BY_NAME |= _SHORT | {name.upper(): member for name, member in _SHORT.items()}

MetricLike: TypeAlias = Identifier[Metric | LossFunction]

_FAMILY = Family[Metric | LossFunction | None](
    "metrics",
    _BY_NAME | _MEMBERS,
    "metric",
    "Expected a metric, a function or a name such as 'mae', but got {!r}.",
    alias=lambda name: _BY_NAME.get(name, name),
    doc='The metric for a name such as `"mae"` or `"AUC"`, a config or a class. A function or None is returned.',
)
get, serialize, deserialize = _FAMILY.get, _FAMILY.serialize, _FAMILY.deserialize

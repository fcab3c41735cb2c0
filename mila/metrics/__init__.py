"""Metrics: statistics over all batches of an epoch. They are kept and updated on the device."""

# ruff: noqa: F403
from typing import TypeAlias

from mila import naming
from mila.losses import (
    SHORT_NAMES,
    LossFunction,
    binary_crossentropy,
    binary_focal_crossentropy,
    categorical_crossentropy,
    categorical_focal_crossentropy,
    categorical_hinge,
    hinge,
    huber,
    kl_divergence,
    log_cosh,
    mean_absolute_error,
    mean_absolute_percentage_error,
    mean_squared_error,
    mean_squared_logarithmic_error,
    poisson,
    sparse_categorical_crossentropy,
    squared_hinge,
)
from mila.metrics import accuracy, confusion, correlations, errors, f_scores, iou, tradeoffs
from mila.metrics.accuracy import *
from mila.metrics.auc import AUC
from mila.metrics.confusion import *
from mila.metrics.correlations import *
from mila.metrics.errors import *
from mila.metrics.f_scores import *
from mila.metrics.iou import *
from mila.metrics.metric import Metric
from mila.metrics.reductions import Mean, MeanMetricWrapper, Sum
from mila.metrics.tradeoffs import *
from mila.registry.family import Family, Identifier, offered_by

__all__ = ["AUC", "Mean", "MeanMetricWrapper", "Metric", "Sum"]
__all__ += ["binary_crossentropy", "categorical_crossentropy", "sparse_categorical_crossentropy"]
__all__ += ["binary_focal_crossentropy", "categorical_focal_crossentropy", "kl_divergence", "poisson"]
__all__ += ["categorical_hinge", "hinge", "huber", "log_cosh", "squared_hinge"]
__all__ += ["mean_absolute_error", "mean_absolute_percentage_error"]
__all__ += ["mean_squared_error", "mean_squared_logarithmic_error"]
__all__ += ["deserialize", "get", "serialize"]
__all__ += accuracy.__all__
__all__ += confusion.__all__
__all__ += correlations.__all__
__all__ += errors.__all__
__all__ += f_scores.__all__
__all__ += iou.__all__
__all__ += tradeoffs.__all__

_MEMBERS = offered_by(globals())
_BY_NAME = {naming.snake_case(name): member for name, member in _MEMBERS.items() if name[0].isupper()}
_BY_NAME |= {short: _BY_NAME[loss.__name__] for short, loss in SHORT_NAMES.items() if loss.__name__ in _BY_NAME}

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

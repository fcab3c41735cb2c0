"""Metrics of yes-or-no decisions, made from the counts of true and false positives and negatives."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from mila import checks, naming, ops
from mila.dtype_policies import PolicyLike
from mila.graph import Tensor, TensorLike, Variable
from mila.losses import inputs, judging
from mila.metrics import decisions
from mila.metrics.metric import Metric
from mila.metrics.tables import histogram, table
from mila.ops.operands import Axes

__all__ = ["FalseNegatives", "FalsePositives", "Precision", "Recall", "TrueNegatives", "TruePositives"]

Thresholds = float | Sequence[float] | None


class Counts(NamedTuple):
    true_positives: Tensor
    false_positives: Tensor
    true_negatives: Tensor
    false_negatives: Tensor

    @classmethod
    def above(cls, thresholds: Sequence[float], y_true: Tensor, y_pred: Tensor, weights: Tensor, axis: Axes) -> Self:
        """Sums the weights by whether the target and the choice are positive. The thresholds are a new first axis."""
        chosen = y_pred > ops.convert_to_tensor(np.reshape(thresholds, (-1, 1, 1)), y_pred.dtype)
        is_positive = decisions.are_positive(y_true)
        positives, negatives = ops.where(is_positive, weights, 0.0), ops.where(is_positive, 0.0, weights)
        cases = (chosen, positives), (chosen, negatives), (~chosen, negatives), (~chosen, positives)
        return cls(*(ops.sum(ops.where(decided, actual, 0.0), axis=axis) for decided, actual in cases))

    @classmethod
    def of_ranks(cls, passed: Tensor, y_true: Tensor, weights: Tensor, shape: tuple[int, ...]) -> Self:
        """The same, from how many of the rising thresholds each prediction is above. That needs only a histogram,
        rather than a pass over the batch for each. `shape` has the thresholds, and the columns if those stay apart.
        """
        columns = math.prod(shape[1:])
        cases = ops.cast(passed, "int32") * 2 + ops.cast(decisions.are_positive(y_true), "int32")
        found = histogram(cases * columns + ops.arange(columns), weights, (shape[0] + 1, 2, *shape[1:]))
        at_least = ops.flip(ops.cumsum(ops.flip(found, 0), axis=0), 0)
        chosen, others = at_least[1:], at_least[:1] - at_least[1:]
        return cls(chosen[:, 1], chosen[:, 0], others[:, 0], others[:, 1])

    def add_to(self, metric: Metric) -> None:
        """It has a variable for each, of the same name."""
        for name, count in self._asdict().items():
            getattr(metric, name).assign_add(count)


def evenly_passed(y_pred: Tensor, thresholds: int) -> Tensor:
    """How many of these thresholds, spread evenly from 0 to 1, each probability is above."""
    return ops.ceil(ops.clip(y_pred, 0, 1) * (thresholds - 1))


def one_column(metric: Metric, class_id: int | None, is_vector: bool, *tables: Tensor) -> tuple[Tensor, ...]:
    """That of `class_id` in each table, or without one all of them."""
    if class_id is None:
        return tables
    columns = tables[0].shape[1]
    if is_vector or not -columns <= class_id < columns:
        raise ValueError(
            f"{naming.owner(metric)} has class_id={class_id}, but got predictions for {columns} class(es). "
            "`class_id` picks a column of one-hot targets, from 0."
        )
    return tuple(x[:, class_id, None] for x in tables)


class _Thresholded(Metric):
    """Keeps the counts that `_kept` names, each in the attribute that is its key, for each threshold."""

    _kept: ClassVar[dict[str, str]]
    top_k: int | None = None
    class_id: int | None = None

    def __init__(self, thresholds: Thresholds = None, name: str | None = None, dtype: PolicyLike = None) -> None:
        super().__init__(dtype, name)
        self._given_thresholds = np.asarray(thresholds).tolist()
        default = 0.5 if self.top_k is None else -np.inf
        given = [] if thresholds is None else np.ravel(thresholds).tolist()
        self.thresholds = [checks.number(self, "thresholds", level, "[0, 1]") for level in given] or [default]
        for attribute in self._kept:
            setattr(self, attribute, self._add_sum(attribute, (len(self.thresholds),)))

    def update_state(self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike | None = None) -> None:
        with judging.judged_by(self, inputs.mask_of(y_pred), sample_weight):
            is_vector = ops.ndim(y_pred) == 1
            y_pred = decisions.comparable(y_pred, self.thresholds, "pass `thresholds=0`")
            y_true, y_pred, weights = table(y_true, y_pred, sample_weight, self.dtype)
        if self.top_k is not None:
            ranked = ops.transpose(y_pred) if is_vector else y_pred
            ranks = ops.reshape(ops.argsort(ops.argsort(-ranked, axis=-1), axis=-1), y_pred.shape)
            y_pred = ops.where(ranks < self.top_k, y_pred, -np.inf)
        y_true, y_pred, weights = one_column(self, self.class_id, is_vector, y_true, y_pred, weights)
        counts = Counts.above(self.thresholds, y_true, y_pred, weights, axis=(1, 2))
        for attribute, count in self._kept.items():
            getattr(self, attribute).assign_add(getattr(counts, count))

    def _for_each_threshold(self, values: Tensor) -> Tensor:
        values = ops.cast(values, self.dtype)
        return values if len(self.thresholds) > 1 else ops.reshape(values, ())

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        return config | ({"thresholds": self._given_thresholds} if "thresholds" in config else {})


class _Count(_Thresholded):
    accumulator: Variable

    def result(self) -> Tensor:
        return self._for_each_threshold(self.accumulator.value)


class TruePositives(_Count):
    """How many predictions were above the threshold, or each of several, and had a positive target."""

    _kept: ClassVar = {"accumulator": "true_positives"}


class FalsePositives(_Count):
    """How many predictions were above the threshold, or each of several, and had a target of 0."""

    _kept: ClassVar = {"accumulator": "false_positives"}


class TrueNegatives(_Count):
    """How many predictions were at most the threshold, or each of several, and had a target of 0."""

    _kept: ClassVar = {"accumulator": "true_negatives"}


class FalseNegatives(_Count):
    """How many predictions were at most the threshold, or each of several, and had a positive target."""

    _kept: ClassVar = {"accumulator": "false_negatives"}


class _Rate(_Thresholded):
    """The first of two counts as a share of both."""

    _direction = "up"

    def __init__(
        self,
        thresholds: Thresholds = None,
        top_k: int | None = None,
        class_id: int | None = None,
        name: str | None = None,
        dtype: PolicyLike = None,
    ) -> None:
        self.top_k = None if top_k is None else checks.integer(self, "top_k", top_k)
        self.class_id = class_id
        super().__init__(thresholds, name, dtype)

    def result(self) -> Tensor:
        hits, misses = (getattr(self, attribute) for attribute in self._kept)
        return self._for_each_threshold(ops.divide_no_nan(hits, hits + misses))


class Precision(_Rate):
    """The share of positive predictions that are right. Only the `top_k` scores of a sample can be positive, and
    `class_id` looks at one column alone.
    """

    _kept: ClassVar = {name: name for name in ("true_positives", "false_positives")}


class Recall(_Rate):
    """The share of positive targets that are found. `top_k` and `class_id` are as in `Precision`."""

    _kept: ClassVar = {name: name for name in ("true_positives", "false_negatives")}

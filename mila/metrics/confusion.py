"""Metrics of yes-or-no decisions, made from the counts of true and false positives and negatives."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from mila import checks, naming, ops
from mila.dtype_policies import PolicyLike
from mila.graph import Tensor, TensorLike
from mila.losses import inputs, judging, labels
from mila.metrics import decisions
from mila.metrics.metric import Metric
from mila.metrics.tables import table
from mila.ops.operands import Axes
from mila.ops.probabilities import culprit

__all__ = ["F1Score", "FalseNegatives", "FalsePositives", "Precision", "Recall", "TrueNegatives", "TruePositives"]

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
        if self.class_id is not None:
            if is_vector or not -y_pred.shape[1] <= self.class_id < y_pred.shape[1]:
                raise ValueError(
                    f"{naming.owner(self)} has class_id={self.class_id}, but got predictions for "
                    f"{y_pred.shape[1]} class(es). `class_id` picks a column of one-hot targets, from 0."
                )
            y_true, y_pred, weights = (x[:, self.class_id, None] for x in (y_true, y_pred, weights))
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
    def result(self) -> Tensor:
        return self._for_each_threshold(self._variables[0].value)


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
        hits, misses = self._variables[:2]
        return self._for_each_threshold(ops.divide_no_nan(hits, hits + misses))


class Precision(_Rate):
    """The share of positive predictions that are right. Only the `top_k` scores of a sample can be positive, and
    `class_id` looks at one column alone.
    """

    _kept: ClassVar = {name: name for name in ("true_positives", "false_positives")}


class Recall(_Rate):
    """The share of positive targets that are found. `top_k` and `class_id` are as in `Precision`."""

    _kept: ClassVar = {name: name for name in ("true_positives", "false_negatives")}


class F1Score(Metric):
    """The harmonic mean of precision and recall, for each class or as their `average`, from one-hot or multi-label
    targets. A class is predicted when its score is above `threshold`, or without one when it is the highest.
    """

    _direction = "up"

    def __init__(
        self,
        average: str | None = None,
        threshold: float | None = None,
        name: str | None = "f1_score",
        dtype: PolicyLike = None,
    ) -> None:
        super().__init__(dtype, name)
        self.average = checks.one_of(self, "average", average, (None, "micro", "macro", "weighted"))
        self.threshold = None if threshold is None else checks.number(self, "threshold", threshold, "(0, 1]")
        self._built = False

    def update_state(self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike | None = None) -> None:
        with judging.judged_by(self, inputs.mask_of(y_pred), sample_weight):
            if self.threshold is not None:
                y_pred = decisions.comparable(y_pred, [self.threshold], "leave out `threshold`")
            y_true, y_pred, weights = table(y_true, y_pred, sample_weight, self.dtype)
            if self.threshold is not None:
                chosen = y_pred > self.threshold
            elif y_pred.shape[1] > 1:
                chosen = (y_pred >= ops.max(y_pred, axis=-1, keepdims=True)) & (ops.abs(y_pred) > 1e-9)
            else:
                raise ValueError(
                    f"{culprit()} chooses the highest score, but the predictions have only one. "
                    "Pass `threshold=0.5`, or give the model one output for each class."
                )
        with judging.judged_by(self, weights):
            labels.require_binary(y_true)
        axis = None if self.average == "micro" else 0
        chosen = ops.cast(chosen, self.dtype)
        cases = chosen * y_true, chosen * (1 - y_true), (1 - chosen) * y_true, y_true
        counts = [ops.sum(case * weights, axis=axis) for case in cases]
        if not self._built:
            self.true_positives, self.false_positives, self.false_negatives, self.intermediate_weights = (
                self._add_sum(name, counts[0].shape)
                for name in ("true_positives", "false_positives", "false_negatives", "intermediate_weights")
            )
            self._built = True
        for variable, count in zip(self._variables[-4:], counts, strict=True):
            variable.assign_add(count)

    def result(self) -> Tensor:
        if not self._built:
            return ops.zeros((), self.dtype)
        found = 2 * self.true_positives
        scores = ops.divide_no_nan(found, found + self.false_positives + self.false_negatives)
        if self.average == "weighted":
            scores = ops.divide_no_nan(ops.sum(scores * self.intermediate_weights), ops.sum(self.intermediate_weights))
        return ops.cast(scores if self.average is None else ops.mean(scores), self.dtype)

"""The best that one rate of a classifier gets, over the thresholds at which another reaches a given level."""

import numpy as np

from mila import checks, ops
from mila.dtype_policies import PolicyLike
from mila.graph import Tensor, TensorLike
from mila.losses import inputs, judging
from mila.metrics import decisions
from mila.metrics.confusion import Counts, evenly_passed, one_column
from mila.metrics.metric import Metric
from mila.metrics.tables import table
from mila.registry import allowance

__all__ = ["PrecisionAtRecall", "RecallAtPrecision", "SensitivityAtSpecificity", "SpecificityAtSensitivity"]


class _Tradeoff(Metric):
    """Counts at thresholds that are spread evenly from 0 to 1. A single one is 0.5."""

    _direction = "up"

    def __init__(self, num_thresholds: int, class_id: int | None, name: str | None, dtype: PolicyLike) -> None:
        super().__init__(dtype, name)
        self.num_thresholds, self.class_id = checks.integer(self, "num_thresholds", num_thresholds), class_id
        allowance.spend(self.num_thresholds // 8, f"{type(self).__name__}'s thresholds")
        self.thresholds = np.linspace(0, 1, self.num_thresholds).tolist() if self.num_thresholds > 1 else [0.5]
        self.true_positives, self.false_positives, self.true_negatives, self.false_negatives = (
            self._add_sum(name, (self.num_thresholds,)) for name in Counts._fields
        )

    def update_state(self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike | None = None) -> None:
        with judging.judged_by(self, inputs.mask_of(y_pred), sample_weight):
            scores = decisions.as_probabilities(y_pred, "train it with a loss that has `from_logits=True`")
            tables = table(y_true, scores, sample_weight, self.dtype)
        y_true, y_pred, weights = one_column(self, self.class_id, scores.ndim == 1, *tables)
        passed = evenly_passed(y_pred, self.num_thresholds) if self.num_thresholds > 1 else y_pred > 0.5
        Counts.of_ranks(passed, y_true, weights, (self.num_thresholds,)).add_to(self)

    def _precision(self) -> Tensor:
        return ops.divide_no_nan(self.true_positives, self.true_positives + self.false_positives)

    def _recall(self) -> Tensor:
        return ops.divide_no_nan(self.true_positives, self.true_positives + self.false_negatives)

    def _specificity(self) -> Tensor:
        return ops.divide_no_nan(self.true_negatives, self.true_negatives + self.false_positives)

    def _best(self, rates: Tensor, are_allowed: Tensor) -> Tensor:
        return ops.cast(ops.max(ops.where(are_allowed, rates, 0)), self.dtype)


class PrecisionAtRecall(_Tradeoff):
    """The best precision among the thresholds that reach this recall. `class_id` looks at one column alone."""

    def __init__(
        self,
        recall: float,
        num_thresholds: int = 200,
        class_id: int | None = None,
        name: str | None = None,
        dtype: PolicyLike = None,
    ) -> None:
        super().__init__(num_thresholds, class_id, name, dtype)
        self.recall = checks.number(self, "recall", recall, "[0, 1]")

    def result(self) -> Tensor:
        return self._best(self._precision(), self._recall() >= self.recall)


class RecallAtPrecision(_Tradeoff):
    """The best recall among the thresholds that reach this precision."""

    def __init__(
        self,
        precision: float,
        num_thresholds: int = 200,
        class_id: int | None = None,
        name: str | None = None,
        dtype: PolicyLike = None,
    ) -> None:
        super().__init__(num_thresholds, class_id, name, dtype)
        self.precision = checks.number(self, "precision", precision, "[0, 1]")

    def result(self) -> Tensor:
        return self._best(self._recall(), self._precision() >= self.precision)


class SensitivityAtSpecificity(_Tradeoff):
    """The largest share of positives found, among the thresholds that reject at least this share of negatives."""

    def __init__(
        self,
        specificity: float,
        num_thresholds: int = 200,
        class_id: int | None = None,
        name: str | None = None,
        dtype: PolicyLike = None,
    ) -> None:
        super().__init__(num_thresholds, class_id, name, dtype)
        self.specificity = checks.number(self, "specificity", specificity, "[0, 1]")

    def result(self) -> Tensor:
        return self._best(self._recall(), self._specificity() >= self.specificity)


class SpecificityAtSensitivity(_Tradeoff):
    """The largest share of negatives rejected, among the thresholds that find at least this share of positives."""

    def __init__(
        self,
        sensitivity: float,
        num_thresholds: int = 200,
        class_id: int | None = None,
        name: str | None = None,
        dtype: PolicyLike = None,
    ) -> None:
        super().__init__(num_thresholds, class_id, name, dtype)
        self.sensitivity = checks.number(self, "sensitivity", sensitivity, "[0, 1]")

    def result(self) -> Tensor:
        return self._best(self._specificity(), self._recall() >= self.sensitivity)

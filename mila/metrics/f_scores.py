"""Precision and recall in one number."""

from mila import checks, ops
from mila.dtype_policies import PolicyLike
from mila.graph import Tensor, TensorLike
from mila.losses import inputs, judging, labels
from mila.metrics import decisions
from mila.metrics.metric import Metric
from mila.metrics.tables import table
from mila.ops.probabilities import culprit

__all__ = ["F1Score", "FBetaScore"]

_SUMS = ("true_positives", "false_positives", "false_negatives", "intermediate_weights")


class FBetaScore(Metric):
    """The harmonic mean of precision and recall, in which recall weighs `beta²` times as much.

    It is for each class or their `average`, from one-hot or multi-label targets. A class is predicted when its score is
    above `threshold`, or without one when it is the highest.
    """

    _direction = "up"

    def __init__(
        self,
        average: str | None = None,
        beta: float = 1.0,
        threshold: float | None = None,
        name: str | None = "fbeta_score",
        dtype: PolicyLike = None,
    ) -> None:
        super().__init__(dtype, name)
        self.average = checks.one_of(self, "average", average, (None, "micro", "macro", "weighted"))
        self.beta = checks.number(self, "beta", beta, "(0, inf)")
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
                self._add_sum(name, counts[0].shape) for name in _SUMS
            )
            self._built = True
        for name, count in zip(_SUMS, counts, strict=True):
            getattr(self, name).assign_add(count)

    def result(self) -> Tensor:
        if not self._built:
            return ops.zeros((), self.dtype)
        found = (1 + self.beta**2) * self.true_positives
        scores = ops.divide_no_nan(found, found + self.false_positives + self.beta**2 * self.false_negatives)
        if self.average == "weighted":
            scores = ops.divide_no_nan(ops.sum(scores * self.intermediate_weights), ops.sum(self.intermediate_weights))
        return ops.cast(scores if self.average is None else ops.mean(scores), self.dtype)


class F1Score(FBetaScore):
    """`FBetaScore` in which precision and recall weigh alike."""

    def __init__(
        self,
        average: str | None = None,
        threshold: float | None = None,
        name: str | None = "f1_score",
        dtype: PolicyLike = None,
    ) -> None:
        super().__init__(average, 1.0, threshold, name, dtype)

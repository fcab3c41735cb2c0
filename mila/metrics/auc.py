"""The area under a curve that a classifier draws as its threshold falls."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mila import checks, config, ops
from mila.dtype_policies import PolicyLike
from mila.graph import Tensor, TensorLike
from mila.losses import inputs, judging
from mila.metrics import decisions
from mila.metrics.confusion import Counts, evenly_passed
from mila.metrics.metric import Metric
from mila.metrics.tables import table
from mila.ops.probabilities import are_logits
from mila.registry import allowance

_HEIGHTS = {"interpolation": lambda a, b: (a + b) / 2, "minoring": ops.minimum, "majoring": ops.maximum}


class AUC(Metric):
    """The area under the ROC, precision-recall or precision-recall-gain curve, sampled at `num_thresholds` points.

    With `multi_label`, it is the mean of one area for each output; without, all outputs are pooled.
    """

    _direction = "up"

    def __init__(
        self,
        num_thresholds: int = 200,
        curve: str = "ROC",
        summation_method: str = "interpolation",
        name: str | None = None,
        dtype: PolicyLike = None,
        thresholds: Sequence[float] | None = None,
        multi_label: bool = False,
        num_labels: int | None = None,
        label_weights: TensorLike | None = None,
        from_logits: bool = False,
    ) -> None:
        super().__init__(dtype, name)
        self._is_even = thresholds is None
        if thresholds is None:
            num_thresholds = checks.integer(self, "num_thresholds", num_thresholds, least=2)
            allowance.spend(num_thresholds // 8, "AUC's thresholds")
            inner = np.linspace(0, 1, num_thresholds)[1:-1].tolist()
        else:
            inner = sorted(checks.number(self, "thresholds", level, "[0, 1]") for level in thresholds)
        self.thresholds = [-config.epsilon(), *inner, 1 + config.epsilon()]
        self.num_thresholds = len(self.thresholds)
        self.curve = checks.one_of(self, "curve", curve.upper(), ("ROC", "PR", "PRGAIN"))
        self.summation_method = checks.one_of(self, "summation_method", summation_method.lower(), _HEIGHTS)
        if num_labels and not multi_label:
            raise ValueError("AUC takes `num_labels` only with `multi_label=True`.")
        self.multi_label, self.num_labels, self.from_logits = multi_label, num_labels, from_logits
        self.label_weights = None if label_weights is None else np.asarray(label_weights, float).tolist()
        self._built = False
        if num_labels or not multi_label:
            self._build(num_labels)

    def _build(self, labels: int | None) -> None:
        shape = (self.num_thresholds, labels) if labels else (self.num_thresholds,)
        self.true_positives, self.false_positives, self.true_negatives, self.false_negatives = (
            self._add_sum(name, shape) for name in Counts._fields
        )
        self._built = True

    def update_state(self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike | None = None) -> None:
        with judging.judged_by(self, inputs.mask_of(y_pred), sample_weight):
            needs_sigmoid = self.from_logits and are_logits(ops.convert_to_tensor(y_pred), from_logits=True)
            if not self.from_logits:
                y_pred = decisions.as_probabilities(y_pred, "pass `from_logits=True`")
            y_true, y_pred, weights = table(y_true, y_pred, sample_weight, self.dtype)
        if not self._built:
            self._build(y_pred.shape[1])
        if self.multi_label and (labels := self.true_positives.shape[1]) != y_pred.shape[1]:
            raise ValueError(f"AUC counts {labels} labels, but got predictions {y_pred.shape}. Check `num_labels`.")
        if needs_sigmoid:
            y_pred = ops.sigmoid(y_pred)
        if self.label_weights is not None and not self.multi_label:
            weights = ops.multiply(weights, self.label_weights)
        if self._is_even:
            passed = ops.maximum(evenly_passed(y_pred, self.num_thresholds), 1)  # The first lies below 0.
            counts = Counts.of_ranks(passed, y_true, weights, self.true_positives.shape)
        else:
            counts = Counts.above(self.thresholds, y_true, y_pred, weights, axis=1 if self.multi_label else (1, 2))
        counts.add_to(self)

    def result(self) -> Tensor:
        if not self._built:
            return ops.zeros((), self.dtype)
        counts = Counts(*(getattr(self, name).value for name in Counts._fields))
        if (self.curve, self.summation_method) == ("PR", "interpolation"):
            strips = _interpolated_precision_strips(counts)
        else:
            x, y = _points(self.curve, counts)
            strips = (x[:-1] - x[1:]) * _HEIGHTS[self.summation_method](y[:-1], y[1:])
        areas = ops.sum(strips, axis=0)
        if self.label_weights is None or not self.multi_label:
            return ops.cast(ops.mean(areas), self.dtype)
        area = ops.divide_no_nan(ops.sum(ops.multiply(areas, self.label_weights)), sum(self.label_weights))
        return ops.cast(area, self.dtype)

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        if config.pop("thresholds", None) is not None and not self._is_even:
            config["thresholds"] = self.thresholds[1:-1]
        return config


def _points(curve: str, counts: Counts) -> tuple[Tensor, Tensor]:
    tp, fp, tn, fn = counts
    if curve == "ROC":
        return ops.divide_no_nan(fp, fp + tn), ops.divide_no_nan(tp, tp + fn)
    if curve == "PR":
        return ops.divide_no_nan(tp, tp + fn), ops.divide_no_nan(tp, tp + fp)
    odds = ops.divide_no_nan(tp + fn, tn + fp)
    recall_gain, precision_gain = (1 - odds * ops.divide_no_nan(errors, tp) for errors in (fn, fp))
    return ops.where(tp == 0, 0.0, ops.maximum(recall_gain, 0.0)), precision_gain


def _interpolated_precision_strips(counts: Counts) -> Tensor:
    """Between thresholds it is the counts that are linear, not precision (Davis and Goadrich, 2006). So with
    `tp = slope * p + intercept` for `p` predicted positives, this integrates `tp / p` over recall.
    """
    tp, fp, _, fn = counts
    p, gained = tp + fp, tp[:-1] - tp[1:]
    slope = ops.divide_no_nan(gained, ops.maximum(p[:-1] - p[1:], 0.0))
    intercept = tp[1:] - slope * p[1:]
    growth = ops.where((p[:-1] > 0) & (p[1:] > 0), ops.divide_no_nan(p[:-1], p[1:]), 1.0)
    return ops.divide_no_nan(slope * (gained + intercept * ops.log(growth)), tp[1:] + fn[1:])

"""Cross-entropies. Where the predictions come from a softmax, they work from its logits."""

from typing import Any

from mila import checks, config, ops
from mila.graph.tensor import Tensor
from mila.losses import inputs, mistakes
from mila.losses.distances import average
from mila.ops import fused

_EPSILON = config.epsilon()


def _smoothed(y_true: Tensor, label_smoothing: float, classes: int) -> Any:
    share = checks.number(mistakes.culprit(), "label_smoothing", label_smoothing, "[0, 1]")
    return y_true * (1 - share) + share / classes if share else y_true


def _logits(y_pred: Tensor, from_logits: bool, axis: int) -> Tensor | None:
    """The logits of a categorical prediction, if they can be had."""
    mistakes.check_from_logits(y_pred, from_logits)
    mistakes.expect_classes(y_pred, axis, "binary_crossentropy")
    if from_logits:
        return y_pred
    return fused.logits_behind(y_pred) if axis in (-1, y_pred.ndim - 1) else None


def _normalized(probabilities: Tensor, axis: int) -> Tensor:
    return ops.clip(probabilities / ops.sum(probabilities, axis=axis, keepdims=True), _EPSILON, 1 - _EPSILON)


def _log_probabilities(y_pred: Tensor, logits: Tensor | None, axis: int) -> Tensor:
    if logits is None:
        return ops.log(_normalized(inputs.as_wide(y_pred), axis))
    return ops.log_softmax(inputs.as_wide(logits), axis=axis)


def categorical_crossentropy(
    y_true: Any, y_pred: Any, from_logits: bool = False, label_smoothing: float = 0.0, axis: int = -1
) -> Tensor:
    """`-sum(y_true * log(y_pred))` over `axis`, for one-hot or soft targets."""
    y_true, y_pred = inputs.paired_exactly(y_true, y_pred)
    y_true = _smoothed(y_true, label_smoothing, y_pred.shape[axis])
    logs = _log_probabilities(y_pred, _logits(y_pred, from_logits, axis), axis)
    return ops.negative(ops.sum(y_true * logs, axis=axis))


def sparse_categorical_crossentropy(
    y_true: Any,
    y_pred: Any,
    from_logits: bool = False,
    ignore_class: int | None = None,
    axis: int = -1,
    label_smoothing: float = 0.0,
) -> Tensor:
    """`-log(y_pred[y_true])`, for targets that number their class. Those equal to `ignore_class` are masked."""
    y_pred = inputs.as_float(y_pred)
    labels, logits = inputs.class_numbers(y_true, y_pred, axis), _logits(y_pred, from_logits, axis)
    scores = y_pred if logits is None else logits
    if axis not in (-1, scores.ndim - 1):
        scores = ops.moveaxis(scores, axis, -1)
    losses: Tensor
    if logits is None:
        losses = fused.cross_entropy(scores, labels, ignore_class=ignore_class)
    else:
        losses = fused.softmax_cross_entropy(scores, labels, ignore_class=ignore_class, classes=scores.shape[-1])
    if share := checks.number(mistakes.culprit(), "label_smoothing", label_smoothing, "[0, 1]"):
        losses = (1 - share) * losses - share * ops.mean(_log_probabilities(y_pred, logits, axis), axis=axis)
        losses = losses if ignore_class is None else ops.where(labels != ignore_class, losses, 0.0)
    if ignore_class is not None:
        losses._keras_mask = labels != ignore_class
    return losses


def categorical_focal_crossentropy(
    y_true: Any,
    y_pred: Any,
    alpha: Any = 0.25,
    gamma: float = 2.0,
    from_logits: bool = False,
    label_smoothing: float = 0.0,
    axis: int = -1,
) -> Tensor:
    """Categorical cross-entropy with each term weighted by `alpha * (1 - y_pred) ** gamma`, so easy ones count less."""
    y_true, y_pred = inputs.paired_exactly(y_true, y_pred)
    y_true = _smoothed(y_true, label_smoothing, y_pred.shape[axis])
    _logits(y_pred, from_logits, axis)
    p = _normalized(ops.softmax(y_pred, axis=axis) if from_logits else y_pred, axis)
    return ops.negative(ops.sum(ops.multiply(alpha, (1 - p) ** gamma) * y_true * ops.log(p), axis=axis))


def _binary(y_true: Any, y_pred: Any, from_logits: bool, label_smoothing: float) -> tuple[Tensor, Tensor]:
    y_true, y_pred = inputs.paired_exactly(y_true, y_pred)
    mistakes.check_from_logits(y_pred, from_logits)
    return _smoothed(y_true, label_smoothing, 2), y_pred


def binary_crossentropy(
    y_true: Any, y_pred: Any, from_logits: bool = False, label_smoothing: float = 0.0, axis: int = -1
) -> Tensor:
    """The mean over `axis` of `-y_true * log(y_pred) - (1 - y_true) * log(1 - y_pred)`."""
    y_true, y_pred = _binary(y_true, y_pred, from_logits, label_smoothing)
    return average(ops.binary_crossentropy(y_true, y_pred, from_logits=from_logits), axis)


def binary_focal_crossentropy(
    y_true: Any,
    y_pred: Any,
    apply_class_balancing: bool = False,
    alpha: float = 0.25,
    gamma: float = 2.0,
    from_logits: bool = False,
    label_smoothing: float = 0.0,
    axis: int = -1,
) -> Tensor:
    """Binary cross-entropy with each term weighted by the chance of a miss to the power `gamma`.

    With `apply_class_balancing`, positives also weigh `alpha` and negatives `1 - alpha`.
    """
    y_true, y_pred = _binary(y_true, y_pred, from_logits, label_smoothing)
    p = ops.sigmoid(y_pred) if from_logits else y_pred
    losses = (y_true * (1 - p) + (1 - y_true) * p) ** gamma * ops.binary_crossentropy(y_true, p)
    if apply_class_balancing:
        losses *= y_true * alpha + (1 - y_true) * (1 - alpha)
    return average(losses, axis)

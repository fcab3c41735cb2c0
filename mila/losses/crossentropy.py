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


def _check_classes(y_pred: Tensor, from_logits: bool, axis: int) -> None:
    mistakes.check_from_logits(y_pred, from_logits)
    mistakes.expect_classes(y_pred, axis, "binary_crossentropy")


def _one_hot(y_true: Any, y_pred: Any, from_logits: bool, label_smoothing: float, axis: int) -> tuple[Tensor, Tensor]:
    y_true, y_pred = inputs.paired_exactly(y_true, y_pred)
    _check_classes(y_pred, from_logits, axis)
    return _smoothed(y_true, label_smoothing, y_pred.shape[axis]), y_pred


def categorical_crossentropy(
    y_true: Any, y_pred: Any, from_logits: bool = False, label_smoothing: float = 0.0, axis: int = -1
) -> Tensor:
    """`-sum(y_true * log(y_pred))` over `axis`, for one-hot or soft targets."""
    y_true, y_pred = _one_hot(y_true, y_pred, from_logits, label_smoothing, axis)
    return ops.categorical_crossentropy(y_true, y_pred, from_logits, axis)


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
    labels = inputs.class_numbers(y_true, y_pred, axis)
    _check_classes(y_pred, from_logits, axis)
    y_pred = ops.moveaxis(y_pred, axis, -1)
    logits, classes = y_pred if from_logits else fused.logits_behind(y_pred), y_pred.shape[-1]
    losses: Tensor
    if logits is None:
        losses = fused.cross_entropy(y_pred, labels, ignore_class=ignore_class)
    else:
        losses = fused.softmax_cross_entropy(logits, labels, ignore_class=ignore_class, classes=classes)
    if label_smoothing:
        evenly = _smoothed(ops.zeros(y_pred.shape, losses.dtype), label_smoothing, classes)
        losses = (1 - label_smoothing) * losses + ops.categorical_crossentropy(evenly, y_pred, from_logits)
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
    y_true, y_pred = _one_hot(y_true, y_pred, from_logits, label_smoothing, axis)
    p = ops.softmax(y_pred, axis=axis) if from_logits else y_pred / ops.sum(y_pred, axis=axis, keepdims=True)
    p = ops.clip(p, _EPSILON, 1 - _EPSILON)
    return ops.negative(ops.sum(ops.multiply(alpha, (1 - p) ** gamma) * y_true * ops.log(p), axis=axis))


def _binary(y_true: Any, y_pred: Any, from_logits: bool, label_smoothing: float) -> tuple[Tensor, Tensor]:
    y_true, y_pred = inputs.paired_exactly(y_true, y_pred)
    mistakes.check_from_logits(y_pred, from_logits)
    mistakes.expect_no_lone_softmax(y_pred)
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

"""Cross-entropies. Where the predictions come from a softmax, they work from its logits."""

import math

from mila import checks, config, ops
from mila.graph import Tensor, TensorLike
from mila.graph.padding import Padding
from mila.losses import inputs, judging, labels
from mila.losses.distances import average
from mila.losses.symbols import recorded_whole
from mila.ops import fused, probabilities, reductions
from mila.ops.crossentropy import class_scores
from mila.ops.probabilities import culprit

__all__ = [
    "binary_crossentropy",
    "binary_focal_crossentropy",
    "categorical_crossentropy",
    "categorical_focal_crossentropy",
    "categorical_generalized_cross_entropy",
    "sparse_categorical_crossentropy",
    "sparse_categorical_focal_crossentropy",
]


def _smoothed(y_true: Tensor, label_smoothing: float, classes: int) -> Tensor:
    share = checks.number(culprit(), "label_smoothing", label_smoothing, "[0, 1]")
    return y_true * (1 - share) + share / classes if share else y_true


def _one_hot(
    y_true: TensorLike, y_pred: TensorLike, from_logits: bool, label_smoothing: float, axis: int
) -> tuple[Tensor, Tensor]:
    y_true, y_pred = inputs.paired_exactly(y_true, y_pred)
    labels.require_one_hot(y_true, axis)
    return _smoothed(y_true, label_smoothing, y_pred.shape[axis]), inputs.probable(y_pred, from_logits)


@recorded_whole
def categorical_crossentropy(
    y_true: TensorLike, y_pred: TensorLike, from_logits: bool = False, label_smoothing: float = 0.0, axis: int = -1
) -> Tensor:
    """`-sum(y_true * log(y_pred))` over `axis`, for one-hot or soft targets."""
    y_true, y_pred = _one_hot(y_true, y_pred, from_logits, label_smoothing, axis)
    return ops.categorical_crossentropy(y_true, y_pred, from_logits, axis)


@recorded_whole
def sparse_categorical_crossentropy(
    y_true: TensorLike,
    y_pred: TensorLike,
    from_logits: bool = False,
    ignore_class: int | None = None,
    axis: int = -1,
    label_smoothing: float = 0.0,
) -> Tensor:
    """`-log(y_pred[y_true])`, for targets that number their class. Those equal to `ignore_class` are masked."""
    y_pred = inputs.as_float(y_pred)
    targets, classes = labels.class_numbers(y_true, y_pred, axis, ignore_class), y_pred.shape[axis]
    scores, are_logits = class_scores(inputs.probable(y_pred, from_logits), from_logits, axis)
    if are_logits:
        losses = fused.softmax_cross_entropy(scores, targets, ignore_class=ignore_class, classes=classes)
    else:
        losses = fused.cross_entropy(scores, targets, ignore_class=ignore_class)
    if label_smoothing:
        evenly = _smoothed(ops.zeros(scores.shape, losses.dtype), label_smoothing, classes)
        losses = (1 - label_smoothing) * losses + ops.categorical_crossentropy(evenly, scores, are_logits)
        if ignore_class is not None:
            losses = ops.where(targets != ignore_class, losses, 0.0)
    if ignore_class is not None:
        losses.padding = Padding.of(losses, targets != ignore_class)
    return losses


@recorded_whole
def categorical_focal_crossentropy(
    y_true: TensorLike,
    y_pred: TensorLike,
    alpha: TensorLike = 0.25,
    gamma: float = 2.0,
    from_logits: bool = False,
    label_smoothing: float = 0.0,
    axis: int = -1,
) -> Tensor:
    """Categorical cross-entropy with each term weighted by `alpha * (1 - y_pred) ** gamma`, so easy ones count less."""
    y_true, y_pred = _one_hot(y_true, y_pred, from_logits, label_smoothing, axis)
    are_logits = probabilities.are_logits(y_pred, from_logits, "softmax")
    p = ops.softmax(y_pred, axis=axis) if are_logits else y_pred / ops.sum(y_pred, axis=axis, keepdims=True)
    p = ops.clip(p, config.epsilon(), 1 - config.epsilon())
    return ops.negative(ops.sum(ops.multiply(alpha, (1 - p) ** gamma) * y_true * ops.log(p), axis=axis))


@recorded_whole
def sparse_categorical_focal_crossentropy(
    y_true: TensorLike,
    y_pred: TensorLike,
    alpha: TensorLike = 0.25,
    gamma: float = 2.0,
    from_logits: bool = False,
    ignore_class: int | None = None,
    axis: int = -1,
) -> Tensor:
    """`categorical_focal_crossentropy` for targets that number their class. `ignore_class` is masked."""
    y_pred = inputs.as_float(y_pred)
    targets, classes = labels.class_numbers(y_true, y_pred, axis, ignore_class), y_pred.shape[axis]
    plain = sparse_categorical_crossentropy(targets, y_pred, from_logits, ignore_class, axis)
    weights = ops.convert_to_tensor(alpha, plain.dtype)
    if weights.shape not in ((), (classes,)):
        raise ValueError(f"{culprit()} needs one `alpha`, or one for each of {classes} classes, not {weights.shape}.")
    if weights.ndim:
        weights = ops.take(weights, ops.clip(targets, 0, classes - 1))
    capped = ops.clip(plain, -math.log1p(-config.epsilon()), -math.log(config.epsilon()))
    losses = weights * (-ops.expm1(-capped)) ** gamma * capped
    if ignore_class is not None:
        losses = ops.where(targets != ignore_class, losses, 0.0)
        losses.padding = plain.padding
    return losses


@recorded_whole
def categorical_generalized_cross_entropy(y_true: TensorLike, y_pred: TensorLike, q: float) -> Tensor:
    """`(1 - y_pred[y_true] ** q) / q`, for targets that number their class. The larger `q` is, the less wrong labels
    count (Zhang and Sabuncu, 2018).
    """
    y_pred, q = inputs.as_wide(y_pred), checks.number(culprit(), "q", q, "(0, 1]")
    targets = labels.class_numbers(y_true, y_pred)
    y_pred = inputs.probable(y_pred)
    probabilities.require_probabilities(y_pred, "apply it in a loss of your own")
    scores, are_logits = class_scores(y_pred, from_logits=False, axis=-1)
    if are_logits:
        return -ops.expm1(-q * ops.sparse_categorical_crossentropy(targets, scores, from_logits=True)) / q
    judging.refuse(labels.are_no_class(targets, scores.shape[-1]), "got label <value>, which is no class.", targets)
    chance = ops.sum(ops.one_hot(targets, scores.shape[-1], dtype=scores.dtype) * scores, axis=-1)
    return (1 - reductions.root(ops.relu(chance), 1 / q)) / q


def _binary(y_true: TensorLike, y_pred: TensorLike, from_logits: bool, label_smoothing: float) -> tuple[Tensor, Tensor]:
    y_true, y_pred = inputs.paired_exactly(y_true, y_pred)
    labels.require_binary(y_true)
    return _smoothed(y_true, label_smoothing, 2), inputs.probable(y_pred, from_logits)


@recorded_whole
def binary_crossentropy(
    y_true: TensorLike, y_pred: TensorLike, from_logits: bool = False, label_smoothing: float = 0.0, axis: int = -1
) -> Tensor:
    """The mean over `axis` of `-y_true * log(y_pred) - (1 - y_true) * log(1 - y_pred)`."""
    y_true, y_pred = _binary(y_true, y_pred, from_logits, label_smoothing)
    return average(ops.binary_crossentropy(y_true, y_pred, from_logits=from_logits), axis)


@recorded_whole
def binary_focal_crossentropy(
    y_true: TensorLike,
    y_pred: TensorLike,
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
    p = ops.sigmoid(y_pred) if probabilities.are_logits(y_pred, from_logits, "sigmoid") else y_pred
    losses = (y_true * (1 - p) + (1 - y_true) * p) ** gamma * ops.binary_crossentropy(y_true, p)
    if apply_class_balancing:
        losses *= y_true * alpha + (1 - y_true) * (1 - alpha)
    return average(losses, axis)

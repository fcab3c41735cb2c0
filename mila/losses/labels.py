"""What the values of targets must be. NaN passes, since it has another cause.

A user's code may mask a loss after computing it. So what could be a filler raises only where the result is final.
"""

from mila import ops
from mila.graph import Tensor, TensorLike, primitives
from mila.graph.scope import scoped
from mila.losses import judging
from mila.ops.probabilities import culprit

_NOISE = 0.5
"""How far beyond its range a label may lie on purpose, as a GAN's do."""


def are_not_binary(y_true: Tensor, lowest: int = 0) -> Tensor:
    return (y_true < lowest - _NOISE) | (y_true > 1 + _NOISE)


def are_no_class(y_true: Tensor, classes: int) -> Tensor:
    return ~((y_true >= 0) & (y_true < classes))


def require_binary(y_true: Tensor, lowest: int = 0) -> None:
    """Yes is 1 and no is 0, or with `lowest` also -1. Anything between will do."""
    if judging.is_final():
        judging.refuse(
            are_not_binary(y_true, lowest),
            f"expects targets from {lowest} to 1, but got <value>. Number two classes 0 and 1, and scale pixels to "
            "[0, 1]. More classes need a `sparse_categorical` loss or metric, and a regression one such as 'mae'.",
            y_true,
        )


def require_one_hot(y_true: Tensor, axis: int = -1) -> None:
    """Rows of 0 and 1 must not have several 1. Other rows are soft or weighted labels."""
    if y_true.shape[axis] == 1:
        require_choice(ops.squeeze((y_true < 1) & (y_true >= 0), axis))
    elif judging.is_final():
        classes = ops.sum(ops.where((y_true == 0) | (y_true == 1), ops.cast(y_true, "float32"), float("-inf")), axis)
        judging.refuse(
            classes > 1,
            "expects one class for each sample, but got a target with <value>. For multi-label targets, use sigmoid "
            "outputs, 'binary_crossentropy' and 'binary_accuracy'.",
            classes,
        )


def require_choice(names_another: Tensor) -> None:
    """A choice among one class is constant. That is right only if each target names it, as in a batch of one pair."""
    judging.refuse(
        names_another,
        "chooses among classes, but the predictions have only one, so the result is constant. Give the model one "
        "output for each class, or one sigmoid unit with a `binary` loss or metric.",
    )


def class_numbers(y_true: TensorLike, scores: Tensor, axis: int = -1, ignore_class: int | None = None) -> Tensor:
    """The targets as int32, each naming one of the scores along `axis`."""
    given, classes = one_for_each(y_true, scores, axis), scores.shape[axis]

    def names_none(y: Tensor) -> Tensor:
        return are_no_class(y, classes) if ignore_class is None else are_no_class(y, classes) & (y != ignore_class)

    filler = classes - 1 if ignore_class == 0 else 0  # Any class but the ignored one.
    given = judging.forgiven(given, names_none, filler)
    if classes == 1:
        require_choice(names_none(given))
    return whole(given)


def one_for_each(y_true: TensorLike, scores: Tensor, axis: int = -1) -> Tensor:
    """The targets in the shape of the scores without `axis`."""
    given = ops.convert_to_tensor(y_true)
    axis %= scores.ndim
    rows = scores.shape[:axis] + scores.shape[axis + 1 :]
    if given.shape not in (rows, (*rows[:axis], 1, *rows[axis:])):
        fix = "Reshape the targets, or change the model's last layer."
        if given.shape == scores.shape:
            fix = "For one-hot targets, use the `categorical` loss or metric, without `sparse`."
        raise ValueError(
            f"{culprit()} needs class numbers of shape {rows} for predictions of shape {scores.shape}, "
            f"but got targets of shape {given.shape}. {fix}"
        )
    return ops.reshape(given, rows)


def whole(y_true: Tensor) -> Tensor:
    """Labels as int32. One with a fraction raises."""
    with scoped(owner=f"{culprit()}, for its labels,"):
        return primitives.as_ids(y_true)

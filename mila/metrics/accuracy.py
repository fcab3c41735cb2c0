"""The share of predictions that are right. Each function gives 1 for a hit and 0 for a miss."""

from mila import checks, config, dtypes, ops
from mila.dtype_policies import PolicyLike
from mila.graph import Tensor, TensorLike
from mila.losses import inputs, judging, labels
from mila.losses.symbols import recorded_whole
from mila.metrics import decisions
from mila.metrics.reductions import MeanWithSettings
from mila.ops.probabilities import logits_of

__all__ = [
    "Accuracy",
    "BinaryAccuracy",
    "CategoricalAccuracy",
    "SparseCategoricalAccuracy",
    "SparseTopKCategoricalAccuracy",
    "TopKCategoricalAccuracy",
    "binary_accuracy",
    "categorical_accuracy",
    "sparse_categorical_accuracy",
    "sparse_top_k_categorical_accuracy",
    "top_k_categorical_accuracy",
]


def _counted(hits: Tensor) -> Tensor:
    return ops.cast(hits, dtypes.accumulator(config.floatx()))


@recorded_whole
def accuracy(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """Whether each prediction equals its target exactly."""
    y_true, y_pred = inputs.paired(y_true, y_pred)
    judging.refuse(
        decisions.have_fractions(y_pred) & ~decisions.have_fractions(y_true),
        "counts exact matches with whole numbers, but got a prediction of <value>, as from probabilities or logits. "
        "Use `BinaryAccuracy`, `CategoricalAccuracy` or `SparseCategoricalAccuracy`, or the name 'accuracy'.",
        y_pred,
    )
    return _counted(y_true == y_pred)


@recorded_whole
def binary_accuracy(y_true: TensorLike, y_pred: TensorLike, threshold: float = 0.5) -> Tensor:
    """Whether each prediction is above `threshold` exactly when its target is 1."""
    scores = decisions.comparable(y_pred, [threshold], "use `BinaryAccuracy(threshold=0)`, or for a regression 'mae'")
    y_true, scores = inputs.paired(y_true, scores)
    labels.require_binary(y_true, lowest=-1)
    return _counted(decisions.are_positive(y_true) == (scores > threshold))


def _scores(y_pred: TensorLike) -> Tensor:
    """Numbers in the order of the predictions. A softmax's logits will do, and then training need not compute it."""
    scores = ops.convert_to_tensor(y_pred)
    logits = logits_of(scores)
    return scores if logits is None else logits


def _from_one_hot(y_true: TensorLike, y_pred: TensorLike) -> tuple[Tensor, Tensor]:
    y_true, y_pred = inputs.same_rank(ops.convert_to_tensor(y_true), ops.convert_to_tensor(y_pred))
    if y_true.shape != y_pred.shape:
        raise inputs.mismatch(y_true, y_pred)
    labels.require_one_hot(y_true)
    return ops.argmax(y_true, axis=-1), y_pred


@recorded_whole
def categorical_accuracy(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """Whether the highest score is that of the one-hot target."""
    return sparse_categorical_accuracy(*_from_one_hot(y_true, y_pred))


@recorded_whole
def sparse_categorical_accuracy(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """Whether the highest score is that of the class that the target numbers."""
    scores = _scores(y_pred)
    return _counted(labels.class_numbers(y_true, scores) == ops.argmax(scores, axis=-1))


@recorded_whole
def top_k_categorical_accuracy(y_true: TensorLike, y_pred: TensorLike, k: int = 5) -> Tensor:
    """Whether the one-hot target's score is among the `k` highest."""
    return sparse_top_k_categorical_accuracy(*_from_one_hot(y_true, y_pred), k)


@recorded_whole
def sparse_top_k_categorical_accuracy(
    y_true: TensorLike, y_pred: TensorLike, k: int = 5, from_sorted_ids: bool = False
) -> Tensor:
    """Whether the target's score is among the `k` highest. With `from_sorted_ids`, `y_pred` lists ids, best first."""
    if from_sorted_ids:
        ids = ops.convert_to_tensor(y_pred)
        wanted = labels.whole(judging.tamed(labels.one_for_each(y_true, ids)))
        return _counted(ops.any(ids[..., :k] == ops.expand_dims(wanted, -1), axis=-1))
    scores = inputs.as_float(_scores(y_pred))
    is_target = ops.expand_dims(labels.class_numbers(y_true, scores), -1) == ops.arange(scores.shape[-1])
    target = ops.max(ops.where(is_target, scores, float("-inf")), axis=-1, keepdims=True)
    return _counted(ops.sum(ops.cast(~(scores <= target), "int32"), axis=-1) < k)


class _Accuracy(MeanWithSettings):
    _direction = "up"


class Accuracy(_Accuracy):
    """How often predictions equal their targets exactly."""

    def __init__(self, name: str | None = "accuracy", dtype: PolicyLike = None) -> None:
        super().__init__(accuracy, name, dtype)


class BinaryAccuracy(_Accuracy):
    """How often a prediction is above `threshold` exactly when its target is 1."""

    def __init__(self, name: str | None = "binary_accuracy", dtype: PolicyLike = None, threshold: float = 0.5) -> None:
        threshold = checks.number(self, "threshold", threshold, "(-inf, inf)")
        super().__init__(binary_accuracy, name, dtype, threshold=threshold)


class CategoricalAccuracy(_Accuracy):
    """How often the highest score is that of the one-hot target."""

    def __init__(self, name: str | None = "categorical_accuracy", dtype: PolicyLike = None) -> None:
        super().__init__(categorical_accuracy, name, dtype)


class SparseCategoricalAccuracy(_Accuracy):
    """How often the highest score is that of the class that the target numbers."""

    def __init__(self, name: str | None = "sparse_categorical_accuracy", dtype: PolicyLike = None) -> None:
        super().__init__(sparse_categorical_accuracy, name, dtype)


class TopKCategoricalAccuracy(_Accuracy):
    """How often the one-hot target's score is among the `k` highest."""

    def __init__(self, k: int = 5, name: str | None = "top_k_categorical_accuracy", dtype: PolicyLike = None) -> None:
        super().__init__(top_k_categorical_accuracy, name, dtype, k=checks.integer(self, "k", k))


class SparseTopKCategoricalAccuracy(_Accuracy):
    """How often the score of the class that the target numbers is among the `k` highest."""

    def __init__(
        self,
        k: int = 5,
        name: str | None = "sparse_top_k_categorical_accuracy",
        dtype: PolicyLike = None,
        from_sorted_ids: bool = False,
    ) -> None:
        k = checks.integer(self, "k", k)
        super().__init__(sparse_top_k_categorical_accuracy, name, dtype, k=k, from_sorted_ids=from_sorted_ids)

"""How well predictions and targets vary together along an axis."""

from mila import config, ops
from mila.dtype_policies import PolicyLike
from mila.graph import Tensor, TensorLike
from mila.losses import inputs, judging
from mila.losses.symbols import recorded_whole
from mila.metrics.reductions import MeanWithSettings
from mila.ops.operands import one_axis
from mila.ops.probabilities import culprit

__all__ = ["ConcordanceCorrelation", "PearsonCorrelation", "concordance_correlation", "pearson_correlation"]


def _moments(y_true: TensorLike, y_pred: TensorLike, axis: int) -> list[Tensor]:
    """The covariance, both variances and the difference of the means, over the entries that count."""
    y_true, y_pred = inputs.paired_exactly(y_true, y_pred)
    if one_axis(axis, y_pred.ndim) and y_pred.shape[axis] == 1:
        raise ValueError(
            f"{culprit()} correlates the values along axis {axis}, but predictions of shape {y_pred.shape} have only "
            "one there. For the correlation over the rows of each batch, pass `axis=0`."
        )
    spared = judging.uncounted(y_pred.shape)
    counts = ops.broadcast_to(True if spared is None else ~spared, y_pred.shape)

    def mean(x: Tensor) -> Tensor:
        return ops.sum(ops.where(counts, x, 0), axis, keepdims=True) / ops.sum(counts, axis, keepdims=True)

    a, b = y_true - mean(y_true), y_pred - mean(y_pred)
    return [ops.squeeze(mean(x), axis) for x in (a * b, a * a, b * b, y_true - y_pred)]


@recorded_whole
def pearson_correlation(y_true: TensorLike, y_pred: TensorLike, axis: int = -1) -> Tensor:
    """The covariance along `axis`, divided by both standard deviations. Constant values give NaN."""
    covariance, first, second, _ = _moments(y_true, y_pred, axis)
    return covariance / (ops.sqrt(first) * ops.sqrt(second))


@recorded_whole
def concordance_correlation(y_true: TensorLike, y_pred: TensorLike, axis: int = -1) -> Tensor:
    """Lin's correlation along `axis`, which is 1 only if the predictions also have the targets' mean and scale."""
    covariance, first, second, bias = _moments(y_true, y_pred, axis)
    return 2 * covariance / (first + second + bias * bias + config.epsilon())


class PearsonCorrelation(MeanWithSettings):
    """The mean of Pearson's correlations along `axis`."""

    _direction = "up"

    def __init__(self, name: str | None = "pearson_correlation", dtype: PolicyLike = None, axis: int = -1) -> None:
        super().__init__(pearson_correlation, name, dtype, axis=axis)


class ConcordanceCorrelation(MeanWithSettings):
    """The mean of Lin's concordance correlations along `axis`."""

    _direction = "up"

    def __init__(self, name: str | None = "concordance_correlation", dtype: PolicyLike = None, axis: int = -1) -> None:
        super().__init__(concordance_correlation, name, dtype, axis=axis)

"""Running means of the loss functions, and other measures of how far predictions are from their targets."""

from mila import checks, losses, ops
from mila.dtype_policies import PolicyLike
from mila.graph import Tensor, TensorLike
from mila.losses import inputs, judging
from mila.metrics.metric import Metric
from mila.metrics.reductions import MeanMetricWrapper, MeanWithSettings
from mila.metrics.tables import table

__all__ = [
    "BinaryCrossentropy",
    "CategoricalCrossentropy",
    "CategoricalHinge",
    "CosineSimilarity",
    "Hinge",
    "KLDivergence",
    "LogCoshError",
    "MeanAbsoluteError",
    "MeanAbsolutePercentageError",
    "MeanSquaredError",
    "MeanSquaredLogarithmicError",
    "Poisson",
    "R2Score",
    "RootMeanSquaredError",
    "SparseCategoricalCrossentropy",
    "SquaredHinge",
]

_ROUNDING = 4e-15
"""A variance below this share of the mean square is what rounding leaves of constant targets."""


def _squared_errors(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    y_true, y_pred = inputs.paired(y_true, y_pred)
    return ops.square(y_pred - y_true)


def _cosine(y_true: TensorLike, y_pred: TensorLike, axis: int) -> Tensor:
    return ops.negative(losses.cosine_similarity(y_true, y_pred, axis))


class MeanSquaredError(MeanMetricWrapper):
    """The mean of `(y_true - y_pred)²`."""

    def __init__(self, name: str | None = "mean_squared_error", dtype: PolicyLike = None) -> None:
        super().__init__(losses.mean_squared_error, name, dtype)


class MeanAbsoluteError(MeanMetricWrapper):
    """The mean of `|y_true - y_pred|`."""

    def __init__(self, name: str | None = "mean_absolute_error", dtype: PolicyLike = None) -> None:
        super().__init__(losses.mean_absolute_error, name, dtype)


class MeanAbsolutePercentageError(MeanMetricWrapper):
    """The mean of `100 * |y_true - y_pred| / |y_true|`."""

    def __init__(self, name: str | None = "mean_absolute_percentage_error", dtype: PolicyLike = None) -> None:
        super().__init__(losses.mean_absolute_percentage_error, name, dtype)


class MeanSquaredLogarithmicError(MeanMetricWrapper):
    """The mean of `(log(1 + y_true) - log(1 + y_pred))²`."""

    def __init__(self, name: str | None = "mean_squared_logarithmic_error", dtype: PolicyLike = None) -> None:
        super().__init__(losses.mean_squared_logarithmic_error, name, dtype)


class LogCoshError(MeanMetricWrapper):
    """The mean of `log(cosh(y_pred - y_true))`."""

    def __init__(self, name: str | None = "logcosh", dtype: PolicyLike = None) -> None:
        super().__init__(losses.log_cosh, name, dtype)


class Hinge(MeanMetricWrapper):
    """The mean of `max(1 - y_true * y_pred, 0)`, for targets of -1 and 1, or of 0 and 1."""

    def __init__(self, name: str | None = "hinge", dtype: PolicyLike = None) -> None:
        super().__init__(losses.hinge, name, dtype)


class SquaredHinge(MeanMetricWrapper):
    """`Hinge`, with each term squared."""

    def __init__(self, name: str | None = "squared_hinge", dtype: PolicyLike = None) -> None:
        super().__init__(losses.squared_hinge, name, dtype)


class CategoricalHinge(MeanMetricWrapper):
    """By how much the one-hot target's score fails on average to lead all others, and 0, by a margin of 1."""

    def __init__(self, name: str | None = "categorical_hinge", dtype: PolicyLike = None) -> None:
        super().__init__(losses.categorical_hinge, name, dtype)


class KLDivergence(MeanMetricWrapper):
    """The mean divergence of the predicted distribution from the target."""

    def __init__(self, name: str | None = "kl_divergence", dtype: PolicyLike = None) -> None:
        super().__init__(losses.kl_divergence, name, dtype)


class Poisson(MeanMetricWrapper):
    """The mean of `y_pred - y_true * log(y_pred)`, for counts and their predicted rates."""

    def __init__(self, name: str | None = "poisson", dtype: PolicyLike = None) -> None:
        super().__init__(losses.poisson, name, dtype)


class RootMeanSquaredError(MeanMetricWrapper):
    """The root of the mean of `(y_true - y_pred)²` over all batches."""

    _direction = "down"

    def __init__(self, name: str | None = "root_mean_squared_error", dtype: PolicyLike = None) -> None:
        super().__init__(_squared_errors, name, dtype)

    def result(self) -> Tensor:
        return ops.sqrt(super().result())


class CosineSimilarity(MeanWithSettings):
    """The mean cosine of the angle between target and prediction."""

    _direction = "up"

    def __init__(self, name: str | None = "cosine_similarity", dtype: PolicyLike = None, axis: int = -1) -> None:
        super().__init__(_cosine, name, dtype, axis=axis)


class BinaryCrossentropy(MeanWithSettings):
    """The mean cross-entropy for yes-or-no targets."""

    def __init__(
        self,
        name: str | None = "binary_crossentropy",
        dtype: PolicyLike = None,
        from_logits: bool = False,
        label_smoothing: float = 0,
    ) -> None:
        super().__init__(
            losses.binary_crossentropy, name, dtype, from_logits=from_logits, label_smoothing=label_smoothing
        )


class CategoricalCrossentropy(MeanWithSettings):
    """The mean cross-entropy for one-hot or soft targets."""

    def __init__(
        self,
        name: str | None = "categorical_crossentropy",
        dtype: PolicyLike = None,
        from_logits: bool = False,
        label_smoothing: float = 0,
        axis: int = -1,
    ) -> None:
        settings = {"from_logits": from_logits, "label_smoothing": label_smoothing, "axis": axis}
        super().__init__(losses.categorical_crossentropy, name, dtype, **settings)


class SparseCategoricalCrossentropy(MeanWithSettings):
    """The mean cross-entropy for targets that number their class."""

    def __init__(
        self,
        name: str | None = "sparse_categorical_crossentropy",
        dtype: PolicyLike = None,
        from_logits: bool = False,
        ignore_class: int | None = None,
        axis: int = -1,
    ) -> None:
        settings = {"from_logits": from_logits, "ignore_class": ignore_class, "axis": axis}
        super().__init__(losses.sparse_categorical_crossentropy, name, dtype, **settings)


class R2Score(Metric):
    """The share of the targets' variance that the predictions explain, adjusted for `num_regressors` if given.

    `class_aggregation` says how to average over the outputs; None gives one score for each.
    """

    _direction = "up"

    def __init__(
        self,
        class_aggregation: str | None = "uniform_average",
        num_regressors: int = 0,
        name: str | None = "r2_score",
        dtype: PolicyLike = None,
    ) -> None:
        super().__init__(dtype, name)
        choices = None, "uniform_average", "variance_weighted_average"
        self.class_aggregation = checks.one_of(self, "class_aggregation", class_aggregation, choices)
        self.num_regressors = checks.integer(self, "num_regressors", num_regressors, least=0)
        self.num_samples = self._add_sum("num_samples")
        self._built = False

    def update_state(self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike | None = None) -> None:
        with judging.judged_by(self, inputs.mask_of(y_pred), sample_weight):
            y_true, y_pred, weights = table(y_true, y_pred, sample_weight, "float64")
        if not self._built:
            self.squared_sum, self.sum, self.total_mse, self.count = (
                self._add_sum(name, y_true.shape[1:]) for name in ("squared_sum", "sum", "residual", "count")
            )
            self._built = True
        self.squared_sum.assign_add(ops.sum(weights * ops.square(y_true), axis=0))
        self.sum.assign_add(ops.sum(weights * y_true, axis=0))
        self.total_mse.assign_add(ops.sum(inputs.weighted(ops.square(y_true - y_pred), weights), axis=0))
        self.count.assign_add(ops.sum(weights, axis=0))
        self.num_samples.assign_add(ops.sum(ops.any(weights != 0, axis=1)))

    def result(self) -> Tensor:
        if not self._built:
            return ops.zeros((), self.dtype)
        spread = self.squared_sum - self.sum * ops.divide_no_nan(self.sum, self.count)
        spread = ops.where(spread <= _ROUNDING * self.squared_sum, 0.0, spread)
        score = ops.where(self.total_mse == 0, 1.0, ops.where(spread == 0, 0.0, 1 - self.total_mse / spread))
        if self.class_aggregation == "uniform_average":
            score = ops.mean(score)
        elif self.class_aggregation == "variance_weighted_average":
            score = ops.where(ops.sum(spread) == 0, ops.mean(score), ops.sum(spread * score) / ops.sum(spread))
        if self.num_regressors:
            freedom = self.num_samples - self.num_regressors - 1
            score = ops.where(freedom > 0, 1 - (1 - score) * (self.num_samples - 1) / freedom, score)
        return ops.cast(score, self.dtype)

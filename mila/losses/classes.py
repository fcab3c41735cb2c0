"""The built-in losses as objects, which add sample weights, masks and a reduction to the functions."""

from collections.abc import Callable
from typing import Any

from mila import checks
from mila.dtype_policies import PolicyLike
from mila.graph import Tensor, TensorLike
from mila.losses import crossentropy, distances, embeddings, sequences
from mila.losses.loss import MEAN, Loss
from mila.ops.operands import Axes

__all__ = [
    "CTC",
    "BinaryCrossentropy",
    "BinaryFocalCrossentropy",
    "CategoricalCrossentropy",
    "CategoricalFocalCrossentropy",
    "CategoricalGeneralizedCrossEntropy",
    "CategoricalHinge",
    "Circle",
    "CosineSimilarity",
    "Dice",
    "Hinge",
    "Huber",
    "KLDivergence",
    "LogCosh",
    "MeanAbsoluteError",
    "MeanAbsolutePercentageError",
    "MeanSquaredError",
    "MeanSquaredLogarithmicError",
    "Poisson",
    "SparseCategoricalCrossentropy",
    "SparseCategoricalFocalCrossentropy",
    "SquaredHinge",
    "Tversky",
]


class _Plain(Loss):
    """A loss that has no settings, and is named after its function."""

    _function: Callable[[Tensor, Tensor], Tensor]

    def __init_subclass__(cls, function: Callable[[Tensor, Tensor], Tensor] | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if function is not None:
            cls._function = staticmethod(function)

    def __init__(self, reduction: str | None = MEAN, name: str | None = None, dtype: PolicyLike = None) -> None:
        super().__init__(name or self._function.__name__, reduction, dtype)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return self._function(y_true, y_pred)


class MeanSquaredError(_Plain, function=distances.mean_squared_error):
    """The mean of `(y_true - y_pred)²`."""


class MeanAbsoluteError(_Plain, function=distances.mean_absolute_error):
    """The mean of `|y_true - y_pred|`."""


class MeanAbsolutePercentageError(_Plain, function=distances.mean_absolute_percentage_error):
    """The mean of `100 * |y_true - y_pred| / |y_true|`."""


class MeanSquaredLogarithmicError(_Plain, function=distances.mean_squared_logarithmic_error):
    """The mean of `(log(1 + y_true) - log(1 + y_pred))²`."""


class LogCosh(_Plain, function=distances.log_cosh):
    """The mean of `log(cosh(y_pred - y_true))`: quadratic for small errors, linear for large ones."""


class Hinge(_Plain, function=distances.hinge):
    """The mean of `max(1 - y_true * y_pred, 0)`, for targets of -1 and 1, or of 0 and 1."""


class SquaredHinge(_Plain, function=distances.squared_hinge):
    """`Hinge`, with each term squared."""


class CategoricalHinge(_Plain, function=distances.categorical_hinge):
    """By how much the one-hot target's score fails to lead all others, and 0, by a margin of 1."""


class CTC(_Plain, function=sequences.ctc):
    """Minus the log probability of labels that are not aligned with the frames. Class 0 is the blank, and pads them."""

    _takes_class_numbers = True


class KLDivergence(_Plain, function=distances.kl_divergence):
    """The sum of `y_true * log(y_true / y_pred)`, for two probability distributions."""


class Poisson(_Plain, function=distances.poisson):
    """The mean of `y_pred - y_true * log(y_pred)`, for counts and their predicted rates."""


class Huber(Loss):
    """Half the squared error up to an error of `delta`, and a straight line beyond."""

    def __init__(
        self,
        delta: float = 1.0,
        reduction: str | None = MEAN,
        name: str | None = "huber_loss",
        dtype: PolicyLike = None,
    ) -> None:
        super().__init__(name, reduction, dtype)
        self.delta = checks.number(self, "delta", delta, "(0, inf)")

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return distances.huber(y_true, y_pred, self.delta)


class CosineSimilarity(Loss):
    """Minus the cosine of the angle between target and prediction, so that lower is better."""

    def __init__(
        self,
        axis: int = -1,
        reduction: str | None = MEAN,
        name: str | None = "cosine_similarity",
        dtype: PolicyLike = None,
    ) -> None:
        super().__init__(name, reduction, dtype)
        self.axis = axis

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return distances.cosine_similarity(y_true, y_pred, self.axis)


class Dice(Loss):
    """One less the overlap of two masks relative to their mean size, with sums over `axis` or over everything."""

    def __init__(
        self, reduction: str | None = MEAN, name: str | None = "dice", axis: Axes = None, dtype: PolicyLike = None
    ) -> None:
        super().__init__(name, reduction, dtype)
        self.axis = axis

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return distances.dice(y_true, y_pred, self.axis)


class Tversky(Loss):
    """`Dice`, in which false positives weigh `alpha` and false negatives `beta`."""

    def __init__(
        self,
        alpha: float = 0.5,
        beta: float = 0.5,
        reduction: str | None = MEAN,
        name: str | None = "tversky",
        axis: Axes = None,
        dtype: PolicyLike = None,
    ) -> None:
        super().__init__(name, reduction, dtype)
        self.alpha = checks.number(self, "alpha", alpha)
        self.beta = checks.number(self, "beta", beta)
        self.axis = axis

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return distances.tversky(y_true, y_pred, self.alpha, self.beta, self.axis)


class Circle(Loss):
    """Draws a batch's embeddings of one class together, and those of different classes apart. They have unit length."""

    _takes_class_numbers = True

    def __init__(
        self,
        gamma: float = 80.0,
        margin: float = 0.4,
        remove_diagonal: bool = True,
        reduction: str | None = MEAN,
        name: str | None = "circle",
        dtype: PolicyLike = None,
    ) -> None:
        super().__init__(name, reduction, dtype)
        self.gamma, self.margin = checks.number(self, "gamma", gamma), checks.number(self, "margin", margin)
        self.remove_diagonal = remove_diagonal

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return embeddings.circle(
            y_true, y_pred, remove_diagonal=self.remove_diagonal, gamma=self.gamma, margin=self.margin
        )


class _Crossentropy(Loss):
    def __init__(
        self, from_logits: bool, smoothing: float, axis: int, name: str | None, reduction: str | None, dtype: PolicyLike
    ) -> None:
        super().__init__(name, reduction, dtype)
        self.from_logits, self.axis = from_logits, axis
        self.label_smoothing = checks.number(self, "label_smoothing", smoothing, "[0, 1]")


class BinaryCrossentropy(_Crossentropy):
    """Cross-entropy for yes-or-no targets, one for each output."""

    def __init__(
        self,
        from_logits: bool = False,
        label_smoothing: float = 0.0,
        axis: int = -1,
        reduction: str | None = MEAN,
        name: str | None = "binary_crossentropy",
        dtype: PolicyLike = None,
    ) -> None:
        super().__init__(from_logits, label_smoothing, axis, name, reduction, dtype)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return crossentropy.binary_crossentropy(y_true, y_pred, self.from_logits, self.label_smoothing, self.axis)


class BinaryFocalCrossentropy(_Crossentropy):
    """Binary cross-entropy in which easy samples count less, the more so the larger `gamma` is."""

    def __init__(
        self,
        apply_class_balancing: bool = False,
        alpha: float = 0.25,
        gamma: float = 2.0,
        from_logits: bool = False,
        label_smoothing: float = 0.0,
        axis: int = -1,
        reduction: str | None = MEAN,
        name: str | None = "binary_focal_crossentropy",
        dtype: PolicyLike = None,
    ) -> None:
        super().__init__(from_logits, label_smoothing, axis, name, reduction, dtype)
        self.apply_class_balancing = apply_class_balancing
        self.alpha = alpha
        self.gamma = checks.number(self, "gamma", gamma)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        focus = self.apply_class_balancing, self.alpha, self.gamma
        return crossentropy.binary_focal_crossentropy(
            y_true, y_pred, *focus, self.from_logits, self.label_smoothing, self.axis
        )


class CategoricalCrossentropy(_Crossentropy):
    """Cross-entropy for one-hot or soft targets."""

    def __init__(
        self,
        from_logits: bool = False,
        label_smoothing: float = 0.0,
        axis: int = -1,
        reduction: str | None = MEAN,
        name: str | None = "categorical_crossentropy",
        dtype: PolicyLike = None,
    ) -> None:
        super().__init__(from_logits, label_smoothing, axis, name, reduction, dtype)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return crossentropy.categorical_crossentropy(y_true, y_pred, self.from_logits, self.label_smoothing, self.axis)


class CategoricalFocalCrossentropy(_Crossentropy):
    """Categorical cross-entropy in which easy samples count less. `alpha` is one weight, or one for each class."""

    def __init__(
        self,
        alpha: TensorLike = 0.25,
        gamma: float = 2.0,
        from_logits: bool = False,
        label_smoothing: float = 0.0,
        axis: int = -1,
        reduction: str | None = MEAN,
        name: str | None = "categorical_focal_crossentropy",
        dtype: PolicyLike = None,
    ) -> None:
        super().__init__(from_logits, label_smoothing, axis, name, reduction, dtype)
        self.alpha = alpha
        self.gamma = checks.number(self, "gamma", gamma)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return crossentropy.categorical_focal_crossentropy(
            y_true, y_pred, self.alpha, self.gamma, self.from_logits, self.label_smoothing, self.axis
        )


class SparseCategoricalCrossentropy(_Crossentropy):
    """Cross-entropy for targets that number their class from 0. Those equal to `ignore_class` do not count."""

    _takes_class_numbers = True

    def __init__(
        self,
        from_logits: bool = False,
        ignore_class: int | None = None,
        reduction: str | None = MEAN,
        axis: int = -1,
        label_smoothing: float = 0.0,
        name: str | None = "sparse_categorical_crossentropy",
        dtype: PolicyLike = None,
    ) -> None:
        super().__init__(from_logits, label_smoothing, axis, name, reduction, dtype)
        self.ignore_class = ignore_class

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return crossentropy.sparse_categorical_crossentropy(
            y_true, y_pred, self.from_logits, self.ignore_class, self.axis, self.label_smoothing
        )


class SparseCategoricalFocalCrossentropy(Loss):
    """`CategoricalFocalCrossentropy` for targets that number their class. `ignore_class` does not count."""

    _takes_class_numbers = True

    def __init__(
        self,
        alpha: TensorLike = 0.25,
        gamma: float = 2.0,
        from_logits: bool = False,
        ignore_class: int | None = None,
        axis: int = -1,
        reduction: str | None = MEAN,
        name: str | None = "sparse_categorical_focal_crossentropy",
        dtype: PolicyLike = None,
    ) -> None:
        super().__init__(name, reduction, dtype)
        self.alpha, self.gamma = alpha, checks.number(self, "gamma", gamma)
        self.from_logits, self.ignore_class, self.axis = from_logits, ignore_class, axis

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return crossentropy.sparse_categorical_focal_crossentropy(
            y_true, y_pred, self.alpha, self.gamma, self.from_logits, self.ignore_class, self.axis
        )


class CategoricalGeneralizedCrossEntropy(Loss):
    """`(1 - p ** q) / q` for the probability of the class that the target numbers. It resists wrong labels."""

    _takes_class_numbers = True

    def __init__(
        self,
        q: float = 0.5,
        reduction: str | None = MEAN,
        name: str | None = "categorical_generalized_cross_entropy",
        dtype: PolicyLike = None,
    ) -> None:
        super().__init__(name, reduction, dtype)
        self.q = checks.number(self, "q", q, "(0, 1)")

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return crossentropy.categorical_generalized_cross_entropy(y_true, y_pred, self.q)

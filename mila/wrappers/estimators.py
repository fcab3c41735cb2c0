"""The classifier, the regressor and the transformer."""

from collections.abc import Callable, Mapping
from typing import Any, Self, TypeAlias

import numpy as np
import sklearn
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from mila.data.packing import Predictions
from mila.models import Model, clone_model

Array: TypeAlias = NDArray[Any]


class ModelEstimator(BaseEstimator):
    """`model` is a compiled model, or a function `model(X=X, y=y, **model_kwargs)` that makes one.

    Each `fit` trains a new model, unless `warm_start` is set. It leaves that in `model_`, and its logs in `history_`.
    """

    def __init__(
        self,
        model: Model | Callable[..., Model],
        warm_start: bool = False,
        model_kwargs: Mapping[str, Any] | None = None,
        fit_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        self.model = model
        self.warm_start = warm_start
        self.model_kwargs = model_kwargs
        self.fit_kwargs = fit_kwargs

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.non_deterministic = tags.target_tags.required = True
        return tags

    @property
    def epoch_(self) -> int:
        """How many epochs the last `fit` trained for."""
        return len(self.history_.epoch) if hasattr(self, "history_") else 0

    def set_fit_request(self, **kwargs: bool | str | None) -> Self:
        """Says which metadata scikit-learn routes to `fit`, such as `sample_weight=True`."""
        if not sklearn.get_config()["enable_metadata_routing"]:
            raise RuntimeError("`set_fit_request` needs `sklearn.set_config(enable_metadata_routing=True)` first.")
        self._metadata_request = self.get_metadata_routing()
        for name, alias in kwargs.items():
            self._metadata_request.fit.add_request(param=name, alias=alias)
        return self

    def fit(self, X: ArrayLike, y: ArrayLike, **kwargs: Any) -> Self:
        """Trains. `kwargs` go to the model's `fit`, and outrank `fit_kwargs`."""
        goes_on = self.warm_start and hasattr(self, "model_")
        x, labels = validate_data(self, X, y, reset=not goes_on)
        targets = self._targets(labels, goes_on)
        model = self.model_ if goes_on else self._new_model(x, targets)
        self.history_ = model.fit(x, targets, **{**(self.fit_kwargs or {}), **kwargs})
        self.model_: Model = model
        return self

    def predict(self, X: ArrayLike) -> Array:
        """The model's outputs, with one number for each row if it gives a single column."""
        outputs = np.asarray(self._outputs(X))
        return outputs[:, 0] if outputs.shape[1:] == (1,) else outputs

    def _new_model(self, x: Array, targets: Array) -> Model:
        if isinstance(self.model, Model):
            return self.model if self.warm_start else clone_model(self.model)
        model = self.model(X=x, y=targets, **(self.model_kwargs or {}))
        if not isinstance(model, Model):
            raise TypeError(f"The `model` of {type(self).__name__} must return a compiled model, but gave {model!r}.")
        return model

    def _targets(self, y: Array, goes_on: bool) -> Array:
        return y.astype("float64" if y.dtype.kind in "OSU" else y.dtype)[:, None]

    def _outputs(self, x: ArrayLike) -> Predictions:
        check_is_fitted(self, "model_")
        return self.model_.predict(validate_data(self, x, reset=False), verbose=0)


class SKLearnClassifier(ClassifierMixin, ModelEstimator):
    """A classifier of any labels. The model gets them one-hot, in the order of `classes_`, and scores each class."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True
        return tags

    def decision_function(self, X: ArrayLike) -> Array:
        """The model's scores, with a column for each class."""
        return np.asarray(self._outputs(X))

    def predict(self, X: ArrayLike) -> Array:
        """The label with the highest score in each row."""
        best: Array = self.decision_function(X).argmax(-1)
        return self.classes_[best]

    def _targets(self, y: Array, goes_on: bool) -> Array:
        """A model that goes on keeps the meaning of its columns, also where this data lacks a class."""
        check_classification_targets(y)
        classes = self.classes_ if goes_on else np.unique(y)
        if len(classes) == 1:
            raise ValueError(f"SKLearnClassifier needs several classes to tell apart, but `y` has one class: {y[0]}.")
        if (unknown := np.setdiff1d(y, classes)).size:
            raise ValueError(f"The model has no output for the labels {unknown[:8]}. Fit without `warm_start`.")
        self.classes_: Array = classes
        return np.equal.outer(y, classes).astype("float32")


class SKLearnRegressor(RegressorMixin, ModelEstimator):
    """A regressor. The model gets its targets as one column."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True
        return tags


class SKLearnTransformer(TransformerMixin, ModelEstimator):
    """A transformer, which gives the model's outputs as features."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []
        return tags

    def transform(self, X: ArrayLike) -> Predictions:
        """The model's outputs."""
        return self._outputs(X)

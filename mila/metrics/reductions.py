"""Running sums and means."""

import math
from collections.abc import Callable
from typing import Any

from mila import ops, registry
from mila.graph.scope import scope
from mila.graph.tensor import Tensor
from mila.losses import inputs, mistakes
from mila.metrics.metric import Metric


def _weighted(metric: Metric, values: Any, sample_weight: Any, mask: Any = None) -> tuple[Tensor, Tensor | None]:
    """The values times their weights, and those. As in Keras, the values' own mask counts only beside weights."""
    own_mask, values = inputs.mask_of(values), ops.convert_to_tensor(values, metric.dtype)
    with mistakes.blamed_on(metric):
        weights = inputs.weights_for(values.shape, metric.dtype, sample_weight, mask)
        if weights is not None:
            weights = inputs.weights_for(values.shape, metric.dtype, weights, own_mask)
    return values if weights is None else values * weights, weights


class Sum(Metric):
    """The weighted sum of all values given."""

    def __init__(self, name: str | None = "sum", dtype: Any = None) -> None:
        super().__init__(dtype, name)
        self.total = self.add_variable(dtype=self.dtype, name="total")

    def update_state(self, values: Any, sample_weight: Any = None) -> None:
        self.total.assign_add(ops.sum(_weighted(self, values, sample_weight)[0]))

    def result(self) -> Any:
        return self.total.value


class Mean(Metric):
    """The weighted mean of all values given. Each row is one sample; with a single weight, the whole batch is."""

    def __init__(self, name: str | None = "mean", dtype: Any = None) -> None:
        super().__init__(dtype, name)
        self.total = self.add_variable(dtype=self.dtype, name="total")
        self.count = self.add_variable(dtype=self.dtype, name="count")

    def update_state(self, values: Any, sample_weight: Any = None) -> None:
        self._add(values, sample_weight)

    def _add(self, values: Any, sample_weight: Any, mask: Any = None) -> None:
        values, weights = _weighted(self, values, sample_weight, mask)
        if scope.share is not None and weights is None and not values.ndim:  # The ranks' values are one sample.
            values, weights = _weighted(self, values, scope.share.weight)
        rows = 0 if weights is not None and not weights.ndim else 1
        samples, width = math.prod(values.shape[:rows]), math.prod(values.shape[rows:])
        self.total.assign_add(ops.sum(values) / width if width > 1 else ops.sum(values))
        self.count.assign_add(samples if weights is None else ops.sum(weights) * (samples / max(weights.size, 1)))

    def result(self) -> Any:
        return ops.divide_no_nan(self.total, self.count)


class MeanMetricWrapper(Mean):
    """The weighted mean of `fn(y_true, y_pred, **kwargs)` over all samples that are not masked."""

    def __init__(self, fn: Callable[..., Any], name: str | None = None, dtype: Any = None, **kwargs: Any) -> None:
        super().__init__(name, dtype)
        self.fn, self._fn_kwargs = fn, kwargs
        if getattr(fn, "__module__", "").startswith("mila.losses"):
            self._direction = "down"

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:  # type: ignore[override]
        y_true = inputs.per_step(y_true, y_pred, sample_weight)
        with mistakes.blamed_on(self), mistakes.watching_broadcasts(y_true, y_pred):
            values = self.fn(y_true, y_pred, **self._fn_kwargs)
        self._add(values, sample_weight, inputs.mask_of(y_pred))

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        return config | (registry.serialize(self._fn_kwargs) if "fn" in config else {})

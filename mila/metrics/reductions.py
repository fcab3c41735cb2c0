"""Running sums and means."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from mila import dtypes, ops, registry
from mila.dtype_policies import PolicyLike
from mila.graph import Tensor, TensorLike
from mila.graph.scope import scope
from mila.losses import inputs, judging, pairing
from mila.metrics.metric import Metric
from mila.ops import masking


def _weighted(
    metric: Metric, values: TensorLike, sample_weight: TensorLike | None, mask: Tensor | None = None
) -> tuple[Tensor, Tensor | None]:
    """The values times their weights, and those. Masked values weigh nothing."""
    dtype = dtypes.accumulator(metric.dtype)
    own_mask, values = masking.declared_mask(values), ops.convert_to_tensor(values, dtype)
    with judging.judged_by(metric):
        weights = inputs.weights_for(values.shape, dtype, sample_weight, mask)
        weights = inputs.weights_for(values.shape, dtype, weights, own_mask)
    return inputs.weighted(values, weights), weights


class Sum(Metric):
    """The weighted sum of all values given."""

    def __init__(self, name: str | None = "sum", dtype: PolicyLike = None) -> None:
        super().__init__(dtype, name)
        self.total = self._add_sum("total")

    def update_state(self, values: TensorLike, sample_weight: TensorLike | None = None) -> None:
        self.total.assign_add(ops.sum(_weighted(self, values, sample_weight)[0]))

    def result(self) -> Tensor:
        return ops.cast(self.total, self.dtype)


class Mean(Metric):
    """The weighted mean of all values given. Each row is one sample; with a single weight, the whole batch is."""

    def __init__(self, name: str | None = "mean", dtype: PolicyLike = None) -> None:
        super().__init__(dtype, name)
        self.total = self._add_sum("total")
        self.count = self._add_sum("count")

    def update_state(self, values: TensorLike, sample_weight: TensorLike | None = None) -> None:
        self._add(values, sample_weight)

    def _add(self, values: TensorLike, sample_weight: TensorLike | None, mask: Tensor | None = None) -> None:
        values, weights = _weighted(self, values, sample_weight, mask)
        if scope.share is not None and weights is None and not values.ndim:  # The ranks' values are one sample.
            values, weights = _weighted(self, values, scope.share.weight)
        axes = 1 if weights is None else self._sample_axes(weights)
        samples, width = math.prod(values.shape[:axes]), math.prod(values.shape[axes:])
        self.total.assign_add(ops.sum(values) / width if width > 1 else ops.sum(values))
        self.count.assign_add(samples if weights is None else ops.sum(weights) * (samples / max(weights.size, 1)))

    def _sample_axes(self, weights: Tensor) -> int:
        """How many leading axes number the samples. The others are averaged first."""
        return min(weights.ndim, 1)

    def result(self) -> Tensor:
        return ops.cast(ops.divide_no_nan(self.total, self.count), self.dtype)


class MeanMetricWrapper(Mean):
    """The weighted mean of `fn(y_true, y_pred, **kwargs)` over all samples that are not masked."""

    def __init__(
        self, fn: Callable[..., TensorLike], name: str | None = None, dtype: PolicyLike = None, **kwargs: Any
    ) -> None:
        super().__init__(name, dtype)
        self.fn, self._fn_kwargs = fn, kwargs
        if str(getattr(fn, "__module__", "")).startswith("mila.losses"):
            self._direction = "down"

    def update_state(self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike | None = None) -> None:  # type: ignore[override]
        mask, is_builtin = inputs.mask_of(y_pred), judging.is_builtin(self.fn)
        y_true = inputs.per_step(y_true, y_pred, mask, sample_weight)
        with judging.judged_by(self, mask, sample_weight, is_final=is_builtin):
            function = partial(self.fn, **self._keywords())
            values = pairing.row_by_row(function, y_true if is_builtin else judging.tamed(y_true), y_pred)
            mask = masking.of_scores(values, y_pred)
        if sample_weight is None and mask is None and not ops.ndim(values):  # One value stands for all rows.
            sample_weight = inputs.rows_of(y_pred)
        self._add(values, sample_weight, mask)

    def _keywords(self) -> dict[str, Any]:
        return self._fn_kwargs

    def _sample_axes(self, weights: Tensor) -> int:
        """A step that is masked or weighed on its own is a sample, so the length of the padding does not matter."""
        varying = [axis + 1 for axis, length in enumerate(weights.shape) if length != 1]
        return max([super()._sample_axes(weights), *varying])

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        return config | (registry.serialize(self._fn_kwargs) if "fn" in config else {})


class MeanWithSettings(MeanMetricWrapper):
    """Keeps its function's keywords as attributes, so that one which is set later takes effect."""

    def __init__(self, fn: Callable[..., TensorLike], name: str | None, dtype: PolicyLike, **settings: Any) -> None:
        super().__init__(fn, name, dtype, **settings)
        vars(self).update(settings)

    def _keywords(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._fn_kwargs}

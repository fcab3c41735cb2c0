"""Layers that shift and scale numeric features."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mila import config, ops
from mila.config import assuming_channels_last
from mila.graph import Tensor, TensorLike
from mila.layers.layer import Layer, Shape
from mila.layers.preprocessing import AS_IN_KERAS
from mila.layers.preprocessing.adapting import Samples, batches
from mila.layers.preprocessing.moments import Moments
from mila.layers.preprocessing.wide import WideLayer
from mila.layers.symbolic import known_shape
from mila.ops.operands import many_axes
from mila.registry import marks

__all__ = ["Normalization", "Rescaling"]


class Rescaling(Layer):
    """`x * scale + offset`, as floats. A vector has a number for each channel, wherever the process has those."""

    supports_masking = True

    def __init__(self, scale: TensorLike, offset: TensorLike = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.scale, self.offset = scale, offset
        if config.image_data_format() == "channels_first" and 1 in (ops.ndim(scale), ops.ndim(offset)):
            marks.put(self, [marks.CHANNELS_FIRST])  # Keras's config has no `data_format`.

    def call(self, inputs: Tensor) -> Tensor:
        x = ops.convert_to_tensor(inputs, self.compute_dtype)
        return ops.add(x * self._per_channel(self.scale, x), self._per_channel(self.offset, x))

    def _per_channel(self, given: TensorLike, x: Tensor) -> Tensor:
        values = ops.convert_to_tensor(given, self.compute_dtype)
        if values.ndim != 1 or x.ndim < 3:
            return values
        first, _, last = known_shape(x)[-3:]
        fits_only_first = first == values.size and last != values.size  # A file of Keras does not say.
        return values[:, None, None] if marks.CHANNELS_FIRST in marks.of(self) or fits_only_first else values

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        with assuming_channels_last():  # Only a mark says otherwise.
            return super().from_config(config)


class Normalization(WideLayer):
    """Gives each feature along `axis` a mean of zero and a variance of one, or with `invert` undoes that.

    The statistics are given, or learned by `adapt`. A constant feature counts as having a variance of one.
    """

    supports_masking = True
    _fixed_settings = ("axis",)

    def __init__(
        self,
        axis: int | Sequence[int] | None = -1,
        mean: ArrayLike | None = None,
        variance: ArrayLike | None = None,
        invert: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        axis = () if axis is None else axis
        self.axis = tuple(axis) if isinstance(axis, Sequence) else (axis,)
        if (mean is None) != (variance is None) or np.asarray(mean).shape != np.asarray(variance).shape:
            raise ValueError("Normalization needs both `mean` and `variance`, of the same shape, or neither.")
        mean, variance = np.asarray(mean).tolist(), np.asarray(variance).tolist()
        self._given = {"mean": mean, "variance": None if variance is None else self._checked_variance(mean, variance)}
        self.invert = invert

    def _checked_variance(self, mean: ArrayLike, variance: ArrayLike) -> Any:
        """As plain numbers that it can divide by."""
        if AS_IN_KERAS in marks.in_force():
            return np.where(np.equal(variance, 0), config.epsilon() ** 2, variance).tolist()
        if not (np.isfinite(mean) & np.isfinite(variance)).all() or np.min(variance) < 0:
            raise ValueError(f"Normalization needs a finite mean, and a variance from 0 up: {mean=}, {variance=}.")
        rounding = np.abs(mean) * np.finfo(self._wide).eps / 4
        if (np.greater(variance, 0) & (np.sqrt(variance) < rounding)).any():
            raise ValueError(f"{self._owner} is for values that {self._wide} cannot tell apart. Subtract an offset.")
        return np.where(np.equal(variance, 0), 1, variance).tolist()

    def build(self, input_shape: Shape) -> None:
        kept = sorted(many_axes(self.axis, len(input_shape)))
        shape = tuple(input_shape[axis] for axis in kept)
        if None in shape:
            raise ValueError(
                f"{self._owner} needs known lengths on axis={self.axis}, but got shape {input_shape}. "
                "For one mean over all values, pass `axis=None`."
            )
        self._broadcast = tuple(length if axis in kept else 1 for axis, length in enumerate(input_shape))
        self._statistics: list[Any]
        if self._given["mean"] is None:
            options: dict[str, Any] = {"dtype": self._wide, "trainable": False, "autocast": False}
            self.adapt_mean = self.add_weight(shape, "zeros", name="mean", **options)
            self.adapt_variance = self.add_weight(shape, "ones", name="variance", **options)
            self.count = self.add_weight((), "zeros", dtype="int32", trainable=False, name="count")
            self._statistics = [self.adapt_mean, self.adapt_variance]
        else:
            self._statistics = [np.broadcast_to(value, shape) for value in self._given.values()]

    def _statistic(self, index: int) -> Tensor:
        return ops.reshape(ops.convert_to_tensor(self._statistics[index], self._wide), self._broadcast)

    @property
    def mean(self) -> Tensor | None:
        """Once it is built, the mean, shaped to broadcast over the input."""
        return self._statistic(0) if self.built else None

    @property
    def variance(self) -> Tensor | None:
        """Once it is built, the variance, shaped to broadcast over the input."""
        return self._statistic(1) if self.built else None

    def adapt(self, data: Samples) -> None:
        """Learns the mean and the variance from an array or from batches."""
        if self._given["mean"] is not None:
            raise ValueError(f"{self._owner} was given its `mean` and `variance`, so it cannot adapt.")
        moments = Moments(self._owner, self._wide)
        features = self.adapt_mean.shape if self.built else None
        for batch in batches(data):
            if batch.ndim == 1 and self.axis and features == (1,):
                batch = batch[:, None]
            rows = self._rows_of(batch)
            features = rows.shape[1:] if features is None else features
            if rows.shape[1:] != features:
                raise ValueError(f"{self._owner} has features of shape {features}, but got shape {batch.shape}.")
            moments.add(rows)
        if moments.count == 1 and batch.ndim == 1 and self.axis:
            raise ValueError(
                f"{self._owner} would take each value of a flat array for a feature. For a single feature, pass a "
                "column of shape (N, 1), or `axis=None`."
            )
        moments.require_precision()
        variance = moments.variance()
        if not self.built:
            self.build(batch.shape)
        self.adapt_mean.assign(moments.mean)
        self.adapt_variance.assign(variance)
        self.finalize_state()

    def finalize_state(self) -> None:
        """Ends `adapt`. Keras needs it after `set_weights` too, but this layer always reads its weights."""

    def _rows_of(self, batch: NDArray[Any]) -> NDArray[Any]:
        """The features, with all other axes merged in front of them."""
        rank = len(self._broadcast) if self.built else batch.ndim
        kept = [axis - rank for axis in sorted(many_axes(self.axis, rank))]
        return np.moveaxis(batch, kept, range(-len(kept), 0)).reshape(-1, *(batch.shape[axis] for axis in kept))

    def call(self, inputs: Tensor) -> Tensor:
        shape = inputs.shape
        if any(length not in (1, found) for length, found in zip(self._broadcast[::-1], shape[::-1], strict=False)):
            raise ValueError(
                f"{self._owner} has statistics of shape {self._broadcast}, but got shape {shape}. "
                "Give it the features that it was built for."
            )
        mean, variance = self._statistic(0), self._statistic(1)
        deviation = ops.maximum(ops.sqrt(variance), config.epsilon())
        x = ops.cast(inputs, deviation.dtype)
        return ops.cast(x * deviation + mean if self.invert else (x - mean) / deviation, self.compute_dtype)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | self._given

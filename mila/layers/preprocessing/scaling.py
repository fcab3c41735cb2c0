"""Layers that shift and scale numeric features."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from mila import config, dtypes, ops
from mila.graph.tensor import Tensor
from mila.layers.layer import Layer, Shape
from mila.layers.preprocessing.adapting import batches


class Rescaling(Layer):
    """`x * scale + offset`, as floats."""

    supports_masking = True

    def __init__(self, scale: Any, offset: Any = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.scale, self.offset = scale, offset

    def call(self, inputs: Tensor) -> Tensor:
        x, scale, offset = (ops.convert_to_tensor(x, self.compute_dtype) for x in (inputs, self.scale, self.offset))
        return ops.add(x * scale, offset)


class Normalization(Layer):
    """Gives each feature along `axis` a mean of zero and a variance of one, or with `invert` undoes that.

    The statistics are given, or learned by `adapt`.
    """

    supports_masking = True

    def __init__(
        self,
        axis: int | Sequence[int] | None = -1,
        mean: Any = None,
        variance: Any = None,
        invert: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.axis = () if axis is None else tuple(axis) if isinstance(axis, Sequence) else (axis,)
        if (mean is None) != (variance is None) or np.shape(mean) != np.shape(variance):
            raise ValueError("Normalization needs both `mean` and `variance`, of the same shape, or neither.")
        self._given = {"mean": np.asarray(mean).tolist(), "variance": np.asarray(variance).tolist()}
        self.invert = invert
        self.autocast = False

    def build(self, input_shape: Shape) -> None:
        self._kept = sorted(normalize_axis_tuple(self.axis, len(input_shape), "axis"))
        shape: tuple[Any, ...] = tuple(input_shape[axis] for axis in self._kept)
        if None in shape:
            raise ValueError(
                f"{self._owner} needs known lengths on axis={self.axis}, but got shape {input_shape}. "
                "For one mean over all values, pass `axis=None`."
            )
        self._broadcast = tuple(length if axis in self._kept else 1 for axis, length in enumerate(input_shape))
        self._statistics: list[Any]
        if self._given["mean"] is None:
            self.adapt_mean = self.add_weight(shape, "zeros", trainable=False, autocast=False, name="mean")
            self.adapt_variance = self.add_weight(shape, "ones", trainable=False, autocast=False, name="variance")
            self.count = self.add_weight((), "zeros", dtype="int32", trainable=False, name="count")
            self._statistics = [self.adapt_mean, self.adapt_variance]
        else:
            self._statistics = [np.broadcast_to(value, shape) for value in self._given.values()]

    def _statistic(self, index: int) -> Tensor | None:
        if not self.built:
            return None
        wide = dtypes.promote(self.compute_dtype, "float32")
        return ops.reshape(ops.convert_to_tensor(self._statistics[index], wide), self._broadcast)

    @property
    def mean(self) -> Any:
        """Once it is built, the mean, shaped to broadcast over the input."""
        return self._statistic(0)

    @property
    def variance(self) -> Any:
        """Once it is built, the variance, shaped to broadcast over the input."""
        return self._statistic(1)

    def adapt(self, data: Any) -> None:
        """Learns the mean and the variance from an array or from batches."""
        if self._given["mean"] is not None:
            raise ValueError(f"{self._owner} was given its `mean` and `variance`, so it cannot adapt.")
        count, mean, squares = 0, 0.0, 0.0
        for batch in batches(data):
            if not self.built:
                self.build(batch.shape)
            self._check(batch.shape)
            kept = [axis - len(self._broadcast) for axis in self._kept]
            rows = np.moveaxis(batch, kept, range(-len(kept), 0)).reshape(-1, *self.adapt_mean.shape).astype(float)
            shift, share = rows.mean(axis=0) - mean, len(rows) / (count + len(rows))
            squares += len(rows) * rows.var(axis=0) + shift**2 * count * share
            count, mean = count + len(rows), mean + shift * share
        if count == 1:
            warnings.warn(
                f"{self._owner} saw one value of each feature, so their variances are zero. "
                "For a single feature, pass a column of shape (N, 1), or `axis=None`.",
                stacklevel=2,
            )
        if not np.isfinite(squares).all():
            warnings.warn(
                f"{self._owner} adapted to data with NaN or infinity, so features "
                f"{np.flatnonzero(~np.isfinite(squares)).tolist()} will be NaN. Fill or drop those values first.",
                stacklevel=2,
            )
        self.adapt_mean.assign(mean)
        self.adapt_variance.assign(squares / count)

    def _check(self, shape: tuple[int, ...]) -> None:
        if any(length not in (1, found) for length, found in zip(self._broadcast[::-1], shape[::-1], strict=False)):
            raise ValueError(
                f"{self._owner} has statistics of shape {self._broadcast}, but got shape {shape}. "
                "Give it the features that it was built for."
            )

    def call(self, inputs: Tensor) -> Tensor:
        self._check(inputs.shape)
        deviation = ops.maximum(ops.sqrt(self.variance), config.epsilon())
        x = ops.cast(inputs, deviation.dtype)
        return ops.cast(x * deviation + self.mean if self.invert else (x - self.mean) / deviation, self.compute_dtype)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | self._given

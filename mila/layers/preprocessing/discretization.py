from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from mila import checks, dtypes, marks, ops
from mila.graph import Tensor, TensorLike
from mila.layers.layer import Layer
from mila.layers.preprocessing.adapting import AS_IN_KERAS, Samples, batches, is_array
from mila.layers.preprocessing.encoding import encode, output_mode_of
from mila.layers.preprocessing.moments import Moments

__all__ = ["Discretization"]

SUMMARIZED_AS_IN_KERAS = 32
"""So many batches. Each thinning blurs the quantiles, so after these it is rarer, and `_FINER` times finer."""
_FINER = 64


class Discretization(Layer):
    """Sorts numbers into bins, each of which includes its lower boundary.

    Give the `bin_boundaries`, or let `adapt` estimate `num_bins` quantiles to within `epsilon`, or more
    closely where the bins are narrower than that.
    """

    def __init__(
        self,
        bin_boundaries: Sequence[float] | None = None,
        num_bins: int | None = None,
        epsilon: float = 0.01,
        output_mode: str = "int",
        sparse: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        checks.unsupported(self, sparse=sparse)
        if (bin_boundaries is None) == (num_bins is None):
            raise ValueError("Discretization needs either `bin_boundaries` or `num_bins`, and not both.")
        if bin_boundaries is not None and not (np.diff(bin_boundaries) >= 0).all():
            raise ValueError(f"Discretization needs ascending `bin_boundaries`, but got {bin_boundaries}.")
        self.bin_boundaries = None if bin_boundaries is None else np.asarray(bin_boundaries).tolist()
        self.num_bins = None if num_bins is None else checks.integer(self, "num_bins", num_bins)
        self.epsilon = checks.number(self, "epsilon", epsilon, "(0, 1)")
        self.output_mode, self.sparse = output_mode_of(self, output_mode, "int"), sparse
        self.autocast = self.compute_dtype == "float64"
        self._wide = dtypes.promote(self.compute_dtype, "float32")
        given = np.unique(self.bin_boundaries or [])
        if len(np.unique(given.astype(self._wide))) < len(given) and AS_IN_KERAS not in marks.in_force():
            raise ValueError(
                f"Discretization got `bin_boundaries` that {self._wide} cannot tell apart. Subtract an offset from "
                "them and from the data."
            )

    def adapt(self, data: Samples, steps: int | None = None) -> None:
        """Places the boundaries so that the bins get equal shares of an array, or of `steps` batches."""
        if self.num_bins is None:
            raise ValueError(f"{self._owner} was given its `bin_boundaries`, so it cannot adapt.")
        epsilon = self.epsilon if self.epsilon * self.num_bins <= 1 else 0.1 / self.num_bins
        parts: Iterable[NDArray[Any]] = batches(data, steps)
        if is_array(data):
            parts = [np.concatenate(list(parts))]
        moments = Moments(self._owner, self._wide)
        points, weights = np.empty(0), np.empty(0)
        for count, batch in enumerate(parts):
            moments.add(batch.ravel())
            stride = max(batch.size * epsilon, 1)
            sample = np.sort(batch.astype(self._wide), axis=None)[int(stride - 1) :: int(stride)]
            points, weights = np.append(sample, points), np.append(np.full(len(sample), stride), weights)
            if count < SUMMARIZED_AS_IN_KERAS:
                points, weights = _thinned(points, weights, epsilon)
            elif len(points) * epsilon > 4 * _FINER:
                points, weights = _thinned(points, weights, epsilon / _FINER)
        moments.require_precision()
        quantiles, _ = _thinned(points, weights, 1 / self.num_bins)
        self.bin_boundaries = quantiles[: self.num_bins - 1].astype(self._wide).tolist()

    def call(self, inputs: TensorLike) -> Tensor:
        if self.bin_boundaries is None:
            raise ValueError(f"{self._owner} has no boundaries yet. Call `adapt(data)` first.")
        x = ops.convert_to_tensor(inputs)
        starts = ops.convert_to_tensor([-np.inf, *self.bin_boundaries], dtypes.promote(x.dtype, self._wide))
        bins = last_not_above(starts, x)
        if self.output_mode == "int":
            return bins
        return encode(bins, self.output_mode, len(self.bin_boundaries) + 1, self.compute_dtype)

    def get_config(self) -> dict[str, Any]:
        """Keras's layer refuses `trainable`."""
        return {key: value for key, value in super().get_config().items() if key != "trainable"}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        adapted = config.get("num_bins") is not None
        layer = super().from_config({**config, "bin_boundaries": None} if adapted else config)
        layer.bin_boundaries = config.get("bin_boundaries")
        return layer


def last_not_above(ascending: Tensor, x: Tensor) -> Tensor:
    """The place of the last value that is not above each `x`, or else 0: a binary search, unrolled."""
    position = ops.zeros(x.shape, "int32")
    for bit in reversed(range((len(ascending) - 1).bit_length())):
        further = ops.minimum(position + (1 << bit), len(ascending) - 1)
        position = ops.where(x < ops.take(ascending, further, axis=0), position, further)
    return position


def _thinned(points: NDArray[Any], weights: NDArray[Any], share: float) -> tuple[NDArray[Any], NDArray[Any]]:
    """Weighted points, sorted, and replaced by their quantiles at steps of `share` if those are fewer."""
    order = np.argsort(points)
    points, weights = points[order], weights[order]
    if len(points) * share < 1:
        return points, weights
    totals = np.cumsum(weights)
    wanted = ((np.arange(0, 1, share) + share) * totals[-1]).clip(totals[0], totals[-1])
    return np.interp(wanted, totals, points), np.diff(wanted, prepend=0)

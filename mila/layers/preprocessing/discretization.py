"""Sorting numbers into bins, and estimating the quantiles that bound those."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mila import checks, dtypes, ops
from mila.graph import Tensor, TensorLike
from mila.graph.faults import require
from mila.layers.preprocessing import AS_IN_KERAS
from mila.layers.preprocessing.adapting import Samples, batches, is_array
from mila.layers.preprocessing.encoding import encode, output_mode_of
from mila.layers.preprocessing.moments import Moments
from mila.layers.preprocessing.wide import WideLayer
from mila.registry import marks

__all__ = ["Discretization"]

SUMMARIZED_AS_IN_KERAS = 32
"""So many batches. Each thinning blurs the quantiles, so after these it is rarer, and `_FINER` times finer."""
_FINER = 64


class Discretization(WideLayer):
    """Sorts numbers into bins, each of which includes its lower boundary.

    Give the `bin_boundaries`, or let `adapt` estimate `num_bins` quantiles to within `epsilon`, or more
    closely where the bins are narrower than that. `multi_hot` and `count` gather along the first axis after the batch.
    """

    _unstored_arguments = ("trainable",)  # Keras's layer refuses it.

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
        if bin_boundaries is not None and not _is_ascending(np.asarray(bin_boundaries)):
            raise ValueError(f"Discretization needs a list of ascending `bin_boundaries`, but got {bin_boundaries}.")
        self.bin_boundaries = None if bin_boundaries is None else np.asarray(bin_boundaries).tolist()
        self.num_bins = None if num_bins is None else checks.integer(self, "num_bins", num_bins)
        self.epsilon = checks.number(self, "epsilon", epsilon, "(0, 1)")
        self.output_mode, self.sparse = output_mode_of(self, output_mode, "int"), sparse
        given = np.unique(self.bin_boundaries or [])
        if len(np.unique(given.astype(self._wide))) < len(given) and AS_IN_KERAS not in marks.in_force():
            raise ValueError(
                f"Discretization got `bin_boundaries` that {self._wide} cannot tell apart. Subtract an offset from "
                "them and from the data."
            )
        self._summary: _Summary | None = None

    @property
    def output_dtype(self) -> str:
        """That of its results."""
        return "int32" if self.output_mode == "int" else self.compute_dtype

    def adapt(self, data: Samples, steps: int | None = None) -> None:
        """Places the boundaries so that the bins get equal shares of an array, or of `steps` batches."""
        self.reset_state()
        parts = batches(data, steps)
        if is_array(data):
            parts = iter([np.concatenate(list(parts))])
        for batch in parts:
            self.update_state(batch)
        self.finalize_state()

    def reset_state(self) -> None:
        """Forgets the batches so far. The boundaries stay."""
        self._summary = None

    def update_state(self, data: ArrayLike) -> None:
        """Takes in one more batch."""
        if self.num_bins is None:
            raise ValueError(f"{self._owner} was given its `bin_boundaries`, so it cannot adapt.")
        self._summary = self._summary or _Summary(Moments(self._owner, self._wide), self.num_bins, self.epsilon)
        self._summary.add(np.ravel(np.asarray(data)))

    def finalize_state(self) -> None:
        """Places the boundaries by the batches so far, if there were any."""
        if self._summary is not None:
            self.bin_boundaries = self._summary.boundaries()

    def call(self, inputs: TensorLike) -> Tensor:
        x, boundaries = ops.convert_to_tensor(inputs), self.bin_boundaries
        edges = ops.convert_to_tensor(boundaries or [], dtypes.promote(x.dtype, self._wide))
        bins = ops.searchsorted(edges, x, side="right")
        if boundaries is None:  # A model may be made first, and fails only when it runs.
            require(bins < 0, f"{self._owner} has no boundaries yet. Call `adapt(data)` first.")
        if self.output_mode == "int":
            return bins
        if self.output_mode != "one_hot" and bins.ndim > 2:
            bins = ops.moveaxis(bins, 1, -1)
        depth = self.num_bins if boundaries is None and self.num_bins else len(edges) + 1
        return encode(bins, self.output_mode, depth, self.compute_dtype)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        adapted = config.get("num_bins") is not None
        layer = super().from_config({**config, "bin_boundaries": None} if adapted else config)
        layer.bin_boundaries = config.get("bin_boundaries")
        return layer


def _is_ascending(values: NDArray[Any]) -> bool:
    return values.ndim == 1 and bool((np.sort(values) == values).all())


class _Summary:
    """A weighted sample of all the values so far, from which their quantiles follow."""

    def __init__(self, moments: Moments, bins: int, epsilon: float) -> None:
        self._moments, self._bins = moments, bins
        self._epsilon = epsilon if epsilon * bins <= 1 else 0.1 / bins
        self._points, self._weights, self._batches = np.empty(0), np.empty(0), 0

    def add(self, values: NDArray[Any]) -> None:
        self._moments.add(values)
        stride = max(len(values) * self._epsilon, 1)
        sample = np.sort(values.astype(self._moments.dtype))[int(stride - 1) :: int(stride)]
        points, weights = np.append(sample, self._points), np.append(np.full(len(sample), stride), self._weights)
        if self._batches < SUMMARIZED_AS_IN_KERAS:
            points, weights = _thinned(points, weights, self._epsilon)
        elif len(points) * self._epsilon > 4 * _FINER:
            points, weights = _thinned(points, weights, self._epsilon / _FINER)
        self._points, self._weights, self._batches = points, weights, self._batches + 1

    def boundaries(self) -> list[float]:
        self._moments.require_precision()
        quantiles, _ = _thinned(self._points, self._weights, 1 / self._bins)
        return list(quantiles[: self._bins - 1].astype(self._moments.dtype).tolist())


def _thinned(points: NDArray[Any], weights: NDArray[Any], share: float) -> tuple[NDArray[Any], NDArray[Any]]:
    """Weighted points, sorted, and replaced by their quantiles at steps of `share` if those are fewer."""
    order = np.argsort(points)
    points, weights = points[order], weights[order]
    if len(points) * share < 1:
        return points, weights
    totals = np.cumsum(weights)
    wanted = ((np.arange(0, 1, share) + share) * totals[-1]).clip(totals[0], totals[-1])
    return np.interp(wanted, totals, points), np.diff(wanted, prepend=0)

"""What `adapt` measures of numeric features, batch by batch and in float64."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mila import config, dtypes

_MOST_ROUNDING = 0.01
"""The share of a feature's standard deviation by which rounding may move a value."""


class Moments:
    """The mean and variance of features that a layer will see rounded to `dtype`."""

    def __init__(self, owner: str, dtype: str) -> None:
        self._owner, self.dtype = owner, dtype
        self.count = 0
        self.mean = self._squares = self._rounding = np.zeros(())
        self._least, self._most = np.array(np.inf), np.array(-np.inf)

    def add(self, rows: NDArray[Any]) -> None:
        """Takes samples along the first axis."""
        rows = rows.astype("float64")
        with np.errstate(over="ignore"):
            rounded = rows.astype(dtypes.NUMPY[self.dtype])
        self._refuse(~np.isfinite(rounded).all(axis=0), "hold NaN or infinity. Fill or drop those values first")
        shift = rows.mean(axis=0) - self.mean
        share = len(rows) / (self.count + len(rows))
        self._squares = self._squares + len(rows) * rows.var(axis=0) + shift**2 * self.count * share
        self.count, self.mean = self.count + len(rows), self.mean + shift * share
        self._rounding = np.maximum(self._rounding, abs(rows - rounded).max(axis=0))
        self._least, self._most = np.minimum(self._least, rows.min(axis=0)), np.maximum(self._most, rows.max(axis=0))

    @property
    def _deviation(self) -> NDArray[np.float64]:
        return np.sqrt(self._squares / self.count)

    @property
    def _is_constant(self) -> NDArray[np.bool_]:
        """Up to the rounding of whatever computed it: in float64, or in float32 if that is too little to divide by."""
        noise = np.where(self._deviation < config.epsilon(), np.finfo("float32").eps, np.finfo("float64").eps)
        return np.asarray(self._most - self._least <= 4 * noise * abs(self.mean))

    def require_precision(self) -> None:
        self._refuse(
            (self._rounding > _MOST_ROUNDING * self._deviation) & ~self._is_constant,
            f"have values that {self.dtype} cannot tell apart, since they vary so little for their size. "
            "Subtract an offset, such as the first value, from the data first",
        )

    def variance(self) -> NDArray[np.float64]:
        """To divide by: a constant feature has 1, so that another value of it stays in proportion."""
        deviation = np.where(self._is_constant, 1, self._deviation)
        self._refuse(
            (deviation < config.epsilon()) | (deviation**2 > np.finfo(self.dtype).max),
            f"have a standard deviation below {config.epsilon()}, or too large for {self.dtype}. Rescale them first",
        )
        return deviation**2

    def _refuse(self, features: NDArray[np.bool_], reason: str) -> None:
        if features.any():
            which = f"the features {np.flatnonzero(features).tolist()[:10]}" if features.size > 1 else "the data"
            raise ValueError(f"{self._owner} cannot adapt: {which} {reason}.")

"""House values in the districts of California, from the 1990 census, by R. Kelley Pace and Ronald Barry."""

import numpy as np

from mila import checks
from mila.datasets.sources import Split, fetch

__all__ = ["load_data"]


def load_data(
    version: str = "large", path: str = "california_housing.npz", test_split: float = 0.2, seed: int = 113
) -> tuple[Split, Split]:
    """`(x_train, y_train), (x_test, y_test)`: eight features and the median value, for 600 districts if `"small"`."""
    checks.one_of("california_housing.load_data", "version", version, ("small", "large"))
    checks.number("california_housing.load_data", "test_split", test_split, "[0, 1)")
    with np.load(fetch("california_housing.npz", path)) as arrays:
        x, y = arrays["x"], arrays["y"]
    if version == "small":
        x, y = x[:600], y[:600]
    train, test = np.split(np.random.RandomState(seed).permutation(len(x)), [int(len(x) * (1 - test_split))])
    return (x[train], y[train]), (x[test], y[test])

"""Whether holding out the last samples hides a class from training."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_UNLIKELY = 1e-3


def lost_classes(
    trained: NDArray[Any], held_out: NDArray[Any], classes: int, share: float, excused: int | None
) -> list[Any]:
    """The labels that only `held_out` has, which is this share of the samples of so many classes.

    A rare class may fall wholly there by chance. For sorted samples, `excused` says how rare it must then be.
    """
    missing, counts = np.unique(held_out[~np.isin(held_out, trained)], return_counts=True)
    is_lost = classes * share**counts < _UNLIKELY if excused is None else counts > excused
    return list(missing[is_lost].tolist())

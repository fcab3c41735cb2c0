"""AdamW's update of all parameters."""

from functools import lru_cache

from mila.backend.core import Spec
from mila.backend.core.contract import contract, like

ADAMW_SCALARS, ADAMW_SLOTS = 7, 6
_ONLY_READ = 2
"""Of a parameter's slots: the gradient and its places."""


@lru_cache(maxsize=8)
def _adamw_updates(count: int) -> list[int]:
    return [index for index in range(ADAMW_SCALARS, count) if (index - ADAMW_SCALARS) % ADAMW_SLOTS >= _ONLY_READ]


@contract(updates=_adamw_updates, stops_on_fault=True)
def adamw(
    enabled: Spec,
    gradient_scale: Spec,
    step_size: Spec,
    velocity_scale: Spec,
    epsilon: Spec,
    decay: Spec,
    key: Spec,
    *tensors: Spec | None,
    beta_1: float,
    beta_2: float,
    decayed: tuple[bool, ...],
) -> tuple[Spec | None, ...]:
    """Updates all parameters in one launch, unless the boolean `enabled` is false.

    `tensors` holds (gradient, places, weight, m, v, copy) for each parameter. The outputs are the last four of each:

        g = gradient_scale · gradient
        m = β1·m + (1 − β1)·g
        v = β2·v + (1 − β2)·g²
        weight -= step_size · m / (velocity_scale · √v + epsilon) + decay · weight    (decay only if `decayed`)

    Gradients and moments are float32. `copy` is None or gets the new weight rounded to 16 bits. A 16-bit `weight` is
    rounded stochastically, from the int64 `key`. `places` is None, or it and `gradient` come from `sum_rows`.
    """
    assert len(tensors) == ADAMW_SLOTS * len(decayed)
    return tuple(spec and like(spec) for index, spec in enumerate(tensors) if index % ADAMW_SLOTS >= _ONLY_READ)

"""AdamW's update."""

from typing import Any

from mila import dtypes
from mila.backend.contracts import adamw as contracts
from mila.backend.contracts.adamw import ADAMW_SLOTS
from mila.graph import Tensor, as_dtype, elementwise, primitives
from mila.graph.elementwise import scalar, where
from mila.graph.op import fused_with_several_outputs
from mila.ops.operands import widened


def _round_stochastically(x: Tensor, dtype: str, key: Tensor) -> Tensor:
    """One of the two neighbours of `x` in a 16-bit dtype, the nearer one more often, so that the mean is `x`."""
    fraction_bits, least_normal = dtypes.PRECISION[dtype]
    spread = x * (2.0**23 + 1)
    leading_bit = abs(spread - spread * (1 - 2.0**-24))  # Rump's "unit in the first place"
    spacing = elementwise.maximum(leading_bit, scalar(least_normal, x.dtype)) * 2.0**-fraction_bits
    below = elementwise.floor(x / spacing)
    up = elementwise.uniform(key, elementwise.index(shape=x.shape)) < x / spacing - below
    return as_dtype((below + as_dtype(up, x.dtype)) * spacing, dtype)


@fused_with_several_outputs(contracts.adamw)
def adamw(
    enabled: Tensor,
    gradient_scale: Tensor,
    step_size: Tensor,
    velocity_scale: Tensor,
    epsilon: Tensor,
    decay: Tensor,
    key: Tensor,
    *tensors: Any,
    beta_1: float,
    beta_2: float,
    decayed: tuple[bool, ...],
) -> Any:
    results = []
    for number, decays in enumerate(decayed):
        gradient, places, *old = tensors[number * ADAMW_SLOTS : (number + 1) * ADAMW_SLOTS]
        weight, m, v, copy = old
        if places is not None:
            gradient = primitives.pick(gradient, places, 0)
        g, wide = gradient_scale * gradient, widened(weight)
        m, v = beta_1 * m + (1 - beta_1) * g, beta_2 * v + (1 - beta_2) * g * g
        change = step_size * m / (velocity_scale * elementwise.sqrt(v) + epsilon)
        wide = wide - (change + decay * wide if decays else change)
        weight = wide if weight.dtype == wide.dtype else _round_stochastically(wide, weight.dtype, key + number)
        new = weight, m, v, None if copy is None else as_dtype(wide, copy.dtype)
        results += [None if a is None else where(enabled, a, b) for a, b in zip(new, old, strict=True)]
    return tuple(results)


adamw.makes_versions = True

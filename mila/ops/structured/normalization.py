"""Batch normalization while training. With fixed statistics it is plain elementwise arithmetic."""

import math
from typing import Any

from mila.backend.contracts import structured as contracts
from mila.graph import Tensor, as_dtype, elementwise, primitives
from mila.graph.op import fused, fused_with_several_outputs
from mila.ops.fused import relu as rectified
from mila.ops.operands import widened


def _differentiable_moments(x: Tensor) -> tuple[Tensor, Tensor]:
    def average(values: Tensor) -> Tensor:
        return primitives.reduce_axes(values, "sum", tuple(range(x.ndim - 1))) / math.prod(x.shape[:-1])

    mean = average(x)
    centred = x - mean
    return mean, average(centred * centred)


@fused_with_several_outputs(contracts.moments)
def moments(x: Tensor) -> Any:
    return _differentiable_moments(widened(primitives.stop_gradient(x)))


@fused(contracts.batch_norm)
def batch_norm(
    x: Tensor,
    residual: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    gamma: Tensor | None,
    beta: Tensor | None,
    *,
    epsilon: float,
    relu: bool,
) -> Tensor:
    wide = widened(x)
    mean, variance = _differentiable_moments(wide)
    y = (wide - mean) / elementwise.sqrt(variance + epsilon)
    y = y if gamma is None else y * gamma
    y = y if beta is None else y + beta
    y = as_dtype(y if residual is None else y + widened(residual), x.dtype)
    return rectified(y) if relu else y

"""Normalization."""

from mila.backend.contracts import fused as contracts
from mila.graph import Tensor, as_dtype, elementwise
from mila.graph.op import fused
from mila.ops.fused.lines import along
from mila.ops.operands import widened


@fused(contracts.layer_norm)
def layer_norm(x: Tensor, gamma: Tensor | None, beta: Tensor | None, *, epsilon: float) -> Tensor:
    z = widened(x)
    centred = z - along(z, "sum") / x.shape[-1]
    y = centred / elementwise.sqrt(along(centred * centred, "sum") / x.shape[-1] + epsilon)
    y = y if gamma is None else y * gamma
    return as_dtype(y if beta is None else y + beta, x.dtype)

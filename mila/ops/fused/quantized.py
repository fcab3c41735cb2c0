"""Products with a matrix of integer codes, and lookups in one."""

from mila import dtypes
from mila.backend.contracts import quantized as contracts
from mila.backend.contracts.quantized import PANEL, Coding
from mila.graph import Tensor, as_dtype, as_shape, elementwise, primitives
from mila.graph.op import fused
from mila.ops.fused.lines import counting
from mila.ops.fused.products import linear


@fused(contracts.scaled_linear)
def scaled_linear(
    x: Tensor, codes: Tensor, scales: Tensor, zeros: Tensor | None, bias: Tensor | None, *, coding: Coding
) -> Tensor:
    return linear(x, decoded(codes, scales, zeros, coding, x.dtype), bias, transposed=True)


@fused(contracts.scaled_columns)
def scaled_columns(
    ids: Tensor, codes: Tensor, scales: Tensor, zeros: Tensor | None, *, coding: Coding, dtype: str, **wording: str
) -> Tensor:
    return primitives.gather(decoded(codes, scales, zeros, coding, dtype), ids, axis=0, **wording)


def decoded(codes: Tensor, scales: Tensor, zeros: Tensor | None, coding: Coding, dtype: str) -> Tensor:
    """The transposed matrix as floats: (columns, depth)."""
    wide = dtypes.accumulator(dtype)

    def by_column(x: Tensor, length: int) -> Tensor:
        whole = as_shape(x, (coding.panels * PANEL, x.size // (coding.panels * PANEL)))
        return primitives.cropped_to(whole, (coding.columns, length))

    def of_each_code(x: Tensor) -> Tensor:
        grouped = by_column(primitives.transpose(as_dtype(x, wide), axes=(0, 2, 1)), coding.groups)
        return primitives.pick(grouped, counting(coding.depth) // coding.group_length, axis=1)

    halves = as_shape(as_dtype(codes, wide), (*codes.shape[:3], 2, 2, 1))
    if coding.bits == 4:
        high = elementwise.floor(halves / 16)
        halves = primitives.concatenate(halves - 16 * high, high, axis=5)
    numbers = by_column(primitives.transpose(halves, axes=(0, 2, 1, 4, 5, 3)), coding.depth)
    scales = of_each_code(primitives.stop_gradient(scales))
    weights = (numbers - coding.middle) / scales if zeros is None else (numbers - of_each_code(zeros)) * scales
    return as_dtype(weights, dtype)

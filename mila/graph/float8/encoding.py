"""A matrix as 8-bit floats, in the two layouts that products need.

Each row gets the scale that its own peak asks for, so a region can encode it while it is at hand, and nothing is ever
clipped. Scales are powers of two. The transpose can therefore be made from the codes, with one scale for all of them,
and rounds nothing a second time unless it underflows.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from mila.backend.contracts import float8 as contracts
from mila.backend.contracts.float8 import FORMATS, LEAST_SCALE, SIDE, Format
from mila.backend.core import DeviceContext, Spec, round_up
from mila.backend.core.contract import Contract
from mila.graph import elementwise, primitives
from mila.graph.elementwise import Elementwise, scalar
from mila.graph.op import Op, fused, fused_with_several_outputs
from mila.graph.primitives import as_dtype, as_matrix, as_shape, padded_to
from mila.graph.tensor import Node, Tensor

TO_CODES = {format: Elementwise(f"to_{format.name}", "uint8") for format in FORMATS}
"""From float32 to the nearest code, ties to even, and at most the largest."""
FROM_CODES = {format: Elementwise(f"from_{format.name}", "float32") for format in FORMATS}
binade = Elementwise("binade")
"""A float32 without its sign and fraction. NaN gives infinity."""


def scale_for(peak: Tensor, format: Format, unit: Tensor | None = None) -> Tensor:
    """The least power of two, times `unit`, that brings the peak below the format's largest number."""
    exact = peak * (2 / format.largest)
    if unit is None:
        return binade(elementwise.maximum(exact, scalar(LEAST_SCALE, "float32")))
    fraction = unit / binade(unit)
    return scale_for(peak / fraction, format) * fraction


def encoded_side_by_side(parts: Sequence[Tensor], unit: Tensor | None, format: Format) -> tuple[Tensor, ...]:
    """What `encode` gives for the concatenation of matrices of one shape."""
    wide = [as_dtype(part, "float32") for part in parts]
    peaks = primitives.reduce_axes(reduce(elementwise.maximum, map(abs, wide)), "max", (1,))
    scales = scale_for(peaks, format, unit)
    factors = as_shape(1 / scales, (scales.size, 1))
    codes = [TO_CODES[format](part * factors) for part in wide]
    return codes[0] if len(codes) == 1 else primitives.concatenate(*codes, axis=1), scales, peaks


def _encoded(x: Spec, unit: Spec | None, *, format: Format) -> tuple[Spec, ...]:
    return Spec(x.shape, "uint8"), Spec(x.shape[:1], "float32"), Spec(x.shape[:1], "float32")


class _Encode(Op):
    def has_kernel(self, node: Node, context: DeviceContext) -> bool:
        """In a program it stays one node until `passes.float8` has seen where its input comes from."""
        return node.inputs[0].trace is not None


encode = _Encode(Contract(_encoded), lambda x, unit, *, format: encoded_side_by_side([x], unit, format), name="encode")
"""The codes of a matrix, and the scale and the peak of each row."""


@fused_with_several_outputs(contracts.float8_transpose)
def transpose(*tensors: Tensor, formats: tuple[Format, ...]) -> tuple[Tensor, ...]:
    results: list[Tensor] = []
    for number, format in enumerate(formats):
        codes, scales, scale = tensors[3 * number : 3 * number + 3]
        rows, cols = codes.shape
        rescaled = TO_CODES[format](FROM_CODES[format](codes) * as_shape(scales / scale, (rows, 1)))
        turned = padded_to(primitives.transpose(rescaled, axes=(1, 0)), (cols, round_up(rows, SIDE)))
        results += turned, elementwise.broadcast(scale, shape=(cols,))
    return tuple(results)


@fused(contracts.float8_product)
def product(
    a: Tensor,
    b: Tensor,
    a_scales: Tensor | None,
    b_scales: Tensor | None,
    bias: Tensor | None,
    *,
    formats: tuple[Format, Format],
    dtype: str,
) -> Tensor:
    """It takes two steps, so that a device which cannot scale the product still multiplies the codes."""
    if a_scales is None or b_scales is None:
        left, right = FROM_CODES[formats[0]](as_matrix(a)), FROM_CODES[formats[1]](b)
        sums = primitives.matmul(left, right, transpose_a=False, transpose_b=True)
        return as_shape(as_dtype(sums, dtype), (*a.shape[:-1], b.shape[0]))
    bare = product(a, b, None, None, None, formats=formats, dtype="bfloat16" if dtype == "bfloat16" else "float32")
    scaled = as_dtype(bare, "float32") * as_shape(a_scales, a_scales.shape and (*a.shape[:-1], 1)) * b_scales
    return as_dtype(scaled if bias is None else scaled + as_dtype(bias, "float32"), dtype)


class Rows(NamedTuple):
    """One operand of a product, which sums along its rows."""

    codes: Tensor
    scales: Tensor
    format: Format
    scale: Tensor | None = None
    """The scale of all rows, where they have the same."""

    def times(self, other: "Rows", dtype: str, bias: Tensor | None = None) -> Tensor:
        """Its product with the transpose of the other."""
        scales = (self.scales, other.scales) if self.scale is None or other.scale is None else (self.scale, other.scale)
        return product(self.codes, other.codes, *scales, bias, formats=(self.format, other.format), dtype=dtype)


class Matrix:
    """The codes of a tensor, whose rows lie along its last axis and are padded to a multiple of `SIDE`."""

    def __init__(self, x: Tensor, format: Format, unit: Tensor | None = None) -> None:
        rows, cols, _ = x.spec.around(-1)
        matrix = padded_to(as_matrix(x), (rows, round_up(cols, SIDE)))
        self._codes, self._scales, self._peaks = encode(matrix, unit, format=format)
        self._leading, self._format, self._unit = x.shape[:-1], format, unit

    def peak(self) -> Tensor:
        return primitives.reduce_axes(self._peaks, "max", (0,))

    def rows(self) -> Rows:
        return Rows(as_shape(self._codes, (*self._leading, self._codes.shape[1])), self._scales, self._format)

    def columns(self) -> Rows:
        scale = scale_for(self.peak(), self._format, self._unit)
        turned, repeated = transpose(self._codes, self._scales, scale, formats=(self._format,))
        return Rows(turned, repeated, self._format, scale)

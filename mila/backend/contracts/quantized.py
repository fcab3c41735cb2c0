"""Matrices of 4-bit or 8-bit codes, in the one layout that the kernels of all devices read.

A matrix (depth, columns) is cut into panels of `PANEL` columns, each of which is one run of memory. A 32-bit word
holds consecutive codes of one column: the even ones in its low half, the odd ones in its high half. So one shift and
one mask give a pair of 16-bit numbers, which is what both a CPU's integer products and a GPU's tensor cores take.
"""

from typing import NamedTuple

from mila import dtypes
from mila.backend.contracts.primitives import require_floats
from mila.backend.core import Spec, ceil_div, round_up
from mila.backend.core.contract import contract, require

PANEL = 32
STEP = 32
"""A column is padded to a multiple of so many codes, and kernels take groups of such lengths."""


class Coding(NamedTuple):
    """With a `group`, so many codes of a column share a scale and a zero: a weight is `(code - zero) * scale`.

    With a `group` of 0 there are no zeros, and a whole column has one scale: `(code - middle) / scale`.
    """

    depth: int
    columns: int
    bits: int
    group: int

    @property
    def middle(self) -> int:
        return 1 << self.bits - 1

    @property
    def panels(self) -> int:
        return ceil_div(self.columns, PANEL)

    @property
    def padded_depth(self) -> int:
        return round_up(self.depth, STEP)

    @property
    def group_length(self) -> int:
        return min(self.group or self.padded_depth, self.padded_depth)

    @property
    def groups(self) -> int:
        return ceil_div(self.depth, self.group_length)

    @property
    def has_whole_steps(self) -> bool:
        return self.group_length % STEP == 0

    @property
    def specs(self) -> tuple[Spec, Spec, Spec | None]:
        """Of the codes, with the four bytes of each word, and of the scales and zeros."""
        per_group = self.panels, self.groups, PANEL
        codes = Spec((self.panels, self.padded_depth * self.bits // 32, PANEL, 4), "uint8")
        return codes, Spec(per_group, "float32"), Spec(per_group, "uint8") if self.group else None


def _require_coded(coding: Coding, *given: Spec | None) -> None:
    require(coding.bits == 4 or coding[2:] == (8, 0), f"Expected 4 bits, or 8 without groups, but got {coding}.")
    require(str(given) == str(coding.specs), f"Expected {coding.specs} for {coding}, but got {given}.")


@contract(parameters=("codes", "scales", "zeros", "bias"), differentiates=("x",), accumulates=("out", "x"))
def scaled_linear(x: Spec, codes: Spec, scales: Spec, zeros: Spec | None, bias: Spec | None, *, coding: Coding) -> Spec:
    """`x @ weights + bias`. Of the parameters, only the bias gets a gradient.

    A kernel may round each row of `x` to 16-bit integers, which moves no value by more than 2⁻¹⁶ of the row's largest.
    """
    require_floats("linear", x, bias)
    _require_coded(coding, codes, scales, zeros)
    require(
        x.shape[-1:] == (coding.depth,),
        f"Expected {coding.depth} input features, but got shape {x.shape}. Reshape the input to match.",
    )
    require(bias is None or bias.shape == (coding.columns,), f"Expected {coding.columns} biases, but got {bias}.")
    return Spec((*x.shape[:-1], coding.columns), x.dtype)


@contract(checks=True)
def scaled_columns(
    ids: Spec, codes: Spec, scales: Spec, zeros: Spec | None, *, coding: Coding, dtype: str, what: str, advice: str
) -> Spec:
    """The weights of the columns with these numbers, as floats: (...) -> (..., depth)."""
    require(ids.dtype == "int32" and dtypes.is_float(dtype), f"Expected int32 ids and floats, but got {ids}, {dtype}.")
    _require_coded(coding, codes, scales, zeros)
    return Spec((*ids.shape, coding.depth), dtype)

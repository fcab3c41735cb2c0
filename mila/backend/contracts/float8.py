"""Products of 8-bit floats. Their codes are held as uint8, and stand for their value times a float32 scale."""

from typing import NamedTuple

from mila.backend.contracts.fused import softmax_cross_entropy_and_gradient
from mila.backend.core import Spec, round_up
from mila.backend.core.contract import contract, like

SIDE = 16
"""Tensor cores need rows of a multiple of so many codes."""
MOST_TRANSPOSES = 16
LEAST_SCALE = 2.0**-100


class Format(NamedTuple):
    name: str
    fraction_bits: int
    bias: int
    largest: float


E4M3 = Format("e4m3", 3, 7, 448.0)
"""For inputs and weights."""
E5M2 = Format("e5m2", 2, 15, 57344.0)
"""For gradients, which need the range."""
FORMATS = E4M3, E5M2


@contract(accumulates=("out",))
def float8_product(
    a: Spec,
    b: Spec,
    a_scales: Spec | None,
    b_scales: Spec | None,
    bias: Spec | None,
    *,
    formats: tuple[Format, Format],
    dtype: str,
) -> Spec:
    """`a @ bᵀ + bias`, for codes (..., K) and (N, K). Both have one scale, or one for each row, or none."""
    assert a.shape[-1] == b.shape[1] and b.shape[0] % SIDE == b.shape[1] % SIDE == 0
    return Spec((*a.shape[:-1], b.shape[0]), dtype)


@contract()
def float8_transpose(*tensors: Spec, formats: tuple[Format, ...]) -> tuple[Spec, ...]:
    """`tensors` holds, for each format, codes, the scales of their rows, and a scale that is those times powers of two.

    It gives each matrix transposed and in that one scale, and that scale repeated for each of its new rows. Those are
    padded with zeros to a multiple of `SIDE`.
    """
    shapes = [codes.shape for codes in tensors[::3]]
    assert len(formats) == len(shapes) <= MOST_TRANSPOSES and not any(cols % SIDE for _, cols in shapes)
    pairs = ((Spec((cols, round_up(rows, SIDE)), "uint8"), Spec((cols,), "float32")) for rows, cols in shapes)
    return tuple(spec for pair in pairs for spec in pair)


@contract(checks=True)
def softmax_cross_entropy_and_codes(
    logits: Spec, targets: Spec, dlosses: Spec, *, ignore_class: int | None, classes: int
) -> tuple[Spec, Spec, Spec, Spec]:
    """The logits' gradient as a matrix in `E5M2`, the scale and the peak of each of its rows, and the losses."""
    _, losses = softmax_cross_entropy_and_gradient.infer(
        logits, targets, dlosses, ignore_class=ignore_class, classes=classes
    )
    rows = Spec((targets.size,), "float32")
    return Spec((targets.size, logits.shape[-1]), "uint8"), rows, rows, losses


def _all_but_peaks(count: int) -> list[int]:
    return [slot for slot in range(count) if slot % 3]


@contract(updates=_all_but_peaks, stops_on_fault=True)
def float8_record(*tensors: Spec, formats: tuple[Format, ...]) -> tuple[Spec, ...]:
    """`tensors` holds (peak, scale, history) for each format. The outputs are the last two of each.

    A history `h` becomes `[peak, *h[2:], h[0]]`, as in Keras, with 0 for a peak that is not finite. The scale becomes
    that for the highest of the history, unless that is 0.
    """
    assert len(tensors) == 3 * len(formats)
    return tuple(like(tensors[slot]) for slot in _all_but_peaks(len(tensors)))

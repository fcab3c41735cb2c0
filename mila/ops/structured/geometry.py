"""Keras's arguments for a sliding window, as the explicit settings that the operations take."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from mila import checks
from mila.backend.contracts.structured import Padding
from mila.backend.core import Ints
from mila.graph.sizes import larger
from mila.ops.operands import has_items
from mila.registry import marks

IntOrInts: TypeAlias = int | Sequence[int]

THEANO_PADDING = "theano_padding"
"""The mark of a layer whose "same" puts as much before the image as Theano's did, whatever the stride and length."""


def per_axis(owner: object, name: str, value: Any, rank: int, *, least: int = 1) -> Ints:
    """One integer for each spatial axis."""
    values = tuple(value) if has_items(value) else (value,) * rank
    if len(values) != rank:
        raise checks.refusal(owner, name, f"one integer or a tuple of {rank}", value)
    return tuple(checks.integer(owner, name, item, least=least) for item in values)


def padding_mode(owner: object, padding: str, *others: str) -> str:
    return checks.one_of(owner, "padding", str(padding).lower(), ("valid", "same", *others))


def explicit_padding(
    mode: str, lengths: Ints, size: Ints, strides: Ints, dilation: Ints, pools: bool = False
) -> Padding:
    """With "same" there are ⌈length / stride⌉ windows, and an odd unit of padding goes after the image."""

    def along(length: int, taps: int, stride: int, gap: int) -> tuple[int, int]:
        reach = (taps - 1) * gap
        total = larger(reach - (length - 1) % stride, 0)
        if mode == "same" and THEANO_PADDING in marks.in_force():
            before = max(reach - taps % 2, 0) if pools else (reach + 1) // 2
            return before, larger(total - before, 0)
        return {"valid": (0, 0), "causal": (reach, 0), "same": (total // 2, total - total // 2)}[mode]

    return tuple(map(along, lengths, size, strides, dilation))


def convolving(image: Ints, kernel: Ints, strides: Ints, mode: str, dilation: Ints, groups: int) -> dict[str, Any]:
    """The settings of `convolution`, for an image and a kernel of these shapes."""
    padding = explicit_padding(mode, image[1:-1], kernel[:-2], strides, dilation)
    return {"strides": strides, "padding": padding, "dilation": dilation, "groups": groups, "relu": False}


def transposed_extent(
    mode: str, lengths: Ints, size: Ints, strides: Ints, dilation: Ints, output_padding: Ints | None
) -> tuple[Ints, Padding]:
    """The lengths that a transposed convolution gives, and the padding of the convolution that it transposes."""

    def along(length: int, taps: int, stride: int, gap: int, extra: int | None) -> tuple[int, tuple[int, int]]:
        span = (taps - 1) * gap + 1
        if extra is None:
            cropped = span - stride if mode == "same" else min(span - stride, 0)
        else:
            cropped = (span - span % 2 if mode == "same" else 0) - extra
        before = span // 2 if mode == "same" and THEANO_PADDING in marks.in_force() else max(cropped, 0) // 2
        return (length - 1) * stride + span - cropped, (before, max(cropped - before, 0))

    axes = list(map(along, lengths, size, strides, dilation, output_padding or [None] * len(size)))
    return tuple(length for length, _ in axes), tuple(pair for _, pair in axes)


def output_padding_below(owner: object, output_padding: IntOrInts | None, strides: Ints) -> Ints | None:
    if output_padding is None:
        return None
    extras = per_axis(owner, "output_padding", output_padding, len(strides), least=0)
    return tuple(
        checks.one_of(owner, "output_padding", extra, range(stride))
        for extra, stride in zip(extras, strides, strict=True)
    )

"""`rearrange`, in the notation of einops."""

import math
import re

from mila.graph import Tensor, TensorLike, public
from mila.ops import operands
from mila.ops.shapes import reshape, transpose

__all__ = ["rearrange"]

_NAME = r"(?:[^\W\d]\w*+|1\b|\.\.\.)"
_SIDE = rf"\s*(?:(?:{_NAME}|\(\s*(?:{_NAME}\s*)*\))\s*)*"


def _groups(side: str, unnamed: list[str]) -> list[list[str]]:
    """For each axis, the names of its parts. A 1 is an axis without any."""
    side = side.replace("...", f" {' '.join(unnamed)} ")
    return [[name for name in axis.strip("()").split() if name != "1"] for axis in re.findall(r"\(.*?\)|[^\s(]+", side)]


@public
def rearrange(tensor: TensorLike, pattern: str, **axes_lengths: int) -> Tensor:
    """Splits, moves and joins axes as in `"b (h d) n -> b h (n d)"`. One length in each split may be left out."""
    x = operands.tensor(tensor)
    match = re.fullmatch(rf"({_SIDE})->({_SIDE})", pattern)
    if not match or match[1].count("...") != match[2].count("..."):
        raise ValueError(f"`rearrange` needs a pattern like 'b (h d) n -> b h n d', but got {pattern!r}.")
    unnamed = [f"#{axis}" for axis in range(x.ndim - len(_groups(match[1], [])))]
    inputs, outputs = _groups(match[1], unnamed), _groups(match[2], unnamed)
    sources, targets = ([name for group in groups for name in group] for groups in (inputs, outputs))
    if len(set(sources)) != len(sources) or sorted(sources) != sorted(targets) or not set(axes_lengths) <= set(sources):
        raise ValueError(f"In `rearrange` {pattern!r}, each name, also of a given length, must be once on each side.")
    if len(inputs) != x.ndim:
        raise ValueError(f"In `rearrange` {pattern!r}, the left side does not fit shape {x.shape}.")
    lengths = dict(zip(axes_lengths, operands.lengths(axes_lengths.values()), strict=True))
    for group, length in zip(inputs, x.shape, strict=True):
        given = math.prod(lengths.get(name, 1) for name in group)
        missing = [name for name in group if name not in lengths]
        if len(missing) > 1:
            raise ValueError(f"In `rearrange` {pattern!r}, give the lengths of all but one of {' and '.join(missing)}.")
        lengths |= dict.fromkeys(missing, length // given if given else 0)
        if math.prod(lengths[name] for name in group) != length:
            raise ValueError(f"In `rearrange` {pattern!r}, the lengths {axes_lengths} do not fit shape {x.shape}.")
    moved = transpose(reshape(x, [lengths[name] for name in sources]), [sources.index(name) for name in targets])
    return reshape(moved, [math.prod(lengths[name] for name in group) for group in outputs])

"""Follows the padded steps of a masked tensor through the ops that are run on it.

A mask stays valid while each step depends on itself alone. Once steps are mixed, the tensor remembers where that
happened, so that a layer that needs the mask can refuse it. Following adds no node.
"""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass, replace
from functools import reduce
from typing import TYPE_CHECKING, Any, NamedTuple

from mila.graph import axes
from mila.graph.axes import Sees
from mila.graph.scope import scope, scoped
from mila.registry import marks

if TYPE_CHECKING:
    from mila.backend.core import Ints
    from mila.graph.tensor import Node, Tensor

DECLARED_MASKS_ONLY = "declared_masks_only"
"""The mark of a stored model in which only layers with `supports_masking` pass masks on."""


def is_followed() -> bool:
    return DECLARED_MASKS_ONLY not in marks.in_force()


class Place(NamedTuple):
    """Where an axis of a mask lies among a tensor's elements, in row-major order. A reshape leaves that as it is."""

    stride: int
    length: int


@dataclass(frozen=True, eq=False)
class Padding:
    """What a tensor knows of the padding that went into it."""

    masks: tuple[Any, ...]
    """Of one shape. A step is real if it is in any of them."""
    places: tuple[Place, ...] = ()
    """Of the mask's axes, with the steps last. There are none once the steps are summed away."""
    declared: bool = False
    """A layer or the user gave the tensor this mask, as against the ops that made it."""
    mixed: bool = False
    lost_in: str | None = None
    """Where the steps were mixed or moved, if the mask does not hold for the tensor."""
    causal_in: str | None = None
    """Where steps saw earlier ones, so that the mask holds only for padding at the end."""

    @classmethod
    def of(cls, x: Tensor, mask: Any) -> Padding:
        """For a mask that is declared. One that does not cover the leading axes cannot be followed."""
        shape = tuple(getattr(mask, "shape", ()))
        return cls((mask,), _leading(x.shape, len(shape)) if x.shape[: len(shape)] == shape else (), declared=True)

    @property
    def shape(self) -> Ints:
        return tuple(getattr(self.masks[0], "shape", ()))

    @property
    def original(self) -> Any:
        """The mask of the steps as they were. It may be asked for when its trace has ended, for its shape."""
        with scoped(trace=getattr(self.masks[0], "trace", None) or scope.trace):
            return reduce(operator.or_, self.masks)

    @property
    def mask(self) -> Any:
        return None if self.lost_in else self.original

    def covers(self, shape: Ints) -> bool:
        """Whether a tensor of this shape has features for each entry of the mask."""
        return 0 < len(self.shape) < len(shape) and shape[: len(self.shape)] == self.shape

    def is_sequence(self, shape: Ints) -> bool:
        """Whether a tensor of this shape still has steps, other than as its features."""
        has_steps = bool(self.places) and math.prod(self.places[-1]) > shape[-1] if shape else False
        return self.covers(shape) or (has_steps and len(shape) > len(self.shape))


def follow(node: Node) -> None:
    """Gives the outputs of a node the padding of its inputs."""
    slots = [slot for slot in axes.slots(node) if _is_padded(node.inputs[slot])]
    if slots and is_followed():
        for y in filter(lambda y: y is not None, node.outputs):
            y.padding = _judged(node, y, _joined([_through(node, slot, y) for slot in slots]))


def _is_padded(x: Tensor | None) -> bool:
    return x is not None and x.padding is not None and x.variable is None


def _leading(shape: Ints, count: int) -> tuple[Place, ...]:
    return tuple(Place(math.prod(shape[axis + 1 :]), shape[axis]) for axis in range(count))


def _same(a: tuple[Place, ...], b: tuple[Place, ...]) -> bool:
    """An axis of length 1 lies anywhere."""
    return len(a) == len(b) and all(p == q or p.length == q.length == 1 for p, q in zip(a, b, strict=True))


def _through(node: Node, slot: int, y: Tensor) -> Padding:
    """The padding that an output has from one input."""
    x = node.inputs[slot]
    padding: Padding = replace(x.padding, declared=False)
    if not padding.places:
        return replace(padding, mixed=True)
    if node.op.name == "reshape" or (node.op.pointwise and x.shape == y.shape):
        return padding
    *rows, (steps, sees) = (_moved(node, slot, y, place) for place in padding.places)
    if steps is None:
        return _mixed(node, padding, ())
    if sees is Sees.OTHERS or any(how is not Sees.ITSELF for _, how in rows):
        return _mixed(node, padding, (steps,))
    causal_in = padding.causal_in or (_where(node) if sees is Sees.EARLIER else None)
    return replace(padding, places=(*(place for place, _ in rows if place), steps), causal_in=causal_in)


def _mixed(node: Node, padding: Padding, places: tuple[Place, ...]) -> Padding:
    return replace(padding, places=places, mixed=True, lost_in=padding.lost_in or _where(node))


def _moved(node: Node, slot: int, y: Tensor, place: Place) -> tuple[Place | None, Sees]:
    """Where an axis of the mask lies in the output, if anywhere, and what each of its positions depends on."""
    if place.length <= 1:
        return place, Sees.ITSELF
    for axis, whole in enumerate(_leading(node.inputs[slot].shape, node.inputs[slot].ndim)):
        holds_it = whole.stride and place.stride % whole.stride == 0 and math.prod(whole) % math.prod(place) == 0
        holds_groups = math.prod(whole) == math.prod(place)
        if (holds_it or holds_groups) and (fate := axes.fate(node, slot, axis)):
            new = _leading(y.shape, y.ndim)[fate.axis]
            if (place == whole or not holds_it) and new.length > 1:
                return new, fate.sees if holds_it else Sees.OTHERS
            if holds_it and new.length == whole.length:
                sees = Sees.ITSELF if fate.sees is Sees.ITSELF else Sees.OTHERS
                return Place(place.stride // whole.stride * new.stride, place.length), sees
    return None, Sees.OTHERS


def _joined(parts: list[Padding]) -> Padding:
    """The first input that has steps leads. Another sequence's summary or keys say nothing about those steps."""
    first = next((part for part in parts if part.places), parts[0])
    masks = {id(mask): mask for mask in first.masks}
    for part in parts:
        is_related = any(id(mask) in masks for mask in part.masks)
        if _same(part.places, first.places) and part.shape == first.shape and not part.mixed:
            masks |= {id(mask): mask for mask in part.masks}
            first = replace(first, masks=tuple(masks.values()), causal_in=first.causal_in or part.causal_in)
        elif not first.mixed and (is_related or _same(part.places[-1:], first.places[-1:])):
            first = replace(first, mixed=True, lost_in=part.lost_in if part.mixed else None)
    return first


def _judged(node: Node, y: Tensor, padding: Padding) -> Padding:
    """Steps that were only moved get their mask back when they return to the leading axes."""
    if not padding.mixed and padding.covers(y.shape) and _same(padding.places, _leading(y.shape, len(padding.shape))):
        return replace(padding, lost_in=None)
    return replace(padding, lost_in=padding.lost_in or _where(node))


def _where(node: Node) -> str:
    return f"{node.owner} (in a `{node.op.name}`)" if node.owner else f"a `{node.op.name}` outside any layer"

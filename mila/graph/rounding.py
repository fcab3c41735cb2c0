"""Keeps the way back from the casts that layers apply to their inputs, so that ids are never read rounded."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from mila.registry import marks

if TYPE_CHECKING:
    from mila.graph.tensor import Node, Tensor

ROUNDED_IDS = "rounded_ids"
"""The mark of a stored model that reads ids as its 16-bit layers round them, since that is how it was trained."""
_ALSO_MOVING = ("split", "broadcast", "stop_gradient")


def is_undone() -> bool:
    return ROUNDED_IDS not in marks.in_force()


def exact(x: Tensor) -> Tensor:
    """`x` as it would be without those casts, if its values have only been moved since."""
    return x.unrounded() if x.unrounded and is_undone() else x


def undoable(original: Tensor, cast: Tensor) -> Tensor:
    """Notes that nobody asked for this cast."""
    cast.unrounded = partial(exact, original)
    return cast


def follow(node: Node) -> None:
    if (node.op.moves or node.op.name in _ALSO_MOVING) and all(x.unrounded for x in node.inputs):
        for index, y in enumerate(node.outputs):
            y.unrounded = partial(_again, node, index)


def _again(node: Node, index: int) -> Tensor:
    inputs = [exact(x) for x in node.inputs]
    if len({x.dtype for x in inputs}) > 1:
        inputs = [x.astype("float64") for x in inputs]
    outputs = node.op(*inputs, **node.settings)
    result: Tensor = outputs[index] if isinstance(outputs, tuple) else outputs
    return result

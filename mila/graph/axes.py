"""What each op does with the axes of its inputs: keeps their positions apart, mixes them, or sums them away."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, auto
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

if TYPE_CHECKING:
    from mila.graph.tensor import Node


class Sees(Enum):
    """The positions along an axis of the input that one position of the output depends on."""

    ITSELF = auto()
    EARLIER = auto()
    OTHERS = auto()


class Fate(NamedTuple):
    """The axis of the output that an axis of the input becomes."""

    axis: int
    sees: Sees = Sees.ITSELF


Rule: TypeAlias = Callable[["Node", int, int], Fate | None]
"""From a node, the slot of an input and one of its axes. None means that the output has no such axis."""


def fate(node: Node, slot: int, axis: int) -> Fate | None:
    """An op that has no rule keeps nothing apart."""
    if node.op.pointwise:
        return _broadcast(node, slot, axis)
    rule = _by_matrix if node.op.matrixwise else _RULES.get(node.op.name)
    return rule(node, slot, axis) if rule else None


def slots(node: Node) -> range:
    """The inputs whose padding can reach the output. Attention's mask or segments are trusted to hide padded keys."""
    if node.op.name == "gate" or (node.op.name == "multi_head_attention" and _hides_keys(node)):
        return range(1)
    return range(node.settings["results"] if node.op.name == "custom_gradient" else len(node.inputs))


def _hides_keys(attention: Node) -> bool:
    *_, mask, _, segments = attention.inputs
    return mask is not None or segments is not None


def _apart_if(condition: bool, axis: int) -> Fate:
    return Fate(axis, Sees.ITSELF if condition else Sees.OTHERS)


def _broadcast(node: Node, slot: int, axis: int) -> Fate:
    return Fate(axis + node.outputs[0].ndim - node.inputs[slot].ndim)


def _in_place(node: Node, slot: int, axis: int) -> Fate:
    return Fate(axis)


def _along(sees: Sees) -> Rule:
    """For an op that works along the axis in its settings, or else along the last."""

    def rule(node: Node, slot: int, axis: int) -> Fate:
        is_worked_on = axis == node.settings.get("axis", -1) % node.inputs[slot].ndim
        return Fate(axis, sees if is_worked_on else Sees.ITSELF)

    return rule


def _transposed(node: Node, slot: int, axis: int) -> Fate:
    return Fate(node.settings["axes"].index(axis))


def _windowed(node: Node, slot: int, axis: int) -> Fate:
    start, step, length = (node.settings[name][axis] for name in ("starts", "steps", "shape"))
    return _apart_if((start, step, length) == (0, 1, node.inputs[0].shape[axis]), axis)


def _reduced(node: Node, slot: int, axis: int) -> Fate | None:
    start = node.settings["axis" if node.op.name == "argmax" else "start"]
    stop = node.settings.get("stop", start + 1)
    return None if start <= axis < stop else Fate(axis if axis < start else axis - (stop - start))


def _gathered(node: Node, slot: int, axis: int) -> Fate | None:
    picked, rank = node.settings["axis"], node.inputs[1].ndim
    if slot == 1:
        return Fate(picked + axis)
    if axis == picked:
        return Fate(axis, Sees.OTHERS) if rank == 1 else None
    return Fate(axis if axis < picked else axis + rank - 1)


def _multiplied(node: Node, slot: int, axis: int) -> Fate | None:
    rows = node.inputs[slot].ndim - 2
    if axis < rows:
        return Fate(axis)
    keeps_rows = node.settings["transpose_b"] if slot else not node.settings["transpose_a"]
    kept = rows if keeps_rows else rows + 1
    return Fate(rows + slot) if axis == kept else None


def _row_by_row(node: Node, slot: int, axis: int) -> Fate | None:
    return Fate(axis) if slot == 0 and axis < node.inputs[0].ndim - 1 else None


def _by_matrix(node: Node, slot: int, axis: int) -> Fate | None:
    """A second input holds right-hand sides, which are solved for one by one."""
    rows = node.inputs[slot].ndim - 2
    return Fate(axis) if axis < rows or (slot == 1 and axis > rows) else None


def _attended(node: Node, slot: int, axis: int) -> Fate | None:
    keys = node.inputs[1]
    if axis == 0 or (axis == 1 and (_hides_keys(node) or (slot == 0 and keys is not None))):
        return Fate(axis)
    if axis == 1 and node.settings["causal"]:
        return Fate(axis, Sees.EARLIER)
    return Fate(axis, Sees.OTHERS) if axis == 1 and keys is None else None


def _slid_over(node: Node, slot: int, axis: int) -> Fate | None:
    x, y, settings = node.inputs[0], node.outputs[0], node.settings
    if slot or axis == x.ndim - 1:
        return None
    if axis == 0:
        return Fate(0)
    size = (settings.get("size") or node.inputs[1].shape)[axis - 1]
    same_steps = settings["strides"][axis - 1] == 1 and x.shape[axis] == y.shape[axis]
    if same_steps and size > 1 and node.op.name == "convolution" and not settings["padding"][axis - 1][1]:
        return Fate(axis, Sees.EARLIER)
    return _apart_if(same_steps and size == 1, axis)


_RULES: dict[str, Rule] = {
    **dict.fromkeys(("copy", "stop_gradient", "gate", "custom_gradient", "encoder", "scaled_columns"), _in_place),
    **dict.fromkeys(("relu", "gelu", "gated", "silu", "softplus"), _in_place),
    **dict.fromkeys(
        ("concatenate", "split", "softmax", "normalized_exponentials", "layer_norm", "argsort"), _along(Sees.OTHERS)
    ),
    **dict.fromkeys(("window", "pad"), _windowed),
    **dict.fromkeys(
        ("linear", "scaled_linear", "float8_linear", "cross_entropy", "softmax_cross_entropy"), _row_by_row
    ),
    **dict.fromkeys(("convolution", "convolution_transpose", "pool"), _slid_over),
    "fourier": _along(Sees.OTHERS),
    **dict.fromkeys(("cumsum", "cumprod"), _along(Sees.EARLIER)),
    "transpose": _transposed,
    **dict.fromkeys(("reduce", "argmax"), _reduced),
    "standardized": _broadcast,
    "gather": _gathered,
    "matmul": _multiplied,
    "multi_head_attention": _attended,
}

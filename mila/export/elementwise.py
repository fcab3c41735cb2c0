"""The elementwise primitives in ONNX."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mila import dtypes
from mila.export.draft import Draft, exported
from mila.graph import Op, Tensor
from mila.graph import elementwise as ops


def named(type: str) -> Callable[..., str]:
    """The translation of an op that ONNX has under this name."""
    return lambda draft, y, *inputs: draft.add(type, *inputs)


def number(value: float, like: Tensor) -> NDArray[Any]:
    return np.array(value, exported(like.dtype))


def as_number(draft: Draft, x: Tensor) -> Tensor | str:
    """ONNX Runtime orders, selects and reduces only 32-bit and 64-bit numbers."""
    return x if x.spec.itemsize >= 4 or dtypes.is_float(x.dtype) else draft.cast(x, "int32")


def _on_numbers(type: str) -> Callable[..., str]:
    def translation(draft: Draft, y: Tensor, *inputs: Tensor) -> str:
        operands = [x if type == "Where" and i == 0 else as_number(draft, x) for i, x in enumerate(inputs)]
        result = draft.add(type, *operands)
        return result if all(isinstance(x, Tensor) for x in operands) else draft.cast(result, y.dtype)

    return translation


def _floor_divide(draft: Draft, y: Tensor, a: Tensor, b: Tensor) -> str:
    if dtypes.is_float(a.dtype):
        return draft.add("Floor", draft.add("Div", a, b))
    return draft.floor_divide(a, b)


def _mod(draft: Draft, y: Tensor, a: Tensor, b: Tensor) -> str:
    if dtypes.is_float(a.dtype):
        return draft.add("Sub", a, draft.add("Mul", _floor_divide(draft, y, a, b), b))
    return draft.add("Mod", a, b)


def _arctan2(draft: Draft, y: Tensor, rise: Tensor, run: Tensor) -> str:
    zero = number(0, y)
    angle = draft.add("Where", draft.add("Equal", rise, zero), zero, draft.add("Atan", draft.add("Div", rise, run)))
    half_turn = draft.add("Where", draft.add("Less", rise, zero), number(-math.pi, y), number(math.pi, y))
    return draft.add("Where", draft.add("Less", run, zero), draft.add("Add", angle, half_turn), angle)


def _shift(direction: str) -> Callable[..., str]:
    """ONNX shifts only unsigned integers. To keep its sign, a negative one goes to the right with its bits inverted."""

    def translation(draft: Draft, y: Tensor, x: Tensor, places: Tensor) -> str:
        wide = draft.cast(x, "int64")
        flips = draft.add("Where", draft.add("Less", wide, 0), -1, 0) if direction == "RIGHT" else 0
        unsigned = (draft.add("Cast", a, to=np.dtype("uint64")) for a in (draft.add("BitwiseXor", wide, flips), places))
        shifted = draft.cast(draft.add("BitShift", *unsigned, direction=direction), "int64")
        return draft.cast(draft.add("BitwiseXor", shifted, flips), y.dtype)

    return translation


def _broadcast(draft: Draft, y: Tensor, x: Tensor, *, shape: tuple[int, ...]) -> str:
    """ONNX Runtime does not expand an axis of 1 to 0."""
    return draft.add("Expand", x, shape) if y.size else draft.name_of(np.zeros(shape, exported(y.dtype)))


def _index(draft: Draft, y: Tensor, *, shape: tuple[int, ...]) -> str:
    count = draft.add("ReduceProd", shape, keepdims=0)
    return draft.cast(draft.reshape(draft.add("Range", 0, count, 1), shape), y.dtype)


_SAME_NAME = (ops.exp, ops.log, ops.sqrt, ops.tanh, ops.erf, ops.sin, ops.cos, ops.floor, ops.ceil, ops.round)

TRANSLATIONS: dict[Op, Callable[..., Any]] = {
    **{op: named(op.name.title()) for op in _SAME_NAME},
    ops.sigmoid: named("Sigmoid"),
    ops.cast: lambda draft, y, x, dtype: draft.cast(x, dtype),
    ops.broadcast: _broadcast,
    ops.index: _index,
    ops.where: _on_numbers("Where"),
    ops.add: _on_numbers("Add"),
    ops.subtract: _on_numbers("Sub"),
    ops.multiply: _on_numbers("Mul"),
    ops.divide: named("Div"),
    ops.floor_divide: _floor_divide,
    ops.mod: _mod,
    ops.power: _on_numbers("Pow"),
    ops.maximum: _on_numbers("Max"),
    ops.minimum: _on_numbers("Min"),
    ops.arctan2: _arctan2,
    ops.negative: _on_numbers("Neg"),
    ops.absolute: _on_numbers("Abs"),
    ops.expm1: lambda draft, y, x: draft.add("Sub", draft.add("Exp", x), number(1, x)),
    ops.log1p: lambda draft, y, x: draft.add("Log", draft.add("Add", x, number(1, x))),
    ops.erfc: lambda draft, y, x: draft.add("Sub", number(1, x), draft.add("Erf", x)),
    ops.equal: _on_numbers("Equal"),
    ops.not_equal: lambda draft, y, a, b: draft.add("Not", _on_numbers("Equal")(draft, y, a, b)),
    ops.less: _on_numbers("Less"),
    ops.less_equal: _on_numbers("LessOrEqual"),
    ops.logical_and: named("And"),
    ops.logical_or: named("Or"),
    ops.logical_not: named("Not"),
    ops.bitwise_and: named("BitwiseAnd"),
    ops.bitwise_or: named("BitwiseOr"),
    ops.bitwise_xor: named("BitwiseXor"),
    ops.left_shift: _shift("LEFT"),
    ops.right_shift: _shift("RIGHT"),
}

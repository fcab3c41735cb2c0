"""SIMD vectors of `LANES` elements for kernels, with Python's operators. A number on either side is broadcast.

Elements are float32, int32 (which `>>` treats as unsigned) or the booleans that comparisons give.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from mila import dtypes
from mila.backend.cpu.codegen.native import LANES as LANES
from mila.backend.cpu.codegen.pointers import F32, I32, I64, builtin, element_at, narrow, widen
from mila.backend.cpu.codegen.values import intrinsic, spread

Vector: TypeAlias = Any
SQUARE = 8
"""The side of the block that `transpose_square` moves."""


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any, machine: Any, lanes: int = LANES) -> None:
        super().__init__(f"{element}x{lanes}")
        self.element, self.machine = element, ir.VectorType(machine, lanes)


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: VectorType) -> None:
        super().__init__(manager, kind, kind.machine)


REALS, WORDS = VectorType(types.float32, F32), VectorType(types.int32, I32)
_MASK = VectorType(types.boolean, ir.IntType(1))
_COUNTING = WORDS.machine(list(range(LANES)))


def _vector_among(*kinds: Any) -> VectorType | None:
    return next((kind for kind in kinds if isinstance(kind, VectorType)), None)


def _spread(builder: Any, context: Any, value: Any, kind: Any, to: VectorType) -> Any:
    if isinstance(kind, VectorType):
        return value
    return spread(builder, context.cast(builder, value, kind, to.element), LANES)


def _define(function: Any, result: VectorType | None, generate: Callable[..., Any]) -> None:
    """`generate(builder, kind, a, b)` gets two vectors of that kind. Without a `result`, it gives a third."""

    def typer(a: Any, b: Any) -> Any:
        kind = _vector_among(a, b)
        return kind and (result or kind)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind: Any = _vector_among(*signature.args)
        a, b = (_spread(builder, context, *pair, kind) for pair in zip(args, signature.args, strict=True))
        return generate(builder, kind, a, b)

    type_callable(function)(lambda _: typer)
    for pair in ((VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)):
        lower_builtin(function, *pair)(lower)


def _arithmetic(instruction: str, builder: Any, kind: VectorType, a: Any, b: Any) -> Any:
    if kind is REALS:
        return getattr(builder, f"f{instruction}")(a, b, flags=("contract",))
    return getattr(builder, instruction)(a, b)


def _comparison(sign: str, builder: Any, kind: VectorType, a: Any, b: Any) -> Any:
    on_reals = builder.fcmp_unordered if sign == "!=" else builder.fcmp_ordered
    return on_reals(sign, a, b) if kind is REALS else builder.icmp_signed(sign, a, b)


_INSTRUCTIONS = {"add": "add", "sub": "sub", "mul": "mul", "truediv": "div"}
_INSTRUCTIONS |= {"lshift": "shl", "rshift": "lshr", "and": "and_", "or": "or_", "xor": "xor"}
for _name, _instruction in _INSTRUCTIONS.items():
    for _method in (f"__{_name}__", f"__i{_name}__"):
        _define(getattr(operator, _method), None, partial(_arithmetic, _instruction))
for _name, _sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _define(getattr(operator, _name), _MASK, partial(_comparison, _sign))
for _function in (operator.neg, abs):
    type_callable(_function)(lambda _: lambda x: _vector_among(x))
lower_builtin(operator.neg, VectorType)(lambda context, builder, signature, args: builder.fneg(*args))
lower_builtin(abs, VectorType)(
    lambda context, b, signature, args: intrinsic(b, f"fabs.v{LANES}f32", args[0].type, *args)
)


@builtin(lambda value: REALS)
def splat(builder: Any, context: Any, signature: Any, value: Any) -> Any:
    return _spread(builder, context, value, signature.args[0], REALS)


@builtin(lambda value: WORDS)
def splat_word(builder: Any, context: Any, signature: Any, value: Any) -> Any:
    return _spread(builder, context, value, signature.args[0], WORDS)


@builtin(lambda: WORDS)
def lane_numbers(builder: Any, context: Any, signature: Any) -> Any:
    return _COUNTING


@builtin(lambda mask, a, b: _vector_among(a, b) or REALS)
def select(builder: Any, context: Any, signature: Any, mask: Any, *choices: Any) -> Any:
    pairs = zip(choices, signature.args[1:], strict=True)
    return builder.select(mask, *(_spread(builder, context, *pair, signature.return_type) for pair in pairs))


@builtin(lambda x: WORDS if x is REALS else REALS)
def reinterpret(builder: Any, context: Any, signature: Any, x: Any) -> Any:
    """The same bits, as floats or as integers."""
    return builder.bitcast(x, signature.return_type.machine)


@builtin(lambda x: REALS)
def to_floats(builder: Any, context: Any, signature: Any, x: Any) -> Any:
    return builder.sitofp(x, REALS.machine)


@builtin(lambda x: REALS)
def sqrt(builder: Any, context: Any, signature: Any, x: Any) -> Any:
    return intrinsic(builder, f"sqrt.v{LANES}f32", x.type, x)


@builtin(lambda x: REALS)
def floor(builder: Any, context: Any, signature: Any, x: Any) -> Any:
    return intrinsic(builder, f"floor.v{LANES}f32", x.type, x)


def _fold(builder: Any, x: Any, combine: Any) -> Any:
    while (half := x.type.count // 2) > 0:
        halves = (ir.VectorType(I32, half)(list(range(start, start + half))) for start in (0, half))
        x = combine(*(builder.shuffle_vector(x, x, lanes) for lanes in halves))
    return builder.extract_element(x, I32(0))


@builtin(lambda x: types.float32)
def total(builder: Any, context: Any, signature: Any, x: Any) -> Any:
    """The sum of the lanes."""
    return _fold(builder, x, builder.fadd)


@builtin(lambda x: types.float32)
def largest(builder: Any, context: Any, signature: Any, x: Any) -> Any:
    """The greatest lane. It may overlook NaN."""
    return _fold(builder, x, lambda a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


def _access(builder: Any, context: Any, signature: Any, pointer: Any, index: Any) -> tuple[Any, Any, int]:
    kind = signature.args[0]
    stored = ir.VectorType(kind.stored, LANES)
    address = builder.bitcast(element_at(builder, context, signature, pointer, index), stored.as_pointer())
    return address, stored, dtypes.ITEMSIZE[kind.element]


def _first_lanes(builder: Any, context: Any, count: Any) -> Any:
    return builder.icmp_signed("<", _COUNTING, _spread(builder, context, count, types.int64, WORDS))


def _values_of(builder: Any, dtype: str, stored: Any) -> Any:
    return builder.zext(stored, WORDS.machine) if dtype == "uint8" else widen(builder, dtype, stored)


@builtin(lambda pointer, index, count=None: {"int32": WORDS, "uint8": WORDS, "bool": _MASK}.get(pointer.element, REALS))
def load(builder: Any, context: Any, signature: Any, pointer: Any, index: Any, count: Any = None) -> Any:
    """`load(p, i)` reads from `p[i]` on. `load(p, i, count)` touches at most `count` elements; the rest are 0."""
    address, stored, size = _access(builder, context, signature, pointer, index)
    dtype = signature.args[0].element
    if count is None:
        return _values_of(builder, dtype, builder.load(address, align=size))
    result = cgutils.alloca_once(builder, stored)
    with builder.if_else(builder.icmp_signed(">=", count, I64(LANES)), likely=True) as (whole, part):
        with whole:
            builder.store(builder.load(address, align=size), result)
        with part:
            name = f"masked.load.v{LANES}{stored.element.intrinsic_name}.p0"
            mask = _first_lanes(builder, context, count)
            builder.store(intrinsic(builder, name, stored, address, I32(size), mask, stored(None)), result)
    return _values_of(builder, dtype, builder.load(result))


@builtin(lambda pointer, index, value, count=None: types.none)
def store(builder: Any, context: Any, signature: Any, pointer: Any, index: Any, value: Any, count: Any = None) -> None:
    """`store(p, i, v)` writes from `p[i]` on. `store(p, i, v, count)` touches at most `count` elements."""
    address, stored, size = _access(builder, context, signature, pointer, index)
    value = narrow(builder, signature.args[0].element, value)
    if count is None:
        builder.store(value, address, align=size)
        return
    with builder.if_else(builder.icmp_signed(">=", count, I64(LANES)), likely=True) as (whole, part):
        with whole:
            builder.store(value, address, align=size)
        with part:
            name = f"masked.store.v{LANES}{stored.element.intrinsic_name}.p0"
            intrinsic(builder, name, ir.VoidType(), value, address, I32(size), _first_lanes(builder, context, count))


@builtin(lambda target, target_stride, source, source_stride: types.none)
def transpose_square(builder: Any, context: Any, signature: Any, *arguments: Any) -> None:
    """Transposes floats in registers, by swapping the off-diagonal blocks of side 1, 2 and 4."""
    target, target_stride, source, source_stride = arguments
    kind = signature.args[2]

    def row(pointer: Any, stride: Any, number: int, stored: Any = F32) -> Any:
        start = builder.gep(pointer, [builder.mul(stride, I64(number))])
        return builder.bitcast(start, ir.VectorType(stored, SQUARE).as_pointer())

    places = (row(source, source_stride, number, kind.stored) for number in range(SQUARE))
    rows = [widen(builder, kind.element, builder.load(place, align=2)) for place in places]
    for side in (1, 2, 4):
        upper = [lane - side + SQUARE if lane & side else lane for lane in range(SQUARE)]
        picks = [ir.VectorType(I32, SQUARE)([lane + shift for lane in upper]) for shift in (0, side)]
        rows = [builder.shuffle_vector(rows[n & ~side], rows[n | side], picks[bool(n & side)]) for n in range(SQUARE)]
    for number, values in enumerate(rows):
        builder.store(values, row(target, target_stride, number), align=4)

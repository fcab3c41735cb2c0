"""Raw pointers for kernels: `p[i]`, `p + i`, and `if p:` for one that may be null.

Reading float16 or bfloat16 gives float32, and writing rounds to nearest even, as a GPU does.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from mila import dtypes
from mila.backend.cpu.codegen.native import FEATURES, HAS_NEON

Pointer: TypeAlias = Any
Floats: TypeAlias = Any
Ints: TypeAlias = Any

I8, I16, I32, I64, F32 = ir.IntType(8), ir.IntType(16), ir.IntType(32), ir.IntType(64), ir.FloatType()
_CONVERTS_HALVES = "+f16c" in FEATURES or HAS_NEON
"""Without an instruction that widens float16, LLVM would call a function for each lane."""


class PointerType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: str) -> None:
        super().__init__(f"{dtype}*")
        self.element = dtype
        self.value = types.boolean if dtype == "bool" else getattr(types, dtypes.accumulator(dtype))
        self.stored = {"float32": F32, "float64": ir.DoubleType()}.get(dtype, ir.IntType(8 * dtypes.ITEMSIZE[dtype]))


@register_model(PointerType)
class _PointerModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: PointerType) -> None:
        super().__init__(manager, kind, kind.stored.as_pointer())


def builtin(typer: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Makes a function for kernels from `generate(builder, context, signature, *values)` and its result's type."""

    def define(generate: Callable[..., Any]) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            result = generate(builder, context, signature, *values)
            return context.get_dummy_value() if result is None else result

        def stub(*arguments: Any) -> Any:
            raise TypeError(f"{generate.__name__} can only be called by a kernel.")

        stub.__name__ = stub.__qualname__ = generate.__name__
        type_callable(stub)(lambda _: typer)
        lower_builtin(stub, types.VarArg(types.Any))(lower)
        return stub

    return define


def _like(value: Any, element: Any) -> Any:
    return ir.VectorType(element, value.type.count) if isinstance(value.type, ir.VectorType) else element


def widen(builder: Any, dtype: str, stored: Any) -> Any:
    """The value of stored elements, one or a vector of them."""
    if dtype == "bool":
        return builder.icmp_unsigned("!=", stored, stored.type(None))
    if dtype not in dtypes.HALVES:
        return stored
    word, real = _like(stored, I32), _like(stored, F32)
    bits = builder.zext(stored, word)
    if dtype == "bfloat16":
        return builder.bitcast(builder.shl(bits, word(16)), real)
    if _CONVERTS_HALVES:
        return builder.fpext(builder.bitcast(stored, _like(stored, ir.HalfType())), real)
    magnitude = builder.and_(bits, word(0x7FFF))
    normal = builder.add(builder.shl(magnitude, word(13)), word(112 << 23))
    special = builder.or_(normal, word(0x7F800000))
    subnormal = builder.bitcast(builder.fmul(builder.sitofp(magnitude, real), real(2.0**-24)), word)
    result = builder.select(builder.icmp_signed("<", magnitude, word(0x400)), subnormal, normal)
    result = builder.select(builder.icmp_signed(">=", magnitude, word(0x7C00)), special, result)
    return builder.bitcast(builder.or_(result, builder.shl(builder.xor(bits, magnitude), word(16))), real)


def narrow(builder: Any, dtype: str, value: Any) -> Any:
    """The inverse of `widen`."""
    if dtype == "bool":
        return builder.zext(value, _like(value, I8))
    if dtype not in dtypes.HALVES:
        return value
    word, is_nan = _like(value, I32), builder.fcmp_unordered("uno", value, value)

    def rounded(bits: Any, dropped: int) -> Any:
        odd = builder.and_(builder.lshr(bits, word(dropped)), word(1))
        return builder.lshr(builder.add(builder.add(bits, odd), word((1 << dropped - 1) - 1)), word(dropped))

    bits = builder.bitcast(value, word)
    if dtype == "bfloat16":
        return builder.trunc(builder.select(is_nan, word(0x7FC0), rounded(bits, 16)), _like(value, I16))
    magnitude = builder.and_(bits, word(0x7FFFFFFF))
    aligned = builder.fadd(builder.bitcast(magnitude, value.type), value.type(0.5))
    subnormal = builder.sub(builder.bitcast(aligned, word), word(126 << 23))
    result = rounded(builder.sub(magnitude, word(112 << 23)), 13)
    result = builder.select(builder.icmp_signed("<", magnitude, word(113 << 23)), subnormal, result)
    result = builder.select(builder.icmp_signed(">=", magnitude, word(143 << 23)), word(0x7C00), result)
    result = builder.or_(result, builder.lshr(builder.xor(bits, magnitude), word(16)))
    return builder.trunc(builder.select(is_nan, word(0x7E00), result), _like(value, I16))


def element_at(builder: Any, context: Any, signature: Any, pointer: Any, index: Any) -> Any:
    """The address that a call's first two arguments name."""
    return builder.gep(pointer, [context.cast(builder, index, signature.args[1], types.int64)])


type_callable(operator.getitem)(lambda _: lambda p, i: p.value if isinstance(p, PointerType) else None)
type_callable(operator.setitem)(lambda _: lambda p, i, x: types.none if isinstance(p, PointerType) else None)
type_callable(bool)(lambda _: lambda p: types.boolean if isinstance(p, PointerType) else None)
for _add in (operator.add, operator.iadd):
    type_callable(_add)(lambda _: lambda p, i: p if isinstance(p, PointerType) else None)
    lower_builtin(_add, PointerType, types.Integer)(lambda context, b, sig, args: element_at(b, context, sig, *args))
lower_builtin(bool, PointerType)(lambda context, builder, sig, args: cgutils.is_not_null(builder, args[0]))


@lower_builtin(operator.getitem, PointerType, types.Integer)  # type: ignore[untyped-decorator]
def _read(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return widen(builder, signature.args[0].element, builder.load(element_at(builder, context, signature, *args)))


@lower_builtin(operator.setitem, PointerType, types.Integer, types.Any)  # type: ignore[untyped-decorator]
def _write(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    kind = signature.args[0]
    value = context.cast(builder, args[2], signature.args[2], kind.value)
    builder.store(narrow(builder, kind.element, value), element_at(builder, context, signature, *args[:2]))
    return context.get_dummy_value()


def _named(dtype: Any) -> PointerType | None:
    return PointerType(dtype.literal_value) if isinstance(dtype, types.StringLiteral) else None


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def pointer_to(_: Any, dtype: Any, address: Any) -> Any:
    """`pointer_to("float32", address)`"""
    kind = _named(dtype)
    return kind and (kind(dtype, types.int64), lambda _, b, __, args: b.inttoptr(args[1], kind.stored.as_pointer()))


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def stack(_: Any, dtype: Any, count: Any) -> Any:
    """`stack("float32", COUNT)` is uninitialised memory that lasts until the function returns."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        with builder.goto_entry_block():
            memory = builder.alloca(signature.return_type.stored, count.literal_value)
        memory.align = 64
        return memory

    kind = _named(dtype)
    return (kind(dtype, count), generate) if kind and isinstance(count, types.IntegerLiteral) else None


@builtin(lambda pointer: types.int64)
def address_of(builder: Any, context: Any, signature: Any, pointer: Any) -> Any:
    return builder.ptrtoint(pointer, I64)


@builtin(lambda pointer: types.int64)
def element_bytes(builder: Any, context: Any, signature: Any, pointer: Any) -> Any:
    return I64(dtypes.ITEMSIZE[signature.args[0].element])


@builtin(lambda pointer, value: pointer.value)
def as_element(builder: Any, context: Any, signature: Any, pointer: Any, value: Any) -> Any:
    """A number in the type that reading the pointer gives."""
    return context.cast(builder, value, signature.args[1], signature.return_type)


@builtin(lambda target, source, count: types.none)
def copy_elements(builder: Any, context: Any, signature: Any, target: Any, source: Any, count: Any) -> None:
    cgutils.raw_memcpy(builder, target, source, count, dtypes.ITEMSIZE[signature.args[0].element])


@builtin(lambda pointer, index: types.none)
def prefetch(builder: Any, context: Any, signature: Any, pointer: Any, index: Any) -> None:
    """Into the second-level cache, so that it evicts nothing from the first. Any address will do."""
    address = builder.bitcast(element_at(builder, context, signature, pointer, index), I8.as_pointer())
    kind = ir.FunctionType(ir.VoidType(), [address.type, I32, I32, I32])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [address, I32(0), I32(2), I32(1)])


@builtin(lambda entry, words, first, last, thread: types.none)
def call(builder: Any, context: Any, signature: Any, entry: Any, *arguments: Any) -> None:
    """Calls the entry point of a kernel."""
    kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    builder.call(builder.inttoptr(entry, kind.as_pointer()), arguments)


@builtin(lambda pointer, index: types.int64)
def atomic_read(builder: Any, context: Any, signature: Any, pointer: Any, index: Any) -> Any:
    return builder.load_atomic(element_at(builder, context, signature, pointer, index), "acquire", 8)


@builtin(lambda pointer, index, value: types.none)
def atomic_write(builder: Any, context: Any, signature: Any, pointer: Any, index: Any, value: Any) -> None:
    builder.store_atomic(value, element_at(builder, context, signature, pointer, index), "release", 8)


@builtin(lambda pointer, index, value: types.int64)
def atomic_add(builder: Any, context: Any, signature: Any, pointer: Any, index: Any, value: Any) -> Any:
    return builder.atomic_rmw("add", element_at(builder, context, signature, pointer, index), value, "acq_rel")


@builtin(lambda pointer, index, old, new: types.boolean)
def compare_and_swap(builder: Any, context: Any, signature: Any, pointer: Any, index: Any, old: Any, new: Any) -> Any:
    address = element_at(builder, context, signature, pointer, index)
    return builder.extract_value(builder.cmpxchg(address, old, new, "acq_rel", "acquire"), 1)

"""`Value`: a vector in LLVM's IR with Python's operators, for code that is generated straight from Python."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from mila import dtypes
from mila.backend.cpu.codegen.pointers import F32, I32, narrow, widen


def element_type(dtype: str) -> Any:
    """That of a value in registers."""
    kinds = {"float32": F32, "float64": ir.DoubleType(), "bool": ir.IntType(1)}
    return kinds.get(dtypes.accumulator(dtype)) or ir.IntType(8 * dtypes.ITEMSIZE[dtype])


def stored_type(dtype: str) -> Any:
    """That of an element in memory."""
    is_coded = dtype == "bool" or dtype in dtypes.HALVES
    return ir.IntType(8 * dtypes.ITEMSIZE[dtype]) if is_coded else element_type(dtype)


def intrinsic(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}"), arguments)


def spread(builder: Any, scalar: Any, width: int) -> Any:
    first = builder.insert_element(ir.VectorType(scalar.type, width)(None), scalar, I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(I32, width)(None))


def _arithmetic(on_floats: str, on_integers: str, swapped: bool = False) -> Callable[[Value, Value | float], Value]:
    def operate(self: Value, other: Value | float) -> Value:
        a, b = (self.like(other), self) if swapped else (self, self.like(other))
        return self.holding(getattr(self.builder, on_floats if self.is_float else on_integers)(a.ir, b.ir))

    return operate


def _comparison(sign: str) -> Callable[[Value, Value | float], Value]:
    def compare(self: Value, other: Value | float) -> Value:
        if self.is_float:
            method = "fcmp_unordered" if sign == "!=" else "fcmp_ordered"
        else:
            method = "icmp_signed" if self.is_signed else "icmp_unsigned"
        return self.holding(getattr(self.builder, method)(sign, self.ir, self.like(other).ir), "bool")

    return compare


class Value:
    """Its dtype is never a 16-bit float. Nothing is contracted unless asked for, and `>>` shifts in zeros."""

    def __init__(self, builder: Any, vector: Any, dtype: str) -> None:
        self.builder, self.ir, self.dtype = builder, vector, dtypes.accumulator(dtype)
        self.width: int = vector.type.count
        self.is_float, self.is_signed = dtypes.is_float(dtype), dtype.startswith("int")

    def holding(self, vector: Any, dtype: str | None = None) -> Value:
        return Value(self.builder, vector, dtype or self.dtype)

    def like(self, other: Value | float) -> Value:
        return other if isinstance(other, Value) else self.holding(self.ir.type([other] * self.width))

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__, __rsub__ = _arithmetic("fsub", "sub"), _arithmetic("fsub", "sub", swapped=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv", ""), _arithmetic("fdiv", "", swapped=True)
    __and__, __or__, __xor__ = (_arithmetic("", name) for name in ("and_", "or_", "xor"))
    __lshift__, __rshift__ = _arithmetic("", "shl"), _arithmetic("", "lshr")
    __lt__, __le__, __gt__, equals, differs = map(_comparison, ("<", "<=", ">", "==", "!="))

    def __neg__(self) -> Value:
        return self.holding(self.builder.fneg(self.ir)) if self.is_float else 0 - self

    def __abs__(self) -> Value:
        return self.call("fabs") if self.is_float else (self < 0).select(-self, self)

    def select(self, a: Value | float, b: Value | float) -> Value:
        """`a` where this boolean holds, and else `b`. At least one of them is a `Value`."""
        model = a if isinstance(a, Value) else b
        assert isinstance(model, Value)
        return model.holding(self.builder.select(self.ir, model.like(a).ir, model.like(b).ir))

    def call(self, name: str, *others: Value | float) -> Value:
        """One of LLVM's intrinsics on floats."""
        operands = (self.like(other).ir for other in others)
        name = f"{name}.v{self.width}{self.ir.type.element.intrinsic_name}"
        return self.holding(intrinsic(self.builder, name, self.ir.type, self.ir, *operands))

    def times_plus(self, factor: Value | float, addend: Value | float) -> Value:
        """Rounded once, where the processor can."""
        return self.call("fmuladd", factor, addend)

    def polynomial(self, coefficients: Sequence[float]) -> Value:
        """Horner's rule, for coefficients that start with the highest power's."""
        result = self.like(coefficients[0])
        for coefficient in coefficients[1:]:
            result = result.times_plus(self, coefficient)
        return result

    def reinterpret(self, dtype: str) -> Value:
        return self.holding(self.builder.bitcast(self.ir, ir.VectorType(element_type(dtype), self.width)), dtype)

    def rounded(self, dtype: str) -> Value:
        """The nearest value that `dtype` can hold."""
        if dtype not in dtypes.HALVES:
            return self
        return self.holding(widen(self.builder, dtype, narrow(self.builder, dtype, self.ir)))

    def astype(self, dtype: str) -> Value:
        """A float becomes a small or unsigned integer by way of a wider one, so that it wraps around as in NumPy."""
        dtype = dtypes.accumulator(dtype)
        if dtype in (self.dtype, "bool"):
            return self if dtype == self.dtype else self.differs(0)
        if self.is_float and dtype not in (*dtypes.FLOATS, "int32", "int64"):
            return self.astype("int64" if dtype == "uint32" else "int32").astype(dtype)
        target = element_type(dtype)
        if self.is_float and dtypes.is_float(dtype):
            method = "fpext" if dtype == "float64" else "fptrunc"
        elif self.is_float:
            method = "fptosi"
        elif dtypes.is_float(dtype):
            method = "sitofp" if self.is_signed else "uitofp"
        elif target.width < self.ir.type.element.width:
            method = "trunc"
        else:
            method = "sext" if self.is_signed else "zext"
        return self.holding(getattr(self.builder, method)(self.ir, ir.VectorType(target, self.width)), dtype)

    def spread(self, width: int) -> Value:
        """A value of one lane, in all of so many."""
        if width == self.width:
            return self
        return self.holding(spread(self.builder, self.builder.extract_element(self.ir, I32(0)), width))

    def fold(self, combine: Callable[[Value, Value], Value]) -> Value:
        """All lanes as one, by halves."""
        if self.width == 1:
            return self
        half = self.width // 2
        lanes = (ir.VectorType(I32, half)(list(range(start, start + half))) for start in (0, half))
        low, high = (self.holding(self.builder.shuffle_vector(self.ir, self.ir, each)) for each in lanes)
        return combine(low, high).fold(combine)

"""Loops, loads and stores for generated code. No optimizer follows, so all of this is written as it should run."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from llvmlite import ir

from mila import dtypes
from mila.backend.cpu.codegen.pointers import I32, I64, narrow, widen
from mila.backend.cpu.codegen.values import Value, intrinsic, spread, stored_type


def repeat(
    builder: Any, start: Any, stop: Any, step: int, body: Callable[..., Sequence[Value]], *carried: Value
) -> list[Value]:
    """`carried = body(i, *carried)` for each `i` in the range, with the carried values in registers."""
    entry = builder.block
    head, turn, done = (builder.append_basic_block() for _ in range(3))
    builder.branch(head)
    builder.position_at_end(head)
    initial = [start, *(value.ir for value in carried)]
    counter, *others = merged = [builder.phi(value.type) for value in initial]
    current = [value.holding(phi) for value, phi in zip(carried, others, strict=True)]
    builder.cbranch(builder.icmp_signed("<", counter, stop), turn, done)
    builder.position_at_end(turn)
    results = body(counter, *current)
    following = [builder.add(counter, I64(step), flags=("nsw",)), *(value.ir for value in results)]
    for phi, first, later in zip(merged, initial, following, strict=True):
        phi.add_incoming(first, entry)
        phi.add_incoming(later, builder.block)
    builder.branch(head)
    builder.position_at_end(done)
    return current


def lane_numbers(builder: Any, start: Any, width: int) -> Any:
    """`start`, and the integers after it."""
    return builder.add(spread(builder, start, width), ir.VectorType(start.type, width)(list(range(width))))


class Array(NamedTuple):
    """Elements in memory. An index is one int64, from which the lanes follow each other, or a vector of them.

    A `mask` names the lanes that exist. The others are not touched, and load as 0.
    """

    builder: Any
    pointer: Any
    dtype: str

    @classmethod
    def at(cls, builder: Any, address: Any, dtype: str) -> "Array":
        """From an int64."""
        return cls(builder, builder.inttoptr(address, stored_type(dtype).as_pointer()), dtype)

    def load(self, index: Any, width: int, mask: Any = None) -> Value:
        kind = ir.VectorType(stored_type(self.dtype), width)
        if _is_vector(index) or mask is not None:
            name, address, mask = self._masked("gather" if _is_vector(index) else "load", kind, index, mask)
            stored = intrinsic(self.builder, name, kind, address, I32(self._itemsize), mask, kind(None))
        else:
            stored = self.builder.load(self._address(index, kind), align=self._itemsize)
        return Value(self.builder, widen(self.builder, self.dtype, stored), self.dtype)

    def store(self, index: Any, value: Value, mask: Any = None) -> None:
        stored = narrow(self.builder, self.dtype, value.ir)
        if _is_vector(index) or mask is not None:
            name, address, mask = self._masked("scatter" if _is_vector(index) else "store", stored.type, index, mask)
            intrinsic(self.builder, name, ir.VoidType(), stored, address, I32(self._itemsize), mask)
        else:
            self.builder.store(stored, self._address(index, stored.type), align=self._itemsize)

    @property
    def _itemsize(self) -> int:
        return dtypes.ITEMSIZE[self.dtype]

    def _address(self, index: Any, kind: Any) -> Any:
        """A pointer to a vector of that kind, or a vector of pointers to its elements."""
        address = self.builder.gep(self.pointer, [index], source_etype=kind.element)
        if not _is_vector(index):
            return self.builder.bitcast(address, kind.as_pointer())
        address.type = ir.VectorType(address.type, kind.count)
        return address

    def _masked(self, how: str, kind: Any, index: Any, mask: Any) -> tuple[str, Any, Any]:
        pointers = f"v{kind.count}p0" if _is_vector(index) else "p0"
        name = f"masked.{how}.v{kind.count}{kind.element.intrinsic_name}.{pointers}"
        return name, self._address(index, kind), mask or ir.VectorType(ir.IntType(1), kind.count)([1] * kind.count)


def _is_vector(index: Any) -> bool:
    return isinstance(index.type, ir.VectorType)

"""`Region`: what one generated kernel computes, for any device."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mila import dtypes
from mila.backend.core import Ints
from mila.backend.regions.walk import Term, Walk

LONGEST_ROW = 1 << 14
COMBINED_BY = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}
MOMENTS = ("mean", "variance")
"""These two share one pass, which stays accurate when the mean is far larger than the spread. They sum only columns,
and take each value's weight as a second operand."""
_EFFORTS = {
    **dict.fromkeys(("load", "store", "constant", "cast"), 0.5),
    **dict.fromkeys(("divide", "sqrt", "exp", "sigmoid"), 8),
    **dict.fromkeys(("tanh", "erf", "uniform", "scramble"), 16),
    **dict.fromkeys(("log", "log1p", "expm1", "erfc", "sin", "cos", "arctan2", "power", "mod", "floor_divide"), 64),
}


class Access(NamedTuple):
    """`buffer` numbers the inputs for a load, and the outputs for a store."""

    buffer: int
    walk: Walk


class Span(NamedTuple):
    """What a reduction folds: `length` points that lie `unit` apart."""

    unit: int
    length: int

    @property
    def end(self) -> int:
        return self.unit * self.length

    @property
    def is_row(self) -> bool:
        """Its result is ready while the row's values are still at hand. That of a column comes after the loop."""
        return self.unit == 1 and self.length <= LONGEST_ROW

    def results(self, size: int) -> Walk:
        """Which result each of so many points goes to."""
        return Walk.joining([Term(1, self.unit, 1), Term(self.end, size // self.end, self.unit)])


class Instruction(NamedTuple):
    """A `load`, `store`, `constant` or `index`, an elementwise function or a reduction. It rounds to its dtype."""

    function: str
    dtype: str
    operands: Ints = ()
    """The numbers of earlier instructions."""
    access: Access | None = None
    span: Span | None = None
    bits: int | None = None
    """Of a constant."""


class Region(NamedTuple):
    """Runs its code for each of `size` points.

    All of its row reductions have one span, and so have all of its column reductions, whose unit is then the row's
    length. Every walk fits those. A column's result, and what is computed from that, is read by no other reduction and
    stored once for each column.
    """

    size: int
    code: tuple[Instruction, ...]

    @property
    def row(self) -> Span | None:
        return next((each.span for each in self.code if each.span and each.span.is_row), None)

    @property
    def column(self) -> Span | None:
        return next((each.span for each in self.code if each.span and not each.span.is_row), None)

    @property
    def late(self) -> set[int]:
        """The column reductions, and the instructions that depend on one."""
        found: set[int] = set()
        for number, each in enumerate(self.code):
            if (each.span and not each.span.is_row) or not found.isdisjoint(each.operands):
                found.add(number)
        return found

    @property
    def traffic(self) -> int:
        """The bytes that its loads and stores meet."""
        moving = {(each.function, each.dtype, each.access) for each in self.code if each.function in ("load", "store")}
        return sum(access.walk.elements * dtypes.ITEMSIZE[dtype] for _, dtype, access in moving if access)

    def overwritable(self, sizes: Sequence[int]) -> list[list[int]]:
        """For outputs of these sizes, the inputs whose elements are each last read by the thread that writes it."""
        walks: defaultdict[tuple[str, int], set[Walk]] = defaultdict(set)
        for each in self.code:
            if each.access:
                walks[each.function, each.access.buffer].add(each.access.walk)
        read_once: defaultdict[Walk, list[int]] = defaultdict(list)
        for (function, buffer), (walk, *others) in sorted(walks.items()):
            read_once[walk] += [buffer] if function == "load" and not others else []
        has_rows, found = self.row is not None, []
        for output, size in enumerate(sizes):
            stored, *others = walks["store", output]
            inputs = [] if others or stored.elements != size else read_once[stored]
            is_shared_by_threads = has_rows and size < self.size
            found.append([x for x in inputs if self._is_read_late(x)] if is_shared_by_threads else inputs)
        return found

    def _is_read_late(self, buffer: int) -> bool:
        """Whether an input only meets the results of columns, as a running sum of those does."""
        code, late = list(enumerate(self.code)), self.late
        loads = {n for n, each in code if each.function == "load" and each.access and each.access.buffer == buffer}
        return all(n in late and not each.span for n, each in code if not loads.isdisjoint(each.operands))


class Builder:
    """Writes a region. Each method gives an instruction's number, and a repeated instruction is written once."""

    def __init__(self, size: int) -> None:
        self.size, self.whole = size, Walk.dense(size)
        self._numbers: dict[Instruction, int] = {}
        self._code: list[Instruction] = []

    def add(self, instruction: Instruction) -> int:
        if instruction not in self._numbers:
            self._numbers[instruction] = len(self._code)
            self._code.append(instruction)
        return self._numbers[instruction]

    def load(self, buffer: int, dtype: str, walk: Walk | None = None) -> int:
        return self.add(Instruction("load", dtype, access=Access(buffer, walk or self.whole)))

    def store(self, buffer: int, value: int, walk: Walk | None = None) -> int:
        return self.add(Instruction("store", self._code[value].dtype, (value,), Access(buffer, walk or self.whole)))

    def index(self, walk: Walk) -> int:
        """The number of the element that the walk meets, as an int32."""
        return self.add(Instruction("index", "int32", access=Access(0, walk)))

    def constant(self, value: Any, dtype: str) -> int:
        return self.add(Instruction("constant", dtype, bits=bits_of(value, dtype)))

    def apply(self, function: str, dtype: str, *operands: int) -> int:
        changes_nothing = function == "cast" and self._code[operands[0]].dtype == dtype
        return operands[0] if changes_nothing else self.add(Instruction(function, dtype, operands))

    def reduce(self, kind: str, dtype: str, span: Span, value: int, weight: int | None = None) -> int:
        weights = [self.constant(1, dtype) if weight is None else weight] if kind in MOMENTS else []
        return self.add(Instruction(kind, dtype, (value, *weights), span=span))

    def region(self) -> Region:
        return Region(self.size, tuple(self._code))

    def copy(self) -> "Builder":
        other = Builder(self.size)
        other._numbers, other._code = dict(self._numbers), list(self._code)
        return other


class Expression:
    """A float32 value in a region that is being written, with Python's arithmetic."""

    def __init__(self, code: Builder, number: int) -> None:
        self.code, self.number = code, number

    @classmethod
    def loaded(cls, code: Builder, buffer: int, dtype: str, walk: Walk | None = None) -> "Expression":
        return cls(code, code.apply("cast", "float32", code.load(buffer, dtype, walk)))

    def apply(self, function: str, *others: "Expression | float") -> "Expression":
        numbers = (x.number if isinstance(x, Expression) else self.code.constant(x, "float32") for x in others)
        return Expression(self.code, self.code.apply(function, "float32", self.number, *numbers))

    def __add__(self, other: "Expression | float") -> "Expression":
        return self.apply("add", other)

    def __mul__(self, other: "Expression | float") -> "Expression":
        return self.apply("multiply", other)

    def __rsub__(self, other: float) -> "Expression":
        return self.apply("negative") + other


def effort(function: str) -> float:
    """Roughly how many of a processor's instructions it takes."""
    return _EFFORTS.get(function, 1)


def bits_of(value: Any, dtype: str) -> int:
    """An int64 whose low bits are those of the value, in the type that kernels compute `dtype` in."""
    wide = np.asarray(value, dtypes.NUMPY[dtype]).astype(dtypes.NUMPY[dtypes.accumulator(dtype)])
    return int(wide.view(f"i{wide.itemsize}").item())


def neutral(kind: str, dtype: str) -> float:
    """What a reduction starts from."""
    if kind in ("sum", "prod"):
        return int(kind == "prod")
    if dtypes.is_integer(dtype):
        return np.iinfo(dtype).min if kind == "max" else np.iinfo(dtype).max
    lowest, highest = (False, True) if dtype == "bool" else (-math.inf, math.inf)
    return lowest if kind == "max" else highest

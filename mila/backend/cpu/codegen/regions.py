"""LLVM's IR for a region's nest, with explicit vectors, so that it goes to machine code without an optimizer.

An item is one part of the rows of one stretch of the columns of one matrix. A value that one loop over the columns
computes and a later one needs waits in a row of the thread's scratch space, and so do the column sums.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

from llvmlite import ir

from mila import dtypes
from mila.backend.cpu.codegen.formulas import formula_for
from mila.backend.cpu.codegen.memory import Array, lane_numbers, repeat
from mila.backend.cpu.codegen.native import ENTRY
from mila.backend.cpu.codegen.pointers import I32, I64
from mila.backend.cpu.codegen.values import Value, element_type, spread, stored_type
from mila.backend.regions.region import COMBINED_BY, MOMENTS, neutral
from mila.backend.regions.schedule import Lanes, Nest, Step


class Frame(NamedTuple):
    """The first words of the kernel. Then come the nest's numbers, and an address for each of `addressed`."""

    rows: Any
    cols: Any
    parts: Any
    stretch: Any
    """The most columns of an item."""
    scratch: Any
    scratch_row: Any
    scratch_room: Any
    """In bytes. Each thread's room holds its `scratch_rows`."""


def is_called(nest: Nest, step: Step) -> bool:
    """Whether its function has no vector code."""
    is_function = step.operands and not step.reduces and not step.place
    return bool(is_function) and not formula_for(step.function, nest.steps[step.operands[-1]].dtype)


def addressed(nest: Nest) -> list[int]:
    """The steps that take the address of a buffer, or of a function's loop."""
    return [n for n, step in enumerate(nest.steps) if step.function in ("load", "store") or is_called(nest, step)]


def scratch_rows(nest: Nest) -> list[tuple[int, int]]:
    """A step's number for each row, and which of that step's rows it is."""
    states = dict.fromkeys(_state(nest, number) for number in nest.sums)
    fields = [(n, field) for n in states for field in range(3 if nest.steps[n].function in MOMENTS else 1)]
    return [*((number, 0) for kept in _kept(nest) for number in kept), *fields]


def _state(nest: Nest, number: int) -> int:
    """A mean and a variance of the same values share the rows of whichever comes first."""
    steps = nest.steps
    twins = (n for n in nest.sums if steps[n].function in MOMENTS and steps[n].operands == steps[number].operands)
    return next(twins, number)


def _is_worth_keeping(nest: Nest, step: Step) -> bool:
    if step.function == "cast" and nest.steps[step.operands[0]].function == "load":
        step = nest.steps[step.operands[0]]
    is_at_hand = step.place is not None and step.place.lanes is Lanes.ADJACENT and step.dtype != "float16"
    return step.by_col and not is_at_hand


def _kept(nest: Nest) -> list[list[int]]:
    """What waits in scratch space: from before the rows, and from each pass."""
    needs = [nest.needed_by(roots) for roots in nest.passes]
    loop_of = {n: 1 + loop if nest.steps[n].by_row else 0 for loop in reversed(range(len(needs))) for n in needs[loop]}
    loop_of |= {root: 1 + loop for loop, roots in enumerate(nest.passes) for root in roots}
    crossing = {n for reader in loop_of for n in nest.steps[reader].operands if loop_of[n] < loop_of[reader]}
    kept = sorted(number for number in crossing if _is_worth_keeping(nest, nest.steps[number]))
    return [[number for number in kept if loop_of[number] == loop] for loop in range(1 + len(needs))]


def module_of(nest: Nest, has_tail: bool, symbol: str) -> str:
    """Without `has_tail`, the width divides the columns."""
    module = ir.Module()
    _Kernel(nest, has_tail, ir.Function(module, ENTRY, symbol)).write()
    return str(module)


class _Vector(NamedTuple):
    """The columns that one turn of a loop works on, and the values that it has so far."""

    col: Any
    width: int
    mask: Any
    values: dict[int, Value]


class _Kernel:
    def __init__(self, nest: Nest, has_tail: bool, function: Any) -> None:
        self.nest, self.steps, self.has_tail = nest, nest.steps, has_tail
        self.builder = b = ir.IRBuilder(function.append_basic_block())
        words, self.first, self.last, thread = function.args
        count, holders = len(Frame._fields), addressed(nest)
        given = [b.load(b.gep(words, [I64(i)])) for i in range(count + nest.numbers + len(holders))]
        self.frame, self.numbers = Frame(*given[:count]), given[count : count + nest.numbers]
        self.addresses = dict(zip(holders, given[count + nest.numbers :], strict=True))
        rows = scratch_rows(nest)
        own = b.add(self.frame.scratch, b.mul(thread, self.frame.scratch_room))
        starts = (b.add(own, b.mul(I64(i), self.frame.scratch_row)) for i in range(len(rows)))
        self.rows = {
            row: Array.at(b, start, dtypes.accumulator(self.steps[row[0]].dtype))
            for row, start in zip(rows, starts, strict=True)
        }
        self.coordinates: dict[str, Any] = {}
        self.scalars: dict[int, Value] = {}
        """The values of one lane that the code so far has at hand."""
        self.origins: dict[int, Any] = {}
        """For each load and store of the current loop, its index at column 0."""
        self.waiting: set[int] = set()

    def write(self) -> None:
        repeat(self.builder, self.first, self.last, 1, self.item)
        self.builder.ret_void()

    def item(self, item: Any) -> Sequence[Value]:
        b, frame, nest = self.builder, self.frame, self.nest
        stretches = b.udiv(b.add(frame.cols, b.sub(frame.stretch, I64(1))), frame.stretch)
        rest, self.left = b.udiv(item, stretches), b.mul(b.urem(item, stretches), frame.stretch)
        end = b.add(self.left, frame.stretch)
        self.right = b.select(b.icmp_signed("<", end, frame.cols), end, frame.cols)
        self.coordinates["outer"], part = b.udiv(rest, frame.parts), b.urem(rest, frame.parts)
        top, bottom = (b.udiv(b.mul(n, frame.rows), frame.parts) for n in (part, b.add(part, I64(1))))
        shared, *kept = _kept(nest)
        in_loop = nest.needed_by(root for roots in nest.passes for root in roots)
        self.prepare(number for number in in_loop if not self.steps[number].by_row)
        self.over_columns((), shared, self.clear_sums if nest.sums else None)
        before_rows = dict(self.scalars)
        repeat(b, top, bottom, 1, partial(self.row, kept))
        self.scalars, self.coordinates["row"] = before_rows, part
        self.over_columns(nest.endings, ())
        return ()

    def row(self, kept: list[list[int]], row: Any) -> Sequence[Value]:
        self.coordinates["row"] = row
        for roots, keep in zip(self.nest.passes, kept, strict=True):
            once = [number for number in roots if not self.steps[number].reduces and not self.steps[number].by_col]
            self.prepare([*self.nest.needed_by(once), *once])
            self.over_columns([number for number in roots if number not in once], keep)
            for number in once:
                self.array(number).store(self.origins[number], self.scalars[self.steps[number].operands[0]])
        return ()

    def prepare(self, numbers: Iterable[int]) -> None:
        """Computes, ahead of a loop over the columns, what does not change along them."""
        single = _Vector(None, 1, None, {})
        for number in numbers:
            step = self.steps[number]
            if step.place and (step.by_row or step.by_col or number not in self.scalars):
                offset = I64(0) if step.place.offset is None else self.numbers[step.place.offset]
                self.origins[number] = reduce(self.builder.add, self.digits(step, self.coordinates), offset)
            if not step.by_col and step.function != "store" and number not in self.scalars:
                self.scalars[number] = self.compute(number, single)

    def over_columns(
        self, roots: Sequence[int], keep: Sequence[int], also: Callable[[_Vector], None] | None = None
    ) -> None:
        if not (roots or keep or also):
            return
        b, width = self.builder, self.nest.width
        self.prepare([*self.nest.needed_by([*roots, *keep]), *(n for n in (*roots, *keep) if self.steps[n].place)])
        folds = [number for number in roots if self.steps[number].reduces and self.steps[number].by_row]

        def turn(is_tail: bool, col: Any, *running: Value) -> list[Value]:
            lanes = ir.VectorType(I32, width)(list(range(width)))
            mask = (
                b.icmp_signed("<", lanes, spread(b, b.trunc(b.sub(self.right, col), I32), width)) if is_tail else None
            )
            vector = _Vector(col, width, mask, {})
            operands = {n: [self.value(x, vector) for x in self.steps[n].operands] for n in roots}
            for number in keep:
                self.rows[number, 0].store(b.sub(col, self.left), self.value(number, vector))
            if also:
                also(vector)
            for number in roots:
                if not self.steps[number].reduces:
                    self.array(number).store(self.index(number, vector), operands[number][0], mask)
                elif number not in folds and _state(self.nest, number) == number:
                    self.add_to_sums(number, vector, *operands[number])
            sums = [self.combine(n)(old, operands[n][0]) for n, old in zip(folds, running, strict=True)]
            if is_tail:
                return [Value(b, mask, "bool").select(new, old) for new, old in zip(sums, running, strict=True)]
            return sums

        whole = b.and_(self.right, I64(-width))
        running = repeat(b, self.left, whole, width, partial(turn, False), *(self.start(n, width) for n in folds))
        if self.has_tail:
            running = repeat(b, whole, self.right, width, partial(turn, True), *running)
        for number, lanes in zip(folds, running, strict=True):
            self.scalars[number] = lanes.fold(self.combine(number)).rounded(self.steps[number].dtype)
        self.waiting.update(keep)

    def value(self, number: int, vector: _Vector) -> Value:
        if not self.steps[number].by_col:
            return self.scalars[number].spread(vector.width)
        if number not in vector.values:
            is_waiting = number in self.waiting
            vector.values[number] = self.fetch(number, 0, vector) if is_waiting else self.compute(number, vector)
        return vector.values[number]

    def compute(self, number: int, vector: _Vector) -> Value:
        b, step = self.builder, self.steps[number]
        if step.constant is not None:
            kind = element_type(step.dtype)
            bits = b.trunc(
                self.numbers[step.constant], ir.IntType(getattr(kind, "width", 0) or _float_bits(step.dtype))
            )
            return Value(b, spread(b, b.bitcast(bits, kind), 1), step.dtype)
        if step.place:
            return self.load(number, vector)
        if step.reduces:
            return self.sum_of_column(number, vector).rounded(step.dtype)
        operands = [self.value(operand, vector) for operand in step.operands]
        formula = formula_for(step.function, operands[-1].dtype) or partial(self.call, number)
        return formula(*operands).astype(step.dtype).rounded(step.dtype)

    def load(self, number: int, vector: _Vector) -> Value:
        b, step, index = self.builder, self.steps[number], self.index(number, vector)
        assert step.place
        width = 1 if step.place.lanes is Lanes.SAME else vector.width
        if step.function == "load":
            return self.array(number).load(index, width, vector.mask if width > 1 else None).spread(vector.width)
        if step.place.lanes is Lanes.APART:
            return Value(b, index, "int64").astype("int32")
        return Value(b, lane_numbers(b, b.trunc(index, I32), width), "int32").spread(vector.width)

    def array(self, number: int) -> Array:
        return Array.at(self.builder, self.addresses[number], self.steps[number].dtype)

    def index(self, number: int, vector: _Vector) -> Any:
        b, step = self.builder, self.steps[number]
        assert step.place
        origin, col = self.origins[number], vector.col
        if step.place.lanes is Lanes.APART:
            origin, col = spread(b, origin, vector.width), lane_numbers(b, col, vector.width)
        return reduce(b.add, self.digits(step, {"col": col}), origin)

    def digits(self, step: Step, coordinates: dict[str, Any]) -> Iterable[Any]:
        """The terms of a step's index that belong to these coordinates."""
        b = self.builder
        assert step.place
        for name, *numbers in step.place.digits:
            if name in coordinates:
                term = coordinates[name]
                for operate, position in zip((b.udiv, b.urem, b.mul), numbers, strict=True):
                    if position is not None:
                        given = self.numbers[position]
                        term = operate(term, given if term.type == I64 else spread(b, given, term.type.count))
                yield term

    def call(self, number: int, *operands: Value) -> Value:
        """The function's loop takes a word for itself, and then its result and operands, which lie on the stack."""
        b, width = self.builder, operands[0].width
        kinds = [dtypes.accumulator(self.steps[number].dtype), *(operand.dtype for operand in operands)]
        with b.goto_entry_block():
            words = b.alloca(I64, 1 + len(kinds))
            result, *slots = arrays = [Array(b, b.alloca(stored_type(k), width), k) for k in kinds]
        for position, array in enumerate(arrays, 1):
            b.store(b.ptrtoint(array.pointer, I64), b.gep(words, [I64(position)]))
        for slot, operand in zip(slots, operands, strict=True):
            slot.store(I64(0), operand)
        b.call(b.inttoptr(self.addresses[number], ENTRY.as_pointer()), [words, I64(0), I64(width), I64(0)])
        return result.load(I64(0), width)

    def combine(self, number: int) -> Callable[[Value, Value], Value]:
        step = self.steps[number]
        formula = formula_for(COMBINED_BY[step.function], step.dtype)
        assert formula
        return formula

    def start(self, number: int, width: int) -> Value:
        step = self.steps[number]
        first = 0 if step.function in MOMENTS else neutral(step.function, step.dtype)
        return Value(self.builder, ir.VectorType(element_type(step.dtype), width)([first] * width), step.dtype)

    def fetch(self, number: int, field: int, vector: _Vector) -> Value:
        return self.rows[number, field].load(self.builder.sub(vector.col, self.left), vector.width)

    def clear_sums(self, vector: _Vector) -> None:
        for (number, _), row in self.rows.items():
            if self.steps[number].reduces:
                row.store(self.builder.sub(vector.col, self.left), self.start(number, vector.width))

    def add_to_sums(self, number: int, vector: _Vector, value: Value, weight: Value | None = None) -> None:
        if weight is None:
            fields = [self.combine(number)(self.fetch(number, 0, vector), value)]
        else:  # Welford's update.
            count, mean, squares = (self.fetch(number, field, vector) for field in range(3))
            share, gap = weight / (count + weight), value - mean
            fields = [count + weight, gap.times_plus(share, mean), (gap * (count * share)).times_plus(gap, squares)]
        for field, new in enumerate(fields):
            self.rows[number, field].store(self.builder.sub(vector.col, self.left), new)

    def sum_of_column(self, number: int, vector: _Vector) -> Value:
        state, function = _state(self.nest, number), self.steps[number].function
        if function == "variance":
            return self.fetch(state, 2, vector) / self.fetch(state, 0, vector)
        return self.fetch(state, 1 if function == "mean" else 0, vector)


def _float_bits(dtype: str) -> int:
    return 8 * dtypes.ITEMSIZE[dtypes.accumulator(dtype)]

"""The CUDA source of a region's nest.

Each pass spells out all that it needs from the loaded values, with no branch around it, and leaves it to the compiler
to keep what two passes share and to hoist what no row changes. Costly values are kept here, since the compiler merges
no lines of assembly. Loads are placed here, since it cannot know what stores leave alone.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from mila import dtypes
from mila.backend.cuda.codegen.compiler import C_TYPES
from mila.backend.regions.region import COMBINED_BY, MOMENTS, bits_of, effort, neutral
from mila.backend.regions.schedule import Digit, Lanes, Nest, Step

_COMBINED_BY = COMBINED_BY | {"max": "highest"}
_CODES = {"to_e4m3": "e4m3", "to_e5m2": "e5m2"}
_EXACT = "load", "constant", "where", "maximum", "minimum", "negative", "absolute"
_WORTH_KEEPING = 8
"""In instructions for each element."""


class Team(NamedTuple):
    """What a kernel knows of its launch when it is compiled."""

    packs: int
    """The vectors that a thread loads before it uses any."""
    row_threads: int
    """How many threads share a row, or 0 if the region reduces none."""
    block: int
    """The most threads in a block."""
    resident: int
    """How many blocks must fit on a multiprocessor, which limits their registers."""
    looks_ahead: bool = False
    """Whether a thread asks for its next turn's vectors before it works on this turn's."""


@lru_cache(maxsize=1024)
def source_of(nest: Nest, team: Team) -> str:
    """A template `region<Index>`, which takes a `Frame`, a pointer for each of `pointers_of`, and the numbers."""
    return "\n".join(_Writer(nest, team).kernel())


def pointers_of(nest: Nest) -> dict[tuple[str, int], str]:
    """For each buffer that is loaded or stored, its dtype."""
    moving = (step for step in nest.steps if step.function in ("load", "store"))
    return {(step.function, step.place.buffer): step.dtype for step in moving if step.place}


def _wide(step: Step) -> str:
    return C_TYPES[dtypes.accumulator(step.dtype)]


def _digit(digit: Digit, col: str) -> str:
    text = col if digit.coordinate == "col" else digit.coordinate
    for sign, number in zip("/%*", digit[1:], strict=True):
        text += "" if number is None else f" {sign} Index(n{number})"
    return text


def _index(step: Step, col: str = "col") -> str:
    assert step.place
    offset = [] if step.place.offset is None else [f"Index(n{step.place.offset})"]
    return f"({' + '.join([*offset, *(_digit(digit, col) for digit in step.place.digits)]) or 0})"


def _worth_keeping(nest: Nest) -> set[int]:
    """The costly values from which a pass goes on where an earlier one has been."""

    def cost(number: int) -> float:
        steps = (nest.steps[each] for each in (number, *nest.needed_by([number], found)))
        return sum(effort(step.function) for step in steps if step.by_col)

    earlier, found = set[int](), set[int]()
    for roots in nest.passes:
        needed = nest.needed_by(roots, earlier)
        shared = (
            number for number in needed if number in earlier and nest.steps[number].by_col and nest.steps[number].by_row
        )
        found.update([number for number in shared if cost(number) >= _WORTH_KEEPING])
        earlier.update(needed)
    return found


class _Writer:
    """Step 7 has its value in `v7`, and in `r7` before rounding.

    A load has its vectors in `x7`, a store or a reduction its first operand's in `y7_0`, and a running result is `s7`.
    A value that later passes need is in `k7`.
    """

    def __init__(self, nest: Nest, team: Team) -> None:
        self.nest, self.steps, self.team = nest, nest.steps, team
        self.loaded: set[int] = set()
        self.worth_keeping, self.kept = _worth_keeping(nest), set[int]()
        self.states: dict[int, int] = {}
        """For each reduction, the first that keeps the same running result."""
        firsts: dict[object, int] = {}
        for number, step in enumerate(self.steps):
            if step.reduces:
                self.states[number] = firsts.setdefault(step.operands if step.function in MOMENTS else number, number)

    def kernel(self) -> list[str]:
        nest, team = self.nest, self.team
        pointers = [f"{C_TYPES[dtype]}* {role}{buffer}" for (role, buffer), dtype in pointers_of(nest).items()]
        parameters = ["const __grid_constant__ Frame frame", *pointers, *(f"i64 n{n}" for n in range(nest.numbers))]
        in_loop = nest.needed_by(root for roots in nest.passes for root in roots)
        has_one_turn = team.row_threads and not nest.sums
        of_rows = self.unloaded(n for n in in_loop if self.steps[n].by_row)
        sums = self.distinct(nest.sums)
        return [
            '#include "regions.cuh"',
            f"template <class Index> __global__ void __launch_bounds__({team.block}, {team.resident})",
            f"region({', '.join(parameters)}) {{",
            f"constexpr int N = {nest.width}, PACKS = {team.packs}, THREADS = {team.row_threads};",
            f"constexpr int COLUMNS = THREADS ? PACKS : 1, BLOCK = {team.block};",
            f"Points<Index, N, PACKS, (THREADS > 0), {int(bool(sums))}> points{{frame}};",
            "Index outer = points.outer;",
            *self.loads(n for n in in_loop if not self.steps[n].by_row and not has_one_turn),
            *(line for number in sums for line in self.column_start(number)),
            *self.turn(of_rows, "{" if has_one_turn else "for (; points.has_rows(); points.advance()) {"),
            *(line for roots in nest.passes[:-1] for line in self.row_pass(roots)),
            *self.sweep(nest.passes[-1]),
            "}",
            *(f"EACH_COLUMN fold_down<BLOCK>(s{n}[p], {self.combining(n)});" for n in sums if self.has_second_row),
            "if (threadIdx.y) return;",
            *self.sweep(nest.endings, "EACH_COLUMN"),
            "}",
        ]

    @property
    def has_second_row(self) -> bool:
        return self.team.row_threads != self.team.block

    def distinct(self, numbers: Iterable[int]) -> list[int]:
        return [number for number in numbers if self.states.get(number) == number]

    def unloaded(self, numbers: Iterable[int]) -> list[int]:
        """The loads among these that are still to be written, which the caller must then do."""
        fresh = [number for number in numbers if self.steps[number].function == "load" and number not in self.loaded]
        self.loaded.update(fresh)
        return fresh

    def loads(self, numbers: Iterable[int]) -> list[str]:
        return [line for number in self.unloaded(numbers) for line in self.load(number, "x")]

    def load(self, number: int, name: str) -> tuple[str, str]:
        """The declaration of its vectors, and what fills them."""
        step = self.steps[number]
        assert step.place
        element, pointer, vector = C_TYPES[step.dtype], f"load{step.place.buffer}", f"{name}{number}[p]"
        if step.place.lanes is Lanes.APART:
            kind, fetch = f"Pack<{element}, N>", f"EACH_LANE {vector}[i] = {pointer}[{_index(step, '(col + i)')}];"
        else:
            kind = f"Packed<{element}, {1 if step.place.lanes is Lanes.SAME else 'N'}>"
            fetch = f"{vector} = {kind}::at({pointer} + {_index(step)});"
        count, each = ("PACKS", "EACH_PACK") if step.by_row else ("COLUMNS", "EACH_COLUMN")
        return f"Pack<{kind}, {count}> {name}{number};", f"{each} {fetch}"

    def turn(self, loads: list[int], opening: str) -> list[str]:
        """The start of a turn, up to where its vectors are at hand."""
        if not self.team.looks_ahead:
            return [opening, *(line for number in loads for line in self.load(number, "x"))]
        return [
            *(line for number in loads for line in self.load(number, "next")),
            opening,
            *(f"auto x{number} = next{number};" for number in loads),
            "if (auto ahead = points.next(); ahead.has_rows()) {",
            "auto& points = ahead;",
            *(self.load(number, "next")[1] for number in loads),
            "}",
        ]

    def values(self, roots: Iterable[int]) -> list[str]:
        """What these steps need, for lane `i` of vector `p`."""
        lines = []
        for number in self.nest.needed_by(roots, self.kept):
            step, wide = self.steps[number], _wide(self.steps[number])
            is_exact = number in self.kept or step.function in _EXACT
            rounded = f"r{number}" if is_exact else f"rounded<{C_TYPES[step.dtype]}>(r{number})"
            lines.append(f"{wide} r{number} = {wide}({self.expression(number)}), v{number} = {rounded};")
        return lines

    def expression(self, number: int) -> str:
        step = self.steps[number]
        if number in self.kept:
            return f"k{number}[p][i]"
        if step.function == "constant":
            return f"from_bits<{_wide(step)}>(n{step.constant})"
        if step.function == "index":
            return _index(step, "(col + i)")
        if step.place:
            return f"x{number}[{'p' if step.by_row else 'p % COLUMNS'}][{0 if step.place.lanes is Lanes.SAME else 'i'}]"
        if step.reduces:
            state = self.state(number)
            return {"mean": f"{state}.mean", "variance": f"{state}.squares / {state}.count"}.get(step.function, state)
        return f"step::{step.function}({', '.join(f'v{operand}' for operand in step.operands)})"

    def state(self, number: int) -> str:
        return f"s{self.states[number]}{'' if self.steps[number].by_row else '[p % COLUMNS][i]'}"

    def start(self, number: int) -> str:
        step = self.steps[number]
        if step.function in MOMENTS:
            return f"Moments<{_wide(step)}>{{}}"
        return f"from_bits<{_wide(step)}>({bits_of(neutral(step.function, step.dtype), step.dtype) % 2**64}ull)"

    def column_start(self, number: int) -> list[str]:
        start = self.start(number)
        return [f"Pack<decltype({start}), N> s{number}[COLUMNS];", f"EACH_COLUMN EACH_LANE s{number}[p][i] = {start};"]

    def combining(self, number: int) -> str:
        return f"COMBINING({_COMBINED_BY.get(self.steps[number].function, 'merge')})"

    def accumulation(self, number: int) -> str:
        step, state = self.steps[number], self.state(number)
        operands = ", ".join(f"y{number}_{slot}[i]" for slot in range(len(step.operands)))
        update = f"{state} = step::{_COMBINED_BY.get(step.function, 'include')}({state}, {operands});"
        if step.function in MOMENTS and not self.steps[step.operands[1]].by_col:
            # The compiler cannot see that all lanes have one count, and would divide by each.
            return f"EACH_LANE {state}.count = s{number}[0][0].count; EACH_LANE {update}"
        return f"EACH_LANE {update}"

    def row_pass(self, roots: tuple[int, ...]) -> list[str]:
        def each(function: str) -> list[str]:
            return [f"{function}<{n}, THREADS>(s{n}, points.turn, {self.combining(n)});" for n in roots]

        starts = (f"auto s{number} = {self.start(number)};" for number in roots)
        return [*starts, *self.sweep(roots), *each("offer"), "wait_for_row<THREADS, BLOCK>();", *each("collect")]

    def sweep(self, roots: tuple[int, ...], each: str = "EACH_PACK") -> list[str]:
        """Reductions and stores, of one vector after another."""
        stores, reductions = [number for number in roots if not self.steps[number].reduces], self.distinct(roots)
        taken = {
            f"y{number}_{slot}": (_wide(self.steps[number]), f"{'r' if number in stores else 'v'}{operand}")
            for number in (*reductions, *stores)
            for slot, operand in enumerate(self.steps[number].operands)
        }
        taken |= {f"y{n}_0": ("float", f"v{encoding.operands[0]}") for n in stores if (encoding := self.encoding(n))}
        needed = self.nest.needed_by(roots, self.kept)
        keeping = sorted(self.worth_keeping.intersection(needed) - self.kept)
        lines = [
            *self.loads(needed),
            *(f"Pack<{_wide(self.steps[number])}, N> k{number}[PACKS];" for number in keeping),
            f"{each} {{",
            *(f"Pack<{wide}, N> {name};" for name, (wide, _) in taken.items()),
            "EACH_LANE {",
            *self.values(roots),
            *(f"{name}[i] = {value};" for name, (_, value) in taken.items()),
            *(f"k{number}[p][i] = v{number};" for number in keeping),
            "}",
            "if (!inside) continue;",
            *map(self.accumulation, reductions),
            *map(self.store, stores),
            "}",
        ]
        self.kept.update(keeping)
        return lines

    def encoding(self, store: int) -> Step | None:
        """The step that makes the 8-bit floats of this store, if the store can do that itself, two at a time."""
        step, value = self.steps[store], self.steps[self.steps[store].operands[0]]
        is_whole = step.place and step.place.lanes is Lanes.ADJACENT and self.nest.width % 4 == 0
        return value if is_whole and value.function in _CODES else None

    def store(self, number: int) -> str:
        step = self.steps[number]
        assert step.place
        pointer = f"store{step.place.buffer}"
        if not step.by_col:
            return f"if (leads) {pointer}[{_index(step)}] = y{number}_0[0];"
        if encoding := self.encoding(number):
            pointer = f"reinterpret_cast<{_CODES[encoding.function]}*>({pointer})"
        if step.place.lanes is Lanes.ADJACENT:
            return f"store({pointer} + {_index(step)}, y{number}_0);"
        return f"EACH_LANE {pointer}[{_index(step, '(col + i)')}] = y{number}_0[i];"

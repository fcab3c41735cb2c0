"""Column sums over many rows, as two regions: parts of the rows leave partial results, and the second folds those."""

from typing import NamedTuple

from mila import dtypes
from mila.backend.core import Spec
from mila.backend.regions.region import MOMENTS, Access, Builder, Instruction, Region, Span
from mila.backend.regions.walk import Term, Walk


class Stages(NamedTuple):
    """The partial results follow the region's own outputs in `first`, and its own inputs in `second`."""

    first: Region
    partials: list[Spec]
    second: Region


def in_two_stages(region: Region, parts: int, outputs: int, inputs: int) -> Stages:
    splitter, late = _Splitter(region, parts, outputs, inputs), region.late
    for number, each in enumerate(region.code):
        if each.function == "store":
            (splitter.after if number in late else splitter.before)(number)
    return Stages(splitter.first.region(), list(splitter.partials.values()), splitter.second.region())


class _Splitter:
    def __init__(self, region: Region, parts: int, outputs: int, inputs: int) -> None:
        assert region.column
        self.span, self._code, self._outputs, self._inputs = region.column, region.code, outputs, inputs
        cols, rows = self.span
        self._shape = region.size // self.span.end, parts, cols
        self._folded = Span(cols, parts)
        self._by_part = Walk.strided((self._shape[0], rows, cols), (parts * cols, cols, 1))
        self.first, self.second = Builder(region.size), Builder(region.size // rows * parts)
        self.partials: dict[int, Spec] = {}
        self._before: dict[int, int] = {}
        self._after: dict[int, int] = {}

    def before(self, number: int) -> int:
        """An instruction, in the first region."""
        if number not in self._before:
            each = self._code[number]
            self._before[number] = self.first.add(each._replace(operands=tuple(map(self.before, each.operands))))
        return self._before[number]

    def after(self, number: int) -> int:
        """An instruction, in the second region."""
        if number not in self._after:
            each = self._code[number]
            if each.span:
                self._after[number] = self._fold(each)
            else:
                access = each.access and Access(each.access.buffer, self._shortened(each.access.walk))
                operands = tuple(map(self.after, each.operands))
                self._after[number] = self.second.add(each._replace(operands=operands, access=access))
        return self._after[number]

    def _shortened(self, walk: Walk) -> Walk:
        outer, _, _ = self._shape
        matrices = walk.between(self.span.end, self.span.end * outer)
        moved = (Term(unit * self._folded.end, length, stride) for unit, length, stride in matrices)
        return Walk.joining([*walk.between(1, self.span.unit), *moved], walk.offset)

    def _fold(self, each: Instruction) -> int:
        kind, wide, second = each.function, dtypes.accumulator(each.dtype), self.second
        value, *weight = map(self.before, each.operands)

        def partial(kind: str, *operands: int) -> int:
            result = self.first.reduce(kind, wide, self.span, *operands)
            self.partials.setdefault(result, Spec(self._shape, wide))
            index = list(self.partials).index(result)
            self.first.store(self._outputs + index, result, self._by_part)
            return second.load(self._inputs + index, wide)

        if kind not in MOMENTS:
            return second.reduce(kind, each.dtype, self._folded, partial(kind, value))
        count = partial("sum", *weight)
        result = second.reduce(kind, wide, self._folded, partial("mean", value, *weight), count)
        if kind == "variance":
            within = second.reduce("mean", wide, self._folded, partial("variance", value, *weight), count)
            result = second.apply("add", wide, result, within)
        return second.apply("cast", each.dtype, result)

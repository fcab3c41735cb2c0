"""Which free axes of a model's inputs must have one size, as the rows of two inputs that are added must."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from mila.graph import Size
from mila.graph.sizes import Trial
from mila.graph.survey import Survey

Shapes: TypeAlias = Sequence[tuple[Any, ...]]

_STARTING_SIZES = (96, 12, 2, 768)
_MOST_TRACES = 100
_FEW = 8


class Axis(NamedTuple):
    input: int
    position: int

    @property
    def name(self) -> str:
        stem = f"axis_{self.position}" if self.position else "batch"
        return f"{stem}_of_input_{self.input}" if self.input else stem


def with_sizes(shapes: Shapes, sizes: Mapping[Axis, object]) -> Shapes:
    """The inputs' shapes, with these in the place of their axes."""
    return [tuple(sizes.get(Axis(i, j), size) for j, size in enumerate(shape)) for i, shape in enumerate(shapes)]


def tied(trace_at: Callable[[list[Size]], object], axes: Sequence[Axis]) -> list[list[Axis]]:
    """The axes in groups. All start at one size, and those that the model lets have another part from the rest."""
    if len(axes) < 2:
        return [[axis] for axis in axes]

    def traced(sizes: list[Size]) -> None:
        trace_at(sizes)  # The survey would keep each result.

    survey = Survey(traced, len(axes), _MOST_TRACES)
    if not any(survey.near((size,) * len(axes)) for size in _STARTING_SIZES):
        raise survey.errors[0]
    first = survey.samples[0].trial
    for moved in dict.fromkeys(_candidates(first, axes)):
        for sizes in ([2 * size for size in first.point], [size // 2 + 1 for size in first.point]):
            if survey.at(tuple(sizes[axis] if axis in moved else size for axis, size in enumerate(first.point))):
                break
    groups: dict[tuple[int, ...], list[Axis]] = {}
    for number, axis in enumerate(axes):
        groups.setdefault(tuple(trial.point[number] for trial, _ in survey.samples), []).append(axis)
    return list(groups.values())


def _candidates(trial: Trial, axes: Sequence[Axis]) -> Iterator[frozenset[int]]:
    """Sets that may be free of the rest: axes at one position, those of them that were found equal, and single ones."""
    for position in sorted({axis.position for axis in axes}):
        peers = frozenset(number for number, axis in enumerate(axes) if axis.position == position)
        yield peers
        linked = {number: frozenset([number]) for number in peers}
        for formula, holds in trial.values.items():
            if formula.is_equality and holds:
                joined = frozenset().union(*(linked[number] for number in formula.axes & peers))
                linked.update(dict.fromkeys(joined, joined))
        for group in dict.fromkeys(linked.values()):
            yield group
            if len(group) <= _FEW:  # A shortcut may have compared them by chance.
                yield from (frozenset([number]) for number in sorted(group))

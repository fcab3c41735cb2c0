"""Chooses the stand-in sizes at which to trace a function of unknown axes.

A size that fails is moved to where the check that stopped it passes. Then every number that the traces computed from
the sizes, and every branch that they took, is made to come out otherwise. What is still the same is truly constant.
The formulas only say where to look: all conclusions come from comparing traces.
"""

from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator
from functools import lru_cache
from typing import Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np

from mila.graph.sizes import Column, Formula, Formulas, Point, Size, Trial

R = TypeVar("R")
Conditions: TypeAlias = tuple[tuple[Formula, int], ...]
"""Comparisons, each with the outcome that it must have."""

_LONGEST = 2**24
"""No longer axis is tried."""
_NEAR = 1024
"""So far from a size, every other is looked at. That finds the multiples of a stride or a patch."""


class Sample(NamedTuple, Generic[R]):
    trial: Trial
    result: R


class Survey(Generic[R]):
    """Calls `function` with a `Size` for each of `axes` axes. After `budget` calls, it seeks no more sizes."""

    def __init__(self, function: Callable[[list[Size]], R], axes: int, budget: int) -> None:
        self.formulas = Formulas(axes)
        self.samples: list[Sample[R]] = []
        self.errors: list[Exception] = []
        self._function, self._budget = function, budget
        self._tried: set[Point] = set()
        self._seen: dict[Formula, set[int]] = {}
        self._passing: dict[Formula, int] = {}
        """For each check that has stopped a trace, its other outcome."""

    @property
    def is_spent(self) -> bool:
        return len(self._tried) >= self._budget

    def at(self, point: Point) -> bool:
        """Adds a sample at these sizes, if they are new and work."""
        return point not in self._tried and self._failure(point) is None

    def near(self, point: Point, aim: Formula | None = None) -> bool:
        """Adds a sample at these sizes or, failing that, close to them. `aim` is a comparison that is meant to turn."""
        pending, mended = deque([point]), {aim}
        while pending:
            if (point := pending.popleft()) in self._tried:
                continue
            if (failed := self._failure(point)) is None:
                return True
            check = failed.last_check
            if check and check not in mended and not self.is_spent and (check.is_equality or not self.samples):
                mended.add(check)
                pending.extendleft(reversed(_mending(check, failed)))
        return False

    def lasting_formulas(self) -> list[Formula]:
        """Those that recur, or belong to a branch that one sample took. The last computed come first.

        The others hold a size that became a plain number on its way, and each new sample would bring more of them.
        """
        trials = [trial for trial, _ in self.samples]
        counts = Counter(formula for trial in trials for formula in trial.values)
        routes = [frozenset((x, trial.values[x]) for x in trial.branches if counts[x] > 1) for trial in trials]
        alone = [trial for trial, route in zip(trials, routes, strict=True) if routes.count(route) == 1]
        return [x for x in reversed(self._seen) if counts[x] > 1 or any(x in trial.values for trial in alone)]

    def vary(self, variety: int = 2) -> None:
        """Adds samples until each formula has had so many values, or cannot."""
        varied: set[Formula] = set()
        while waiting := [formula for formula in self.lasting_formulas() if formula not in varied]:
            varied.update(waiting)
            for formula in waiting:
                self.vary_formula(formula, 2 if formula.is_comparison else variety)

    def vary_formula(self, formula: Formula, variety: int = 2) -> None:
        while not self.is_spent and len(seen := self._values(formula)) < variety:
            trials = [trial for trial, _ in self.samples]
            origin = next((trial for trial in trials if formula in trial.values), trials[0])
            # A branch may lead past the checks, and a check may hold for only one size because it has that size in it.
            is_free = formula in origin.branches or formula in self.formulas.axes
            conditions = () if is_free else self._conditions()
            reached = (self.near(point, formula) for point in _changes(formula, origin.point, seen, conditions))
            if not any(worked and self._values(formula) != seen for worked in reached):
                return

    def _conditions(self) -> Conditions:
        return tuple(
            (check, outcome)
            for check, outcome in self._passing.items()
            if all(trial.values.get(check) == outcome for trial, _ in self.samples)
        )

    def _values(self, formula: Formula) -> set[int]:
        return set(self._seen.get(formula) or formula.at([trial.point for trial, _ in self.samples]))

    def _failure(self, point: Point) -> Trial | None:
        self._tried.add(point)
        trial = Trial(self.formulas, point)
        try:
            self.samples.append(Sample(trial, self._function(trial.sizes())))
        except NotImplementedError:
            raise
        except Exception as error:
            self.errors.append(error)
            if (check := trial.last_check) is not None:
                self._passing[check] = not trial.values[check]
            return trial
        finally:
            trial.is_running = False
        for formula, value in trial.values.items():
            if not formula.is_equality or formula in trial.branches:
                self._seen.setdefault(formula, set()).add(value)
        return None


def _mending(check: Formula, failed: Trial) -> list[Point]:
    """Where a check passes. If an axis was too short, twice the least that would do leaves room for later windows."""
    points = list(_changes(check, failed.point, {failed.values[check]}))
    if check.is_equality or not points or points[0] < failed.point:
        return points
    return [tuple(new if new == old else 2 * new for new, old in zip(points[0], failed.point, strict=True)), *points]


class _Line(NamedTuple):
    """The points at which some axes have one size, and the others are as at `origin`."""

    origin: Point
    axes: tuple[int, ...]
    conditions: Conditions

    def points(self, sizes: Collection[int]) -> Column:
        points = np.tile(np.array(self.origin, object), (len(sizes), 1))
        points[:, self.axes] = np.array(sizes, object)[:, None]
        return points


def _changes(formula: Formula, origin: Point, known: Collection[int], conditions: Conditions = ()) -> Iterator[Point]:
    """The nearest points, above and below, at which it has a new value: moving each axis alone, and then all."""
    alone = [(axis,) for axis in sorted(formula.axes, reverse=True)]
    for axes in dict.fromkeys([*alone, tuple(sorted(formula.axes))]):
        line = _Line(origin, axes, conditions)
        for end in (_LONGEST, 1):
            if (size := _first_change(formula, line, origin[axes[0]], end, known)) is not None:
                yield tuple(line.points([size])[0])


@lru_cache(maxsize=64)
def _stops(line: _Line, start: int, end: int) -> list[int]:
    """The next sizes, and then ever farther ones, as far as they meet the conditions."""
    distance, step = abs(end - start), 1 if end > start else -1
    offsets = {*range(min(distance, _NEAR)), *(distance >> bits for bits in range(_LONGEST.bit_length()))}
    sizes = np.array([start + step * offset for offset in sorted(offsets)], object)
    for check, outcome in line.conditions:
        sizes = sizes[check.at(line.points(sizes)) == outcome]
    return list(sizes)


def _first_change(formula: Formula, line: _Line, start: int, end: int, known: Collection[int]) -> int | None:
    """Narrows down on the first gap between stops that holds a change."""
    sizes = _stops(line, start, end)
    values = formula.at(line.points(sizes))
    sides = _order(formula, line.points(sizes)) if formula.is_equality else values
    for index, size in enumerate(sizes):
        is_new, previous = values[index] not in known, sizes[max(index - 1, 0)]
        is_gap = abs(size - start) >= _NEAR and abs(size - previous) > 1
        if is_gap and (is_new or (formula.is_equality and sides[index] != sides[index - 1])):
            halves = ((previous, (previous + size) // 2), ((previous + size) // 2, size))
            return next(filter(None, (_first_change(formula, line, *half, known) for half in halves)), None)
        if is_new:
            return size
    return None


def _order(equality: Formula, points: Column) -> Column:
    """Two numbers that are equal at one size only change their order there."""
    a, b = (x.at(points) if isinstance(x, Formula) else x for x in equality.operands)
    return np.less(a, b)

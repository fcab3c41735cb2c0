"""Chooses the stand-in sizes at which to trace a function of unknown axes.

A size that fails is moved to where the check that stopped it passes. Then every number that the traces computed from
the sizes, and every branch that they took, is made to come out otherwise. What is still the same is truly constant.
The formulas only say where to look: all conclusions come from comparing traces.
"""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from mila.graph.sizes import Column, Formula, Formulas, Point, Size, Trial

R = TypeVar("R")

LONGEST = 2**24
"""No longer axis is tried."""
_NEAR = 1024
"""So far from a size, every other is looked at. That finds the multiples of a stride or a patch."""


class Sample(NamedTuple, Generic[R]):
    trial: Trial
    result: R


class Survey(Generic[R]):
    """Calls `function` with a `Size` for each of `axes` axes, at most `budget` times."""

    def __init__(self, function: Callable[[list[Size]], R], axes: int, budget: int) -> None:
        self.formulas = Formulas(axes)
        self.samples: list[Sample[R]] = []
        self.errors: list[Exception] = []
        self._function, self._budget = function, budget
        self._tried: set[Point] = set()
        self._seen: dict[Formula, set[int]] = {}
        self._varied: set[Formula] = set()

    @property
    def is_spent(self) -> bool:
        return len(self._tried) >= self._budget

    def near(self, point: Point, aim: Formula | None = None) -> bool:
        """Adds a sample at these sizes or, failing that, close to them. `aim` is a comparison that is meant to turn."""
        pending, passed = deque([point]), {aim}
        while pending and not self.is_spent:
            if (point := pending.popleft()) in self._tried:
                continue
            failed = self._failure(point)
            if failed is None:
                return True
            check = failed.last_comparison
            if check is not None and check not in passed and (check.is_equality or not self.samples):
                passed.add(check)
                pending.extendleft(reversed(list(changes(check, point, {failed.values[check]}))))
        return False

    def vary(self, variety: int = 2) -> None:
        """Adds samples until each formula has had so many values, or cannot."""
        while waiting := [formula for formula in self._seen if formula not in self._varied]:
            for formula in waiting:
                self._varied.add(formula)
                self.vary_formula(formula, 2 if formula.is_comparison else variety)

    def vary_formula(self, formula: Formula, variety: int = 2) -> None:
        while len(seen := self._values(formula)) < variety:
            origins = (trial.point for trial, _ in self.samples if formula in trial.values)
            origin = next(origins, self.samples[0].trial.point)
            reached = (self.near(point, formula) for point in changes(formula, origin, seen))
            if not any(worked and self._values(formula) != seen for worked in reached):
                return

    def _values(self, formula: Formula) -> set[int]:
        return set(self._seen.get(formula) or formula.at([trial.point for trial, _ in self.samples]))

    def _failure(self, point: Point) -> Trial | None:
        self._tried.add(point)
        trial = Trial(self.formulas, point)
        try:
            self.samples.append(Sample(trial, self._function(trial.sizes())))
        except Exception as error:
            self.errors.append(error)
            return trial
        finally:
            trial.is_running = False
        for formula, value in trial.values.items():
            if not formula.is_equality or formula in trial.branches:
                self._seen.setdefault(formula, set()).add(value)
        return None


def changes(formula: Formula, origin: Point, known: Collection[int]) -> Iterator[Point]:
    """The nearest points, above and below, at which it has a new value: moving each axis alone, and then all."""
    alone = [[axis] for axis in sorted(formula.axes, reverse=True)]
    for axes in [*alone, sorted(formula.axes)] if len(alone) > 1 else alone:
        start = origin[axes[0]]
        for end in (LONGEST, 1):
            size = _first_change(formula, lambda sizes, axes=axes: _moved(origin, axes, sizes), start, end, known)  # type: ignore[misc]
            if size is not None:
                yield tuple(size if axis in axes else old for axis, old in enumerate(origin))


def _moved(origin: Point, axes: Iterable[int], sizes: list[int]) -> Column:
    points = np.tile(np.array(origin, object), (len(sizes), 1))
    points[:, list(axes)] = np.array(sizes, object)[:, None]
    return points


def _first_change(
    formula: Formula, points: Callable[[list[int]], Column], start: int, end: int, known: Collection[int]
) -> int | None:
    """Looks at the next sizes, then at ever farther ones, and narrows down on the first gap that holds a change."""
    distance, step = abs(end - start), 1 if end > start else -1
    offsets = {*range(min(distance, _NEAR)), *(distance >> bits for bits in range(LONGEST.bit_length()))}
    sizes = [start + step * offset for offset in sorted(offsets)]
    values = formula.at(points(sizes))
    # Two numbers that are equal at one size only change their order there.
    sides = _order(formula, points(sizes)) if formula.is_equality else values
    for index, size in enumerate(sizes):
        is_new = values[index] not in known
        if index and abs(size - sizes[index - 1]) > 1 and (is_new or sides[index] != sides[index - 1]):
            middle = (sizes[index - 1] + size) // 2
            halves = ((sizes[index - 1], middle), (middle, size))
            return next(filter(None, (_first_change(formula, points, *half, known) for half in halves)), None)
        if is_new:
            return size
    return None


def _order(equality: Formula, points: Column) -> Column:
    a, b = (x.at(points) if isinstance(x, Formula) else x for x in equality.operands)
    return np.less(a, b)

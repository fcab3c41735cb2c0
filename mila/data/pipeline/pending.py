"""Elements that are not yet loaded. Shuffling, skipping and sharing out these reads no file."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from mila.data.pipeline.pool import Load, Pool, end_if_unwanted
from mila.data.pipeline.stacking import Stack


class Pending:
    """Calling it loads the element."""

    __slots__ = ()
    workers = 0
    """How many threads may load such elements. With none, that is not worth a thread or not allowed."""
    tasks = 1
    """How many of those threads this one keeps busy."""
    is_ordered = False
    """It runs code that must get the elements one at a time and in order."""

    def __call__(self) -> Any:
        raise NotImplementedError

    def start(self, pool: Pool) -> Load:
        """Gives the pool what it may do, and returns the rest of the work."""
        return pool.submit(self.workers, self) if self.workers else self

    def generated(self) -> list[Any]:
        """Some of the generators' elements that it is made from. Every rank has those, whichever rows it loads."""
        return []


class Ready(Pending):
    __slots__ = ("_element",)

    def __init__(self, element: Any) -> None:
        self._element = element

    def __call__(self) -> Any:
        return self._element


class Generated(Ready):
    __slots__ = ()

    def generated(self) -> list[Any]:
        return [self()]


class Indexed:
    """Elements that are found by their numbers. `take` gives one for an index, and a batch for an array of them."""

    def __init__(self, take: Callable[[Any], Any], workers: int = 0) -> None:
        self.take, self.workers = take, workers

    def batch(self, indices: NDArray[Any]) -> Pending:
        return Rows(self.take, indices, self.workers)


class Row(Pending):
    __slots__ = ("index", "source", "workers")

    def __init__(self, source: Indexed, index: int) -> None:
        self.source, self.index, self.workers = source, index, source.workers

    def __call__(self) -> Any:
        end_if_unwanted()
        return self.source.take(self.index)


class Call(Pending):
    """A function of other elements."""

    __slots__ = ("_function", "_is_parallel", "_parts", "is_ordered", "tasks", "workers")

    def __init__(self, function: Callable[..., Any], *parts: Pending, workers: int = 0, is_ordered: bool = False):
        self._function, self._parts, self._is_parallel = function, parts, workers > 0
        tasks = 1
        for part in parts:
            workers, tasks = max(workers, part.workers), max(tasks, part.tasks)
            is_ordered = is_ordered or part.is_ordered
        self.workers, self.tasks, self.is_ordered = workers, tasks, is_ordered

    def __call__(self) -> Any:
        return _apply(self._function, self._parts)

    def start(self, pool: Pool) -> Load:
        if not self.workers:
            return self
        if not self._is_parallel:
            return partial(_apply, self._function, [part.start(pool) for part in self._parts])
        return pool.submit(self.workers, partial(_apply, self._function, [_for_a_worker(x, pool) for x in self._parts]))

    def generated(self) -> list[Any]:
        return [element for part in self._parts for element in part.generated()]


def _apply(function: Callable[..., Any], loads: Sequence[Load]) -> Any:
    arguments = [load() for load in loads]
    end_if_unwanted()
    return function(*arguments)


def _for_a_worker(part: Pending, pool: Pool) -> Load:
    if part.is_ordered:
        return Ready(part.start(pool)())
    return part.start(pool) if part.tasks > 1 else part


class Divisible(Pending):
    """A batch of which some rows can be loaded without the others."""

    rows: Any

    def part(self, rows: slice) -> Self:
        raise NotImplementedError


class Rows(Divisible):
    """`take(indices)`."""

    def __init__(self, take: Callable[[Any], Any], indices: Any, workers: int = 0) -> None:
        self._take, self.rows, self.workers = take, indices, workers

    def __call__(self) -> Any:
        return self._take(self.rows)

    def part(self, rows: slice) -> Self:
        return type(self)(self._take, self.rows[rows], self.workers)


class Batch(Divisible):
    """Elements that are stacked. Several workers share one batch, so that the first comes soon and few are held."""

    def __init__(self, rows: Sequence[Pending], gather: Callable[[int], Any] = Stack) -> None:
        self.rows, self._gather = rows, gather
        self.workers = max(row.workers for row in rows)
        self.tasks = max(1, min(len(rows), self.workers))
        self.is_ordered = any(row.is_ordered for row in rows)

    def __call__(self) -> Any:
        return self._gathered(self.rows)

    def start(self, pool: Pool) -> Load:
        if not self.workers:
            return self
        if self.is_ordered:
            return partial(self._gathered, [row.start(pool) for row in self.rows])
        stack, places = self._gather(len(self.rows)), iter(range(len(self.rows)))

        def fill() -> None:
            for place in places:
                stack.put(place, self.rows[place]())

        return partial(_apply, lambda *_: stack.whole(), [pool.submit(self.workers, fill) for _ in range(self.tasks)])

    def part(self, rows: slice) -> Self:
        return type(self)(self.rows[rows], self._gather)

    def generated(self) -> list[Any]:
        return [*self.rows[0].generated(), *self.rows[-1].generated()]

    def _gathered(self, loads: Sequence[Load]) -> Any:
        stack = self._gather(len(loads))
        for place, load in enumerate(loads):
            stack.put(place, load())
        return stack.whole()


def stacked(run: Sequence[Pending]) -> Pending:
    """A batch of these. Rows of one source are taken from it all at once."""
    rows = [row for row in run if isinstance(row, Row)]
    if len(rows) == len(run) and all(row.source is rows[0].source for row in rows):
        return rows[0].source.batch(np.array([row.index for row in rows]))
    return Batch(run)

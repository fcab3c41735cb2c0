"""Batches from a generator or any other iterable."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, Generic, TypeVar

from mila.data.packing import present
from mila.data.pipeline.elements import copied
from mila.data.source import Batches, Reading, Source, ignore, no_batches, passed_over
from mila.data.streams import Conversion

T = TypeVar("T")

MOST_KEPT_BYTES = 1 << 30
"""How much of a validation generator is kept in memory."""
_LEAST_BATCH_BYTES = 1 << 14
"""What a small batch counts as, so that an endless generator of them soon meets the limit."""


class Lookahead(Generic[T]):
    """An iterator whose next item can be fetched before it is needed."""

    def __init__(self, items: Iterable[T]) -> None:
        self._items = iter(items)
        self._fetched: list[T] = []

    def peek(self) -> list[T]:
        """The next item in a list, which is empty at the end."""
        if not self._fetched:
            self._fetched += itertools.islice(self._items, 1)
        return self._fetched

    def __iter__(self) -> Iterator[T]:
        while self.peek():
            yield self._fetched.pop()


class IterableSource(Source):
    """It is read on the caller's thread. On a GPU, that happens while the step before is running."""

    length: int | None = None
    _upcoming: Lookahead[Any]
    _position: int

    def __init__(self, iterable: Iterable[Any], convert: Conversion) -> None:
        self.dataset, self._convert = iterable, convert
        self.is_repeatable = _can_start_over(iterable)
        with suppress(TypeError):
            self.length = len(iterable)  # type: ignore[arg-type]
        self._first: list[Any] = []
        self._rewind()

    def sample(self) -> Any:
        if not self._first and not self._upcoming.peek():
            raise no_batches()
        return self._first[0]

    def read(self, seed: int, start: int, stop: int | None) -> Reading:
        if start < self._position and self.is_repeatable:
            self._rewind()
        for batch in self._upcoming:
            self._position += 1
            if self._position > start:
                yield Batches(batch)
            if stop is not None and self._position >= stop:
                return
        if self.is_repeatable:
            self.length = self._position

    def skip(self, seed: int, count: int, before: Callable[[int], None] = ignore) -> int:
        if self.is_repeatable:
            self._rewind()
        self._position = passed_over(iter(self._upcoming), range(self._position, count), before)
        return self._position

    def keep(self, steps: int | None) -> None:
        if self.is_repeatable:
            return
        batches = self._keeping(self._upcoming, steps)
        self._upcoming = Lookahead(list(batches) if steps is None else batches)

    def _keeping(self, batches: Iterable[Any], steps: int | None) -> Iterator[Any]:
        """The batches, and when they run out, those of the first validation again."""
        kept: list[Any] = []
        room = MOST_KEPT_BYTES
        for batch in batches:
            if len(kept) != steps and room >= 0:
                room -= max(_LEAST_BATCH_BYTES, sum(x.nbytes for x in present(batch)))
                # The generator may fill the same arrays again.
                batch = copied(batch)
                kept.append(batch)
            if room < 0 and steps is None:
                raise ValueError(
                    "`validation_data` is a generator, which can be read only once, and it gives more than the "
                    f"{MOST_KEPT_BYTES >> 20} MiB or {MOST_KEPT_BYTES // _LEAST_BATCH_BYTES} batches that are kept for "
                    "later epochs. Make it loop for ever and pass `validation_steps`, or use a `PyDataset`."
                )
            if room < 0:
                kept.clear()
            yield batch
        if len(kept) == steps:
            yield from itertools.cycle(kept)
        elif kept:
            self.dataset, self.is_repeatable = kept, True

    def _rewind(self) -> None:
        self._upcoming = Lookahead(_converted(self.dataset, self._convert, self._first))
        self._position = 0


def _converted(iterable: Iterable[Any], convert: Conversion, first: list[Any]) -> Iterator[Any]:
    """The batches for a step. The first one ever is also put in `first`."""
    for given in iterable:
        batch = convert(given)
        if not first:
            first.append(batch)
        yield batch


def _can_start_over(iterable: Iterable[Any]) -> bool:
    """An iterator can only if its `__iter__` does more than return it, for which it must use some name."""
    code = getattr(getattr(type(iterable), "__iter__", None), "__code__", None)
    return not isinstance(iterable, Iterator) or bool(code and code.co_names)

"""Batches from a generator or any other iterable."""

from collections.abc import Iterable, Iterator
from typing import Any, Generic, TypeVar

from mila.data.packing import unpack_x_y_sample_weight
from mila.data.source import Batches, Reading, Source, no_batches
from mila.data.table import ClassWeight, batch_of

T = TypeVar("T")


class Lookahead(Generic[T]):
    """An iterator whose next item can be fetched before it is needed."""

    def __init__(self, items: Iterable[T]) -> None:
        self._items = iter(items)
        self._fetched: list[T] = []

    def peek(self) -> list[T]:
        """The next item in a list, which is empty at the end."""
        if not self._fetched:
            for item in self._items:
                self._fetched.append(item)
                break
        return self._fetched

    def __iter__(self) -> Iterator[T]:
        while self.peek():
            yield self._fetched.pop()


def host_batch(batch: Any, class_weight: ClassWeight | None) -> Any:
    """What a dataset gave, as arrays that a step can take."""
    return batch_of(*unpack_x_y_sample_weight(batch), class_weight)


class IterableSource(Source):
    """It is read on the caller's thread. On a GPU, that happens while the step before is running."""

    def __init__(self, iterable: Iterable[Any], class_weight: ClassWeight | None) -> None:
        self._iterable, self._class_weight = iterable, class_weight
        self.is_repeatable = not isinstance(iterable, Iterator)
        try:
            self._length: int | None = len(iterable)  # type: ignore[arg-type]
        except TypeError:
            self._length = None
        self._rewind()

    @property
    def length(self) -> int | None:
        return self._length

    def sample(self) -> Any:
        for batch in self._upcoming.peek():
            return batch
        raise no_batches()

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
            self._length = self._position

    def _rewind(self) -> None:
        class_weight = self._class_weight
        self._upcoming = Lookahead(host_batch(batch, class_weight) for batch in self._iterable)
        self._position = 0

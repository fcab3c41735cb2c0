"""From pending elements to loaded ones, in their order, with workers running ahead of the reader."""

from collections import deque
from collections.abc import Generator, Iterable
from contextlib import closing
from functools import partial
from typing import Any, TypeAlias, TypeVar

from mila.data.pipeline.pending import Pending
from mila.data.pipeline.pool import Load, Pool

T = TypeVar("T")
Stream: TypeAlias = Generator[T, None, None]
"""Closing it ends its workers."""

_END: Any = object()


def loaded(pendings: Iterable[Pending], ahead: int | None = None, pool: Pool | None = None) -> Stream[Any]:
    """Up to `ahead` tasks are begun early, by default one for each worker and those of one more element."""
    begun: deque[tuple[Load, int]] = deque()
    tasks = 0
    with closing(pool or Pool()) as pool, closing(_started(iter(pendings), pool)) as starting:
        del pendings  # An error's traceback would keep the stages, and their workers.
        for load, pending in starting:
            begun.append((load, pending.tasks))
            tasks += pending.tasks
            usual = pending.workers + pending.tasks if pending.workers else 0
            while tasks > (usual if ahead is None else ahead):
                tasks -= begun[0][1]
                yield begun.popleft()[0]()
        while begun:
            yield begun.popleft()[0]()


def _started(pendings: Iterable[Pending], pool: Pool) -> Stream[tuple[Load, Pending]]:
    """An error waits for its turn, so that the elements before it still come."""
    try:
        for pending in pendings:
            yield pending.start(pool), pending
    except Exception as error:
        del pendings
        yield partial(_raise, error), Pending()


def _raise(error: Exception) -> None:
    raise error


def beside(items: Stream[T], ahead: int) -> Stream[T]:
    """The same items, which another thread makes up to so many ahead."""
    with closing(items), closing(Pool()) as pool:
        fetch = partial(pool.submit, 1, partial(next, items, _END))
        begun = deque(fetch() for _ in range(ahead))
        while (item := begun.popleft()()) is not _END:
            begun.append(fetch())
            yield item

"""How many values a batch's loss is the mean of, which says how much it weighs among batches."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import reduce
from operator import add

from mila.ambient import setting
from mila.graph import Tensor

Count = Tensor | None
"""The number of unmasked values, or the sum of their weights, on all ranks. None if the batch's rows tell."""

_reported: ContextVar[list[Count] | None] = ContextVar("the counts of losses", default=None)


def report(count: Count) -> None:
    if (counts := _reported.get()) is not None:
        counts.append(count)


@contextmanager
def collected() -> Iterator[list[Count]]:
    """The count of each loss that is reduced inside the block, however deep in a user's code."""
    counts: list[Count] = []
    with setting(_reported, counts):
        yield counts
    for count in counts:
        report(count)


def common(counts: list[Count]) -> Count:
    """One count for a sum of losses. If one of them goes by rows, all do: a batch of padding still counts for it."""
    known = [count for count in counts if count is not None]
    return reduce(add, known) if known and len(known) == len(counts) else None

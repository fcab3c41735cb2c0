"""How many elements a stage gives, from how many it gets."""

from collections.abc import Callable, Sequence

INFINITE_CARDINALITY, UNKNOWN_CARDINALITY = -1, -2


def changed(count: int, change: Callable[[int], int]) -> int:
    """Only a count that is known and finite changes."""
    return count if count < 0 else change(count)


def taken(count: int, most: int) -> int:
    if most == 0 or count == INFINITE_CARDINALITY:
        return most
    return count if most < 0 else min(count, most)


def repeated(count: int, times: int) -> int:
    if count == 0 or times == 0:
        return 0
    return INFINITE_CARDINALITY if times < 0 else changed(count, lambda known: known * times)


def unbatched(count: int, rows: int | None) -> int:
    if count <= 0:
        return count
    return UNKNOWN_CARDINALITY if rows is None else count * rows


def zipped(counts: Sequence[int]) -> int:
    return min((count for count in counts if count != INFINITE_CARDINALITY), default=INFINITE_CARDINALITY)


def joined(counts: Sequence[int]) -> int:
    if INFINITE_CARDINALITY in counts:
        return INFINITE_CARDINALITY
    return UNKNOWN_CARDINALITY if UNKNOWN_CARDINALITY in counts else sum(counts)

"""`Walk`: which element of a tensor each point of a loop meets.

Points and elements are both numbered in row-major order, so a reshape changes no walk. Slices, broadcasts and
transposes are walks, and so is any chain of them that `then` can join.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from mila.backend.core import Ints, strides


class Term(NamedTuple):
    """One digit of a point's number: `point // unit % length`, times `stride`."""

    unit: int
    length: int
    stride: int

    @property
    def end(self) -> int:
        return self.unit * self.length


class Walk(NamedTuple):
    """A point meets the element at `offset` plus the sum of the terms. Equal walks have equal fields."""

    offset: int = 0
    terms: tuple[Term, ...] = ()
    """As few as possible, the innermost first."""

    @staticmethod
    def joining(terms: Iterable[Term], offset: int = 0) -> Walk:
        joined: list[Term] = []
        for term in sorted(term for term in terms if term.length > 1 and term.stride):
            last = joined[-1] if joined else None
            if last and (term.unit, term.stride) == (last.end, last.stride * last.length):
                joined[-1] = last._replace(length=last.length * term.length)
            else:
                joined.append(term)
        return Walk(offset, tuple(joined))

    @staticmethod
    @lru_cache(maxsize=256)
    def dense(size: int) -> Walk:
        return Walk(0, (Term(1, size, 1),) if size > 1 else ())

    @staticmethod
    def strided(shape: Ints, steps: Ints, offset: int = 0) -> Walk:
        return Walk.joining(map(Term, strides.contiguous(shape), shape, steps), offset)

    @staticmethod
    @lru_cache(maxsize=256)
    def broadcast(shape: Ints, to: Ints) -> Walk:
        return Walk.strided(to, strides.broadcast(shape, to))

    @property
    def elements(self) -> int:
        """How many elements it meets."""
        return math.prod(term.length for term in self.terms)

    @property
    def reach(self) -> int:
        """The last element that it meets."""
        return self.offset + sum(max(term.stride, 0) * (term.length - 1) for term in self.terms)

    @property
    def cuts(self) -> set[int]:
        return {cut for term in self.terms for cut in (term.unit, term.end)}

    @lru_cache(maxsize=1024)  # noqa: B019
    def fits(self, cut: int) -> bool:
        """Whether the points can be seen as rows of this length, with every term within a row or across rows."""
        return all(max(cut, own) % min(cut, own) == 0 for own in self.cuts)

    def between(self, low: int, high: int) -> tuple[Term, ...]:
        """Its terms for the coordinate `point % high // low`, given two cuts that it fits."""
        clipped = ((term, max(term.unit, low), min(term.end, high)) for term in self.terms)
        return tuple(
            Term(start // low, end // start, term.stride * (start // term.unit))
            for term, start, end in clipped
            if start < end
        )

    def then(self, other: Walk) -> Walk | None:
        """The walk that takes this one's elements as the points of `other`. None if no walk can say that."""
        return _chained(self, other)


@lru_cache(maxsize=128)
def _chained(first: Walk, second: Walk) -> Walk | None:
    """Each term of `first` is cut into pieces that move one digit of `second`, and none may carry into the next."""
    digits = list(_all_digits(second))
    lowest = {digit: first.offset // digit.unit % digit.length for digit in digits}
    highest, terms = dict(lowest), []
    offset = second.offset + sum(start * digit.stride for digit, start in lowest.items())
    for unit, length, stride in first.terms:
        while length > 1:
            digit = next(digit for digit in digits if abs(stride) < digit.end)
            step, remainder = divmod(stride, digit.unit)
            piece = length if abs(step) * (length - 1) < digit.length else digit.length // abs(step)
            if remainder or piece == 1 or length % piece:
                return None
            (highest if step > 0 else lowest)[digit] += step * (piece - 1)
            terms.append(Term(unit, piece, step * digit.stride))
            unit, length, stride = unit * piece, length // piece, stride * piece
    carries = any(lowest[digit] < 0 or highest[digit] >= digit.length for digit in digits)
    return None if carries else Walk.joining(terms, offset)


def _all_digits(walk: Walk) -> Iterator[Term]:
    """Its terms, and with a stride of 0 the digits below, between and above them."""
    end = 1
    for term in walk.terms:
        if term.unit > end:
            yield Term(end, term.unit // end, 0)
        yield term
        end = term.end
    yield Term(end, 1 << 62, 0)

"""Packing sequences side by side into rows of one length."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mila import checks
from mila.data.ragged import Ragged, require_at_most


class _Rows(NamedTuple):
    tokens: NDArray[Any]
    positions: NDArray[np.int32]
    segments: NDArray[np.int32]


class PackedSequences(_Rows):
    places: list[tuple[int, slice]]
    """For each sequence, its row and its steps there."""


def pack_sequences(sequences: Iterable[ArrayLike], length: int, *, value: float = 0) -> PackedSequences:
    """Fits whole sequences into few rows of `length` steps, and gives `(tokens, positions, segments)`.

    In each row, `segments` counts the sequences from 1, and `positions` the steps of each from 0. What is left of a row
    holds `value` in segment 0. Sequence `i` is `tokens[packed.places[i]]`. Places follow from the lengths alone, so
    packing the targets puts them beside their inputs.
    """
    length, ragged = checks.integer("pack_sequences", "length", length), Ragged(sequences, "sequences", value)
    require_at_most(length, ragged.lengths, "length")
    places = _best_fit(ragged.lengths.tolist(), length)
    tokens = ragged.blank(1 + max(row for row, _ in places), length)
    positions, is_real = np.zeros(tokens.shape[:2], "int32"), np.zeros(tokens.shape[:2], bool)
    for number, place in enumerate(places):
        ragged.put(number, tokens[place])
        positions[place], is_real[place] = np.arange(ragged.lengths[number]), True
    begun = np.cumsum(is_real & (positions == 0), axis=1, dtype="int32")
    packed = PackedSequences(tokens, positions, np.where(is_real, begun, 0))
    packed.places = places
    return packed


def _best_fit(sizes: list[int], length: int) -> list[tuple[int, slice]]:
    """From the longest to the shortest, each goes to the fullest row that has room for it."""
    places, count = [(0, slice(0))] * len(sizes), 0
    rows_with: defaultdict[int, list[int]] = defaultdict(list)  # By the room that they have left.
    rooms: list[int] = []  # Its keys that have rows, sorted.
    for number in sorted(range(len(sizes)), key=sizes.__getitem__, reverse=True):
        size = sizes[number]
        if (tightest := bisect_left(rooms, size)) == len(rooms):
            room, row = length, count
            count += 1
        else:
            room = rooms[tightest]
            row = rows_with[room].pop()
            if not rows_with[room]:
                del rooms[tightest]
        places[number] = row, slice(length - room, length - room + size)
        if not rows_with[room - size]:
            insort(rooms, room - size)
        rows_with[room - size].append(row)
    return places

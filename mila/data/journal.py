"""What a backup must know of a dataset to read on from the same place, and to notice if that cannot be done."""

import pickle
from contextlib import closing
from typing import Any

from mila.data import checksums
from mila.data.packing import present
from mila.data.randomness import Generators
from mila.data.shares import Seat
from mila.data.source import Batches, Reading, Source

WINDOW = 8
"""How many batches are read again and compared."""


class Journal:
    """The states of the random generators at a few moments, and checksums of the latest batches.

    A moment is "pass", "begin" or "end" for the latest start of a pass and epoch hooks, "left" for the latest end of a
    reading, "now", or a batch's index.
    """

    def __init__(self, source: Source) -> None:
        self._source, self._generators = source, Generators(source.dataset)
        self._states: dict[str | int, dict[str, Any]] = {}
        self._checksums: dict[int, list[int]] = {}
        self._interruptions: dict[int, dict[str, Any]] = {}
        """The generators that others, such as a validation, had moved when the pass went on with a batch."""
        self._ranks = 0
        """Among how many the source shared out the rows of those batches. The checksums are of the first rank's."""

    def note(self, moment: str | int) -> None:
        self._states[moment] = self._generators.states()

    def return_to(self, moment: str | int) -> None:
        self._generators.restore(self._states.get(moment, {}))

    def following(self, reading: Reading, index: int) -> Reading:
        """The same batches, of which the first has this index."""
        if index and (left := self._states.get("left")):
            now = self._generators.states()
            moved = {key: state for key, state in now.items() if pickle.dumps(state) != pickle.dumps(left.get(key))}
            if moved:
                self._interruptions[index] = moved
        with closing(reading):
            while True:
                self._states.pop(index - WINDOW - 1, None)
                self._checksums.pop(index - WINDOW - 1, None)
                self.note(index)
                if (batches := next(reading, None)) is None:
                    self._states["left"] = self._states[index]
                    return
                self._checksums[index] = _checksums(batches)
                self._ranks = 0 if batches.share is None else batches.share.ranks
                index += 1
                yield batches

    def skip(self, seed: int, count: int) -> int:
        """`Source.skip`, with the generators where they were on the way."""

        def before(index: int) -> None:
            self._generators.restore(self._interruptions.get(index, {}))

        self.return_to("pass")
        return self._source.skip(seed, count, before)

    def begin_pass(self) -> None:
        self._states = {moment: states for moment, states in self._states.items() if isinstance(moment, str)}
        self._checksums, self._interruptions = {}, {}
        self.note("pass")

    def entries(self) -> dict[str, Any]:
        self.note("now")
        return {
            "states": self._states,
            "checksums": self._checksums,
            "interruptions": self._interruptions,
            "ranks": self._ranks,
        }

    def load(self, entries: dict[str, Any]) -> None:
        self._states, self._checksums = dict(entries.get("states", {})), dict(entries.get("checksums", {}))
        self._interruptions, self._ranks = dict(entries.get("interruptions", {})), entries.get("ranks", 0)

    def retrace(self, seed: int, start: int, stop: int) -> bool:
        """Takes the source through its pass up to batch `stop`, and tells whether those from `start` came as before.

        Random augmentation may change the inputs. So it is enough that one array which varies, as labels do, agrees.
        """
        indices = [index for index in range(max(start, stop - WINDOW), stop) if index in self._checksums]
        if not indices:
            return True
        source, seat = self._source, self._source.seat
        source.seat = Seat(0, self._ranks) if self._ranks else None
        self.skip(seed, indices[0])
        with closing(source.read(seed, indices[0], stop)) as reading:
            found = []
            for index in indices:
                self.return_to(index)
                found.append([] if (batches := next(reading, None)) is None else _checksums(batches))
        expected = [self._checksums[index] for index in indices]
        if source.seat != seat:
            source.seat, self._checksums = seat, {}
        by_array = zip(zip(*found, strict=False), zip(*expected, strict=False), strict=False)
        return found == expected or any(new == old and _varies(old) for new, old in by_array)


def _varies(sums: tuple[int, ...]) -> bool:
    return len(set(sums)) > len(sums) // 2 + 1


def _checksums(batches: Batches) -> list[int]:
    """One for each array."""
    return [checksums.of_array(array) for array in present(batches.data)]

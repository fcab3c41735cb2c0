"""What a backup must know of a dataset to read on from the same place, and to notice if that cannot be done."""

import zlib
from contextlib import closing
from typing import Any

from mila.data.packing import present
from mila.data.randomness import Generators
from mila.data.source import Batches, Reading, Source

WINDOW = 8
"""How many batches are read again and compared."""
_SAMPLED = 1 << 14


class Journal:
    """The states of the random generators at a few moments, and checksums of the latest batches.

    A moment is "pass", "begin" or "end" for the latest start of a pass and epoch hooks, "now", or a batch's index.
    """

    def __init__(self, source: Source) -> None:
        self._source, self._generators = source, Generators(source.dataset)
        self._states: dict[str | int, dict[str, Any]] = {}
        self._checksums: dict[int, list[int]] = {}

    def note(self, moment: str | int) -> None:
        self._states[moment] = self._generators.states()

    def return_to(self, moment: str | int) -> None:
        self._generators.restore(self._states.get(moment, {}))

    def following(self, reading: Reading, index: int) -> Reading:
        """The same batches, of which the first has this index."""
        with closing(reading):
            while True:
                self._states.pop(index - WINDOW - 1, None)
                self._checksums.pop(index - WINDOW - 1, None)
                self.note(index)
                if (batches := next(reading, None)) is None:
                    return
                self._checksums[index] = _checksums(batches)
                index += 1
                yield batches

    def begin_pass(self) -> None:
        self._states = {moment: states for moment, states in self._states.items() if isinstance(moment, str)}
        self._checksums = {}
        self.note("pass")

    def entries(self) -> dict[str, Any]:
        self.note("now")
        return {"states": self._states, "checksums": self._checksums}

    def load(self, entries: dict[str, Any] | None) -> None:
        entries = entries or {"states": {}, "checksums": {}}
        self._states, self._checksums = dict(entries["states"]), dict(entries["checksums"])

    def retrace(self, seed: int, start: int, stop: int) -> bool:
        """Takes the source through its pass up to batch `stop`, and tells whether those from `start` came as before.

        Random augmentation may change the inputs. So it is enough that one array which varies, as labels do, agrees.
        """
        indices = [index for index in range(max(start, stop - WINDOW), stop) if index in self._checksums]
        if not indices:
            return True
        self.return_to("pass")
        self._source.skip(indices[0])
        with closing(self._source.read(seed, indices[0], stop)) as reading:
            found = []
            for index in indices:
                self.return_to(index)
                found.append([] if (batches := next(reading, None)) is None else _checksums(batches))
        expected = [self._checksums[index] for index in indices]
        by_array = zip(zip(*found, strict=False), zip(*expected, strict=False), strict=False)
        return found == expected or any(new == old and len(set(old)) > len(old) // 2 + 1 for new, old in by_array)


def _checksums(batches: Batches) -> list[int]:
    """One for each array. A large array is sampled."""
    samples = (array.ravel()[:: array.size // _SAMPLED | 1] for array in present(batches.data))
    return [zlib.crc32(ascii(x.tolist()).encode() if x.dtype == object else x.tobytes()) for x in samples]

"""Work that is recorded once, on buffers without memory, and then run on any others of their shapes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mila.backend.core import Buffer, Recording

_OFFSET_BITS = 40


class Address(int):
    """A place in the buffer with some number. Kernels' launchers only ever add to an address."""

    @classmethod
    def start_of(cls, number: int) -> "Address":
        return cls((number + 1) << _OFFSET_BITS)

    def __add__(self, offset: int) -> "Address":
        return Address(int(self) + offset)


class Relocation:
    """The words that hold such addresses."""

    def __init__(self) -> None:
        self._words: list[tuple[Any, int, int, int]] = []

    def note(self, table: NDArray[np.int64], numbers: Sequence[Any]) -> None:
        """`table` was made of these numbers."""
        words = table.reshape(-1).data
        for index, value in enumerate(np.array(numbers, object).flat):
            if isinstance(value, Address):
                number, offset = divmod(value, 1 << _OFFSET_BITS)
                self._words.append((words, index, number - 1, offset))

    def run(self, recording: Recording, buffers: Sequence[Buffer]) -> None:
        for words, index, number, offset in self._words:
            words[index] = buffers[number].address + offset
        recording.replay()

"""`Recording`: work that can run again, with no Python between its kernels but the calls that it asked for."""

from collections.abc import Callable
from typing import Any


class Recording:
    def __init__(self) -> None:
        self.kept: list[Any] = []
        """What its kernels know only by address."""
        self._pieces: list[Callable[[int], None]] = []

    def add_kernels(self, run: Callable[[int], None]) -> None:
        """`run(times)` runs a stretch of kernels so many times."""
        self._pieces.append(run)

    def add_call(self, function: Callable[[], None]) -> None:
        def call(times: int) -> None:
            for _ in range(times):
                function()

        self._pieces.append(call)

    def replay(self, times: int = 1) -> None:
        if len(self._pieces) == 1:
            self._pieces[0](times)
            return
        for _ in range(times):
            for piece in self._pieces:
                piece(1)

"""What kernels report when they meet a value that they cannot take."""

from typing import NamedTuple

import numpy as np


class FaultError(ValueError):
    """The device met a value that it cannot take, so its program changed no variable."""


class NotFiniteError(FaultError):
    """That value is NaN or infinite, or about to overflow."""


class Fault(NamedTuple):
    """`<value>` in the message becomes the bad value: an integer, or the float32 whose bits were reported."""

    message: str
    is_float: bool = False
    kind: type[FaultError] = FaultError

    def error(self, word: int) -> FaultError:
        value = f"{np.int64(word).astype('uint32').view('float32'):.7g}" if self.is_float else str(word)
        kind = NotFiniteError if value in ("nan", "inf", "-inf") else self.kind
        return kind(self.message.replace("<value>", value))


class Bounds(NamedTuple):
    """The closed range that values must lie in. NaN lies in none."""

    low: float
    high: float
    fault: Fault

"""What kernels report when they meet a value that they cannot take."""

from typing import NamedTuple

import numpy as np


class NotFiniteError(ValueError):
    """A step would have written NaN or infinity, so it changed nothing."""


class Fault(NamedTuple):
    """`<value>` in the message becomes the bad value: an integer, or the float32 whose bits were reported."""

    message: str
    is_float: bool = False
    kind: type[ValueError] = ValueError

    def error(self, word: int) -> ValueError:
        value = f"{np.int64(word).astype('uint32').view('float32'):.7g}" if self.is_float else str(word)
        return self.kind(self.message.replace("<value>", value))


class Bounds(NamedTuple):
    """The closed range that values must lie in. NaN lies in none."""

    low: float
    high: float
    fault: Fault

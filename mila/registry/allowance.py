"""What a config may cost while a model is made from it, so that a small file cannot take gigabytes or minutes.

Whatever takes memory or time in proportion to a size is charged first. Outside of such a load, that costs nothing.
"""

from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass

from mila.ambient import setting

_STEPS_OF_AN_ARRAY = 25


@dataclass
class _Left:
    amount: int


class Allowance:
    def __init__(self, unit: str) -> None:
        self._left: ContextVar[_Left | None] = ContextVar(f"{unit} that the config may still take", default=None)

    def of(self, amount: int) -> AbstractContextManager[None]:
        return setting(self._left, _Left(amount))

    def covers(self, amount: int) -> bool:
        """Takes it off what is left."""
        if left := self._left.get():
            left.amount -= amount
        return left is None or left.amount >= 0


BYTES, STEPS = Allowance("bytes"), Allowance("steps")


def reserve(nbytes: int, what: str) -> None:
    """Precedes the allocation of a variable or a table."""
    if not BYTES.covers(nbytes):
        raise ValueError(f"The config asks for {nbytes:,} bytes for {what}, far more than the file holds.")
    spend(_STEPS_OF_AN_ARRAY, what)


def spend(steps: int, what: str) -> None:
    """A step is the work of tracing one tensor."""
    if not STEPS.covers(steps):
        raise ValueError(
            f"The config asks for more steps than the limit for a file of its size, the last for {what}. If the "
            "model is that large, build it in code and call `load_weights`."
        )

"""The names that a function's code uses, for guessing what it can reach or call."""

from collections.abc import Iterator
from types import CodeType


def names_in(code: object) -> Iterator[str]:
    """Its globals and attributes, also those of the functions within it. Anything but code has none."""
    if isinstance(code, CodeType):
        yield from code.co_names
        for constant in code.co_consts:
            yield from names_in(constant)

"""Checks of constructor arguments. Each returns the value, or raises an error that names its owner and argument."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any, TypeVar

T = TypeVar("T")


def refusal(owner: object, name: str, expected: str, value: object) -> ValueError:
    """`owner` is an object, or what to call it."""
    who = owner if isinstance(owner, str) else type(owner).__name__
    return ValueError(f"{who} needs `{name}` to be {expected}, but got {name}={value!r:.200}.")


def _plain(value: Any) -> Any:
    """The number in an array or tensor without axes."""
    return value.item() if getattr(value, "shape", None) == () and hasattr(value, "item") else value


def integer(owner: object, name: str, value: Any, *, least: int = 1, most: float = math.inf) -> int:
    value = _plain(value)
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise refusal(owner, name, f"an integer of at least {least}", value)
    if int(value) > most:
        raise refusal(owner, name, f"at most {most}", value)
    return int(value)


def number(owner: object, name: str, value: Any, interval: str = "[0, inf)") -> float:
    """`interval` is written as in mathematics: `"(0, 1]"`."""
    low, high = (float(bound) for bound in interval[1:-1].split(","))
    value = _plain(value)
    x = float(value) if isinstance(value, Real) else math.nan
    if not (low < x < high or (x == low and interval[0] == "[") or (x == high and interval[-1] == "]")):
        raise refusal(owner, name, f"a number in {interval}", value)
    return x


def one_of(owner: object, name: str, value: T, choices: Collection[Any]) -> T:
    if value not in tuple(choices):
        raise refusal(owner, name, " or ".join(map(repr, choices)), value)
    return value


def unsupported(owner: object, **arguments: Any) -> None:
    """Refuses arguments that Keras has and mila lacks, unless they are switched off."""
    for name, value in arguments.items():
        if value is not None and value is not False:
            raise refusal(owner, name, "left out, since mila does not support it", value)

"""Default names, spelt and numbered as Keras does it."""

import re
from collections import Counter
from collections.abc import Iterable
from contextvars import ContextVar
from itertools import count
from typing import Any

_counts: Counter[str] = Counter()
_uids: Counter[str] = Counter()
prefix: ContextVar[str] = ContextVar("the start of new variables' paths", default="")


def snake_case(name: str) -> str:
    """`Conv2DTranspose` -> `conv2d_transpose`, `LeakyReLU` -> `leaky_re_lu`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", "_", re.sub(r"\W", "", name)).lower()


def numbered(name: str, number: int) -> str:
    return f"{name}_{number}" if number else name


def unique(stem: str) -> str:
    """`dense`, then `dense_1`, `dense_2` and so on."""
    stem = snake_case(stem)
    number = _counts[stem]
    _counts[stem] += 1
    return numbered(stem, number)


def get_uid(prefix: str = "") -> int:
    """1, then 2 and so on, for each prefix."""
    _uids[prefix] += 1
    return _uids[prefix]


def distinct(names: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """A name that is taken or repeated gets the first number that makes it new."""
    chosen, used = [], set(taken)
    for name in names:
        candidates = (numbered(name, number) for number in count())
        chosen.append(next(candidate for candidate in candidates if candidate not in used))
        used.add(chosen[-1])
    return chosen


def reset() -> None:
    _counts.clear()
    _uids.clear()


def owner(named: Any) -> str:
    """How errors name a layer, or anything else that has a `name`."""
    return f"{type(named).__name__} '{named.name}'"

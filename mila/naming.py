"""Default names, spelt and numbered as Keras does it."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import count
from typing import Any

_counts: Counter[str] = Counter()


def snake_case(name: str) -> str:
    """`Conv2DTranspose` -> `conv2d_transpose`, `LeakyReLU` -> `leaky_re_lu`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", "_", re.sub(r"\W", "", name)).lower()


def numbered(name: str, number: int) -> str:
    return f"{name}_{number}" if number else name


def unique(prefix: str) -> str:
    """`dense`, then `dense_1`, `dense_2` and so on."""
    prefix = snake_case(prefix)
    number = _counts[prefix]
    _counts[prefix] += 1
    return numbered(prefix, number)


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


def owner(named: Any) -> str:
    """How errors name a layer, or anything else that has a `name`."""
    return f"{type(named).__name__} '{named.name}'"

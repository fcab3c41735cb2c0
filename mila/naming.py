"""Default names, spelt and numbered as Keras does it."""

import re
from collections import Counter
from typing import Any

_counts: Counter[str] = Counter()


def snake_case(name: str) -> str:
    """`Conv2DTranspose` -> `conv2d_transpose`, `LeakyReLU` -> `leaky_re_lu`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", "_", re.sub(r"\W", "", name)).lower()


def unique(prefix: str) -> str:
    """`dense`, then `dense_1`, `dense_2` and so on."""
    prefix = snake_case(prefix)
    count = _counts[prefix]
    _counts[prefix] += 1
    return f"{prefix}_{count}" if count else prefix


def reset() -> None:
    _counts.clear()


def owner(named: Any) -> str:
    """How errors name a layer, or anything else that has a `name`."""
    return f"{type(named).__name__} '{named.name}'"

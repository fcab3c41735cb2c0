"""Keras draws its default seeds from Python's generator, so programs repeat themselves by `random.seed` alone."""

import copy
import random
from typing import Any

from mila.graph.scope import scope
from mila.random import seeds

_python = random.random.__self__  # type: ignore[attr-defined]


def seed(*args: Any, **kwargs: Any) -> None:
    """In the place of `random.seed`. A dataset's element and a traced function have seeds of their own."""
    _python.seed(*args, **kwargs)
    if scope.draws is None and scope.trace is None:
        seeds.set_seed(copy.copy(_python).getrandbits(64))

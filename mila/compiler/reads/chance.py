"""Recognizes what gives another value on each call: the host's random numbers, and clocks."""

import pickle
import random
from typing import Any

import numpy as np

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_UNREPEATABLE = {
    "time": ("time", "time_ns", "monotonic", "monotonic_ns", "perf_counter", "perf_counter_ns", "process_time"),
    None: ("datetime.now", "datetime.utcnow", "datetime.today", "date.today"),
    "numpy": ("default_rng", "RandomState", "SeedSequence", "Generator"),
    "random": ("Random", "SystemRandom"),
    "secrets": ("randbelow", "token_bytes", "token_hex"),
    "uuid": ("uuid1", "uuid4"),
    "posix": ("urandom",),
    "nt": ("urandom",),
}


def generator_behind(value: Any) -> Any:
    """The generator that `value` is, or is a method of. SciPy's `rvs` draws from NumPy's global one."""
    if callable(value) and getattr(value, "__name__", None) == "rvs":
        value = np.random.random
    found = getattr(value, "__self__", None) if callable(value) else value
    return found if isinstance(found, _GENERATORS) else None


def state(generator: Any, _: None) -> object:
    return object() if isinstance(generator, random.SystemRandom) else pickle.dumps(generator)


def is_unrepeatable(function: Any) -> bool:
    """Whether it reads a clock, or can make a generator whose seed nobody chose."""
    module = getattr(function, "__module__", None)
    package = module.partition(".")[0] if isinstance(module, str) else None
    return getattr(function, "__qualname__", None) in _UNREPEATABLE.get(package, ())

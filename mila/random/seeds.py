"""Where randomness comes from: counters that live in variables, and one NumPy generator for the host."""

import hashlib
import random
from collections.abc import Mapping
from functools import cache
from numbers import Integral
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np

from mila import checks, naming
from mila.backend.policy import get_device, private_context
from mila.graph import Tensor, Variable, elementwise
from mila.graph.scope import eagerly, scope
from mila.registry.configurable import Configurable

_COUNTERS = 1 << 62


class SeedGenerator(Configurable):
    """Passed as `seed`, gives new numbers on each draw, also in a traced function.

    `state` is a counter that starts at a point chosen by `seed`, so it alone settles all later draws.
    """

    def __init__(self, seed: int | None = None, name: str | None = None) -> None:
        self.seed = seed
        self.name = name or naming.unique("seed_generator")
        self.state = _counter(int(host_rng().integers(_COUNTERS)) if seed is None else _start(seed))

    def get_config(self) -> dict[str, Any]:
        return {"seed": None if self.seed is None else int(self.seed)}


Seed: TypeAlias = int | SeedGenerator | None


def dropout_generator(rate: float, seed: int | None) -> SeedGenerator | None:
    """A layer that drops nothing needs none, unless it has a seed: it may be given a rate later."""
    return SeedGenerator(seed) if rate or seed is not None else None


class Draws:
    """The random numbers for one element of a dataset. They follow from its key, so any worker draws the same.

    A generator with a seed draws by that, so two with one seed move an image and its mask alike. `uses` tells the
    stages apart that share a generator. The thread has counters of its own, which stand in for the generators'.
    """

    def __init__(self, seed: int, key: tuple[int, ...], uses: Mapping[SeedGenerator, int]) -> None:
        self._seed, self._key, self._uses = seed, key, uses
        self._starts = 0
        """How often it has set the counters. Another element may come between, if its function reads a dataset."""

    def counter(self, generator: SeedGenerator | None) -> Variable:
        stand_ins = self.set_counters()
        seeded = stand_ins if generator is None or generator.seed is None else generator
        if seeded not in stand_ins.counters:
            stand_ins.counters[seeded] = _counter(self._start_of(seeded))
            stand_ins.counters[seeded].buffer_on(private_context())
        return stand_ins.counters[seeded]

    def set_counters(self) -> "_StandIns":
        """Before a draw, or a program that may draw."""
        stand_ins = _stand_ins(private_context())
        if stand_ins.holder is not self:
            stand_ins.holder = self
            self._starts += 1
            with eagerly():
                for seeded, counter in list(stand_ins.counters.items()):
                    counter.assign(self._start_of(seeded))
        return stand_ins

    def _start_of(self, seeded: object) -> int:
        origin: object = self._seed
        if isinstance(seeded, SeedGenerator):
            origin = _entropy(seeded.seed), self._uses.get(seeded, 0)
        digest = hashlib.blake2b(repr((origin, self._key, self._starts)).encode(), digest_size=8).digest()
        return int.from_bytes(digest) % _COUNTERS


class _StandIns:
    """A counter for each generator with a seed, and under its own key one for all others."""

    def __init__(self) -> None:
        self.counters: WeakKeyDictionary[object, Variable] = WeakKeyDictionary()
        self.holder: Draws | None = None


@cache
def _stand_ins(context: object) -> _StandIns:
    """Each thread that runs a dataset's functions has a context of its own."""
    return _StandIns()


_host = np.random.default_rng()
_global_start = int(_host.integers(_COUNTERS))
_global_counters: dict[str, Variable] = {}
"""One for each device, since a variable lives on one."""


def _counter(start: int) -> Variable:
    return Variable(start, dtype="int64", trainable=False, name="seed_generator_state")


def _entropy(seed: object) -> int:
    if not isinstance(seed, Integral):
        raise ValueError(f"A seed must be an integer, a `SeedGenerator` or None, but got {seed!r}.")
    return int(seed) % (1 << 64)


def _start(seed: object) -> int:
    """Spreads seeds apart, so that the counters of neighbouring ones never meet."""
    return int(np.random.SeedSequence(_entropy(seed)).generate_state(1, np.uint64)[0]) % _COUNTERS


def next_key(seed: Seed) -> Tensor:
    """The int64 key of one draw. An integer always gives the same one; a generator, or None, moves on.

    Ranks that share a batch count alike, and draw different keys.
    """
    if not isinstance(seed, SeedGenerator | None):
        return elementwise.scramble(elementwise.scalar(_start(seed), "int64"))
    counter = _counter_of(seed)
    count = counter.read()
    key = elementwise.scramble(count)
    if scope.share is not None and scope.share.rank:
        key = elementwise.scramble(elementwise.add(key, elementwise.scalar(scope.share.rank, "int64")))
    counter.assign(elementwise.add(count, elementwise.scalar(1, "int64")))
    return key


def _counter_of(generator: SeedGenerator | None) -> Variable:
    if scope.draws is not None:
        return scope.draws.counter(generator)
    if generator is not None:
        return generator.state
    device = get_device()
    if device not in _global_counters:
        _global_counters[device] = _counter(_global_start)
    return _global_counters[device]


def host_rng(seed: Seed = None) -> np.random.Generator:
    """The NumPy generator for one draw on the host: the shared one, or a new one that follows from `seed`."""
    if not isinstance(seed, SeedGenerator | None):
        return np.random.default_rng(_entropy(seed))
    if seed is None and scope.draws is None:
        return _host
    counter = _counter_of(seed)
    with eagerly():
        count = int(counter)
        counter.assign(count + 1)
    return np.random.default_rng(count)


def set_seed(seed: int) -> None:
    """Restarts the host's generator and the global counters."""
    set_state({"host": np.random.default_rng(_entropy(seed)).bit_generator.state, "counter": _start(seed)})


def get_state() -> dict[str, Any]:
    """The global random state as JSON data, which `set_state` takes on any device."""
    counter = max((int(counter) for counter in _global_counters.values()), default=_global_start)
    return {"host": _host.bit_generator.state, "counter": counter}


def set_state(state: dict[str, Any]) -> None:
    global _global_start
    _host.bit_generator.state, _global_start = state["host"], int(state["counter"])
    with eagerly():
        for counter in _global_counters.values():
            counter.assign(_global_start)


def set_random_seed(seed: int) -> None:
    """Seeds mila, Python's `random` and NumPy's global generator, so that a program repeats itself."""
    seed = checks.integer("set_random_seed", "seed", seed, least=0, most=2**32 - 1)
    random.seed(seed)
    np.random.seed(seed)
    set_seed(seed)

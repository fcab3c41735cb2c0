"""The random generators that a dataset may draw from, whichever library made them."""

import random
import sys
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mila.data.reach import reachable
from mila.random import seeds


class Handle(NamedTuple):
    """One generator. Its state is plain data."""

    kind: str
    read: Callable[[], Any]
    write: Callable[[Any], object]
    seed: Callable[[int], object] | None = None
    """mila's own need none, since in a dataset they draw by the element."""


class Generators:
    """The global generators, and those that `owner` holds."""

    def __init__(self, owner: object) -> None:
        shared: list[object] = [np.random.random.__self__, random.random.__self__]  # type: ignore[attr-defined]
        if torch := sys.modules.get("torch"):
            shared.append(torch.default_generator)
        held = (item for item in reachable(owner) if all(item is not other for other in shared))
        own = Handle("mila", seeds.get_state, seeds.set_state)
        self._global = [own, *filter(None, map(handle_of, shared))]
        self._held = list(filter(None, map(handle_of, held)))
        self._by_key = {handle.kind: handle for handle in self._global}
        self._by_key |= {f"{handle.kind} {number}": handle for number, handle in enumerate(self._held)}

    def states(self) -> dict[str, Any]:
        return {key: handle.read() for key, handle in self._by_key.items()}

    def restore(self, states: dict[str, Any]) -> None:
        for key, handle in self._by_key.items():
            if key in states:
                handle.write(states[key])

    def reseeder(self) -> Callable[[int, int], None]:
        """A function that starts every generator on numbers of its own for a seed and a batch's index.

        Generators that are alike now stay alike, since that is how an image and its mask are moved together.
        """
        salted = list(enumerate(self._global))
        salted += [(zlib.crc32(repr(_listed(handle.read())).encode()), handle) for handle in self._held if handle.seed]

        def reseed(seed: int, index: int) -> None:
            for salt, handle in salted:
                if handle.seed:
                    handle.seed(int(np.random.SeedSequence([seed, index, salt]).generate_state(1, np.uint64)[0]))

        return reseed


def handle_of(item: Any) -> Handle | None:
    """None if this is no generator."""
    kind = type(item)
    if issubclass(kind, np.random.Generator):
        return handle_of(item.bit_generator)
    if issubclass(kind, np.random.BitGenerator):
        write = partial(setattr, item, "state")
        return Handle(kind.__name__, lambda: item.state, write, lambda seed: write(kind(seed).state))
    if issubclass(kind, np.random.RandomState):
        return Handle("numpy", lambda: item.get_state(False), item.set_state, lambda n: item.seed(divmod(n, 2**32)))
    if issubclass(kind, random.Random) and not issubclass(kind, random.SystemRandom):
        return Handle("random", item.getstate, item.setstate, item.seed)
    if issubclass(kind, seeds.SeedGenerator):
        return Handle("counter", lambda: int(item.state), item.state.assign)
    if (torch := sys.modules.get("torch")) and issubclass(kind, torch.Generator):
        get, put = item.get_state, item.set_state
        return Handle("torch", lambda: get().numpy(), lambda state: put(torch.tensor(state)), item.manual_seed)
    return None


def _listed(state: Any) -> Any:
    """`repr` leaves out the middle of a long array."""
    if isinstance(state, dict):
        return [_listed(part) for part in state.values()]
    return state.tolist() if isinstance(state, np.ndarray) else state

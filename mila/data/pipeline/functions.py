"""The functions that users give to a dataset, and what they may touch."""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from mila.compiler.reads import Explorer
from mila.data.pipeline.chance import Chance
from mila.data.reach import reachable
from mila.graph.scope import scope, scoped
from mila.introspection.watching import Watched
from mila.random.seeds import Draws, SeedGenerator

_uses: WeakKeyDictionary[SeedGenerator, int] = WeakKeyDictionary()
"""How many stages have been given each."""


class Function:
    """mila's random ops draw from the key of the element that it is called for, and ops run aside from the model's."""

    def __init__(self, who: str, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise TypeError(f"`{who}` takes a function, but got {function!r:.80}. Pass it without calling it.")
        self.function, self.chance = function, Chance()
        held: list[Any] = list(reachable(function)) if scope.draws is None else [function]
        explorer = Explorer()
        for code in (function, *(getattr(item, "call", None) for item in held if issubclass(type(item), Watched))):
            explorer.follow(code, who)
        self.is_stateful = bool(explorer.generators or explorer.iterators)
        """It draws from a host's generator or an iterator, which only a call for each element in turn repeats."""
        self.held_chances = tuple(item for item in held if type(item) is Chance)
        self._uses = {item: _uses.get(item, 0) + 1 for item in held if issubclass(type(item), SeedGenerator)}
        _uses.update(self._uses)

    def __call__(self, key: tuple[int, ...], element: Any) -> Any:
        with self.serving(key):
            return self.function(*element) if type(element) is tuple else self.function(element)

    def serving(self, key: tuple[int, ...]) -> scoped:
        draws = Draws(self.chance.seed, key, self._uses)
        return scoped(trace=None, tapes=(), observers=(), autocast=None, draws=draws, is_aside=True)

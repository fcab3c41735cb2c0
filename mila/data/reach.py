"""What a dataset or a callback of the user's can get hold of."""

import gc
from collections.abc import Callable, Iterator
from types import CodeType, FrameType, FunctionType, ModuleType

import numpy as np

from mila.backend.core import DeviceContext
from mila.compiler.feed import Feed
from mila.compiler.function import Compiled
from mila.graph import Readable
from mila.introspection.authorship import is_users
from mila.introspection.code_names import names_in

MOST_OBJECTS = 100_000
MOST_ITEMS = 1000
"""A longer container holds samples, of which the first few tell enough."""
_LEAVES = (str, int, float, np.ndarray, ModuleType, CodeType, FrameType, Readable, Compiled, Feed, DeviceContext)


def reachable(root: object, enters: Callable[[object], bool] = lambda _: True) -> Iterator[object]:
    """Each object that `root` leads to by attributes, items, closures and the globals that the user's code names.

    The nearest come first, in an order that is the same in every run.
    """
    found, seen = [root], {id(root)}
    for item in found:
        yield item
        if len(found) < MOST_OBJECTS and not isinstance(item, _LEAVES) and enters(item):
            parts = {id(part): part for part in _parts(item) if id(part) not in seen}
            seen |= parts.keys()
            found += parts.values()


def _parts(item: object) -> list[object]:
    if isinstance(item, type):
        return [*vars(item).values(), *item.__bases__] if is_users(item.__module__) else []
    if isinstance(item, FunctionType):
        named = _globals_of(item) if is_users(item.__module__) else []
        return [*(item.__closure__ or ()), item.__defaults__, item.__kwdefaults__, *named]
    return gc.get_referents(item)[:MOST_ITEMS]


def _globals_of(function: FunctionType) -> list[object]:
    """Those of its own module, and of the user's modules that it names, as in `settings.rng`."""
    names = list(names_in(function.__code__))
    values = [function.__globals__.get(name) for name in names]
    modules = [value for value in values if isinstance(value, ModuleType) and is_users(value.__name__)]
    return values + [vars(module).get(name) for module in modules for name in names]

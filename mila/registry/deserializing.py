"""From configs to objects."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from mila import allowance, marks, shared_layers
from mila.ambient import setting
from mila.registry.custom import Member, get_registered_object
from mila.registry.names import LOAD_WEIGHTS, find, find_builtin, unknown
from mila.registry.serializing import Config

_make: ContextVar[Callable[[Member, Config], object] | None] = ContextVar("makes a file's objects", default=None)


def _from_config(cls: Any, entry: Config) -> Any:
    return cls.from_config(dict(entry["config"]))


@contextmanager
def reading_file(nbytes: int, make: Callable[[Member, Config], object] = _from_config) -> Iterator[None]:
    """New variables and tables may take `nbytes` in all, and `make(cls, entry)` makes each object."""
    with allowance.BYTES.of(nbytes), setting(_make, make):
        yield


def is_reading_file() -> bool:
    return _make.get() is not None


def _array(config: Config) -> Any:
    dtype = np.dtype(config["dtype"])
    allowance.reserve(np.size(config["value"]) * dtype.itemsize, "a constant")
    return np.array(config["value"], dtype)


def _refuse_bytecode(config: Config) -> None:
    raise ValueError(f"The config holds a `lambda` as Python bytecode, which mila never runs. {LOAD_WEIGHTS}")


_PLAIN_VALUES: dict[str, Callable[[Any], Any]] = {
    "__numpy__": _array,
    "__tensor__": _array,
    "__tuple__": lambda config: tuple(deserialize(config["value"])),
    "__slice__": lambda config: slice(*deserialize([config["start"], config["stop"], config["step"]])),
    "__ellipsis__": lambda config: Ellipsis,
    "__bytes__": lambda config: config["value"].encode(),
    "__lambda__": _refuse_bytecode,
}


def deserialize(config: object, family: str | None = None) -> Any:
    """The inverse of `serialize`. `family` settles names that several families have, such as `Add`."""
    if isinstance(config, list | tuple):
        return type(config)(deserialize(item, family) for item in config)
    if not isinstance(config, dict):
        return config
    if "class_name" not in config or "config" not in config:
        return {key: deserialize(item, family) for key, item in config.items()}
    if config["class_name"] in _PLAIN_VALUES:
        return _PLAIN_VALUES[config["class_name"]](config["config"])
    if config["class_name"] == "function":
        return _named_by(config, config["config"], family)
    return shared_layers.once(config, lambda: _deserialize_object(config, family))


def _named_by(config: Config, name: str, family: str | None) -> Member:
    """`module` is never imported. It only says whether the name is a built-in one, and of which family."""
    package, _, stated = (config.get("module") or "").partition(".")
    if package == "keras" and (builtin := find_builtin(name, stated)):
        return builtin
    if config.get("shadows_builtin") and not get_registered_object(name):
        raise unknown(name)
    if config["class_name"] == "function":
        return find(name, family)
    own_name = config.get("registered_name")
    if own_name and package != "keras" and not get_registered_object(own_name):
        raise unknown(own_name)
    return find(own_name or name, family)


def _deserialize_object(config: Config, family: str | None) -> Any:
    cls = _named_by(config, config["class_name"], family)
    if not hasattr(cls, "from_config") or not isinstance(config["config"], dict):
        raise ValueError(f"{config['class_name']!r} needs to be a class with `from_config`, and its config a dict.")
    try:
        with marks.applying(marks.stated(config)):
            instance: Any = (_make.get() or _from_config)(cls, config)
        marks.put(instance, marks.stated(config))
        if config.get("build_config") and not getattr(instance, "built", True):
            instance.build_from_config(deserialize(config["build_config"]))
    except Exception as error:
        error.add_note(f"In the config of {config['class_name']} '{config['config'].get('name', '')}'.")
        raise
    return instance


def resolve(identifier: object, family: str) -> Any:
    """A name, config or class becomes an object or function."""
    found = find(identifier, family) if isinstance(identifier, str) else deserialize(identifier, family)
    return found() if inspect.isclass(found) else found

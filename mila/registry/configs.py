"""From objects to configs, and back."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, TypeAlias

import numpy as np

from mila.ambient import setting
from mila.registry import allowance, marks, shared_layers
from mila.registry.custom import Member, get_registered_name, get_registered_object
from mila.registry.names import LOAD_WEIGHTS, NAMELESS, family_of, find, find_builtin, is_own, unknown

Config: TypeAlias = dict[str, Any]

_describe_nameless: Callable[[Member, Sequence[Config]], Config]
_annotate: ContextVar[Callable[[object, Config], Config] | None] = ContextVar("annotates", default=None)
_keeps_functions: ContextVar[bool] = ContextVar("configs stay in this process", default=False)
_make: ContextVar[Callable[[Member, Config], object] | None] = ContextVar("makes a file's objects", default=None)
_is_making: ContextVar[bool] = ContextVar("inside the `from_config` of a stored object", default=False)


# Writing


def keeping_functions() -> AbstractContextManager[None]:
    """Configs hold the user's functions themselves, since lambdas and closures have no names of their own."""
    return setting(_keeps_functions, True)


def annotating(annotate: Callable[[object, Config], Config] | None) -> AbstractContextManager[None]:
    """`annotate(object, entry)` gives more keys for the entry of each object of a user's class."""
    return setting(_annotate, annotate)


def _tagged(class_name: str, **config: Any) -> Config:
    return {"class_name": class_name, "config": config}


def serialize(value: object) -> Any:
    """`value` as data that JSON can hold, in Keras 3's notation. Tuples stay tuples until they are written."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, list | tuple):
        items = [serialize(item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, dict):
        return {key: serialize(item) for key, item in value.items()}
    if isinstance(value, slice):
        return _tagged("__slice__", **serialize({"start": value.start, "stop": value.stop, "step": value.step}))
    if value is Ellipsis:
        return _tagged("__ellipsis__")
    if isinstance(value, bytes):
        return _tagged("__bytes__", value=value.decode())
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        dtype = array.dtype.str if array.dtype.char == "U" else array.dtype.name
        return _tagged("__numpy__", value=array.tolist(), dtype=dtype)
    if inspect.isclass(value) or not (callable(value) or hasattr(value, "get_config")):
        raise TypeError(f"Cannot save {value!r}. Give its class a `get_config` method.")
    return _serialize_object(value) if hasattr(value, "get_config") else _serialize_function(value)


def describe_nameless_with(describe: Callable[[Member, Sequence[Config]], Config]) -> None:
    """Storing a function takes tracing, which is far above this module."""
    global _describe_nameless
    _describe_nameless = describe


def is_nameless(function: object) -> bool:
    """Whether a config must hold what this callable does, since nothing could find it by a name."""
    if not callable(function) or hasattr(function, "get_config") or _keeps_functions.get():
        return False
    has_name = inspect.isfunction(function) or inspect.ismethod(function)
    return not has_name or get_registered_name(function) == NAMELESS


def serialize_nameless(function: Member, examples: Sequence[Config] = ()) -> Config:
    """`examples` are symbolic arguments by name, if its calls are known."""
    return _describe_nameless(function, examples)


def _serialize_function(function: Any) -> Any:
    if is_nameless(function):
        return serialize_nameless(function)
    family = family_of(function) if inspect.isroutine(function) else None
    if family == "activations":
        return function.__name__
    if family is None and _keeps_functions.get():
        return function
    name = get_registered_name(function)
    module = "keras.ops" if family == "ops" else "builtins"
    config = {"module": module, "class_name": "function", "config": name, "registered_name": name}
    shadows = not is_own(function) and find_builtin(name)
    return config | {"shadows_builtin": True} if shadows else config


def _serialize_object(value: Any) -> Config:
    cls = type(value)
    family = family_of(cls)
    config: Config = {
        "module": (f"keras.{family}".rstrip(".") if family is not None else None),
        "class_name": cls.__name__,
        "config": {name: item for name, item in serialize(value.get_config()).items() if name != marks.KEY},
        "registered_name": None if family is not None else get_registered_name(cls),
        **marks.listed(value),
    }
    if hasattr(value, "get_build_config"):
        if build_config := value.get_build_config():
            config["build_config"] = serialize(build_config)
        config |= shared_layers.listed(value)
    annotate = _annotate.get()
    if annotate is not None and not is_own(cls) and hasattr(value, "__dict__"):
        config |= annotate(value, config)
    return config


# Reading


def _from_config(cls: Any, entry: Config) -> Any:
    return cls.from_config(dict(entry["config"]))


@contextmanager
def reading_file(nbytes: int, make: Callable[[Member, Config], object] = _from_config) -> Iterator[None]:
    """New variables and tables may take `nbytes` in all, and `make(cls, entry)` makes each object."""
    with allowance.BYTES.of(nbytes), setting(_make, make):
        yield


def is_reading_file() -> bool:
    return _make.get() is not None


def is_deserializing() -> bool:
    """Whether the constructor that is running got its arguments from a config."""
    return _is_making.get()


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
        items = [deserialize(item, family) for item in config]
        return items if isinstance(config, list) else tuple(items)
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
        with marks.applying(marks.stated(config)), setting(_is_making, True):
            make = _make.get() or _from_config
            instance: Any = make(cls, config)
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

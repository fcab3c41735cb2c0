"""From objects to configs."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, TypeAlias

import numpy as np

from mila import marks, shared_layers
from mila.ambient import setting
from mila.registry.custom import Member, get_registered_name
from mila.registry.names import NAMELESS, family_of, find_builtin, is_own

Config: TypeAlias = dict[str, Any]

_describe_nameless: Callable[[Member, Sequence[Config]], Config]
_annotate: ContextVar[Callable[[object, Config], Config] | None] = ContextVar("annotates", default=None)
_keeps_functions: ContextVar[bool] = ContextVar("configs stay in this process", default=False)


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
    return config | {"shadows_builtin": True} if not is_own(function) and find_builtin(name) else config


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

"""The class registry: turns objects into Keras's configs and back. It holds all that a file may name."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, Self, TypeVar

import numpy as np

T = TypeVar("T", bound=Callable[..., Any])

_builtins: dict[tuple[str, str], Any] = {}
_builtin_families: dict[Any, str] = {}
_custom: dict[str, Any] = {}
_custom_names: dict[Any, str] = {}
_scoped: ContextVar[dict[str, Any] | None] = ContextVar("custom objects", default=None)


class Configurable:
    """Derives `get_config` from the constructor's arguments.

    mila's own classes keep each argument in an attribute of the same name. For a user's class without a
    `get_config`, the arguments are remembered as they were passed.
    """

    _constructed_with: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        instance = super().__new__(cls)
        if _is_own(cls.get_config) and not _is_own(cls.__init__):
            instance.__dict__["_constructed_with"] = args, kwargs
        return instance

    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments, in a form that JSON can hold."""
        names = _own_arguments(type(self))
        if "_constructed_with" not in vars(self):
            return {name: serialize(getattr(self, name)) for name in names}
        args, kwargs = self._constructed_with
        parameters = list(inspect.signature(type(self).__init__).parameters.values())[1:]
        forwards = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
        config = {name: getattr(self, name) for name in names if forwards and name in ("name", "trainable", "dtype")}
        config |= dict(zip((parameter.name for parameter in parameters), args, strict=False)) | kwargs
        return {name: serialize(value) for name, value in config.items()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """Rebuilds an object from `get_config`."""
        return cls(**{name: deserialize(value) for name, value in config.items()})


def _is_own(function: Callable[..., Any]) -> bool:
    return getattr(function, "__module__", "mila.").startswith("mila.")


@cache
def _own_arguments(cls: type) -> tuple[str, ...]:
    """The named arguments of mila's constructors of `cls`, following `**kwargs` up through the bases."""
    names: dict[str, None] = {}
    for base in cls.__mro__:
        if "__init__" in vars(base) and base is not object and _is_own(vars(base)["__init__"]):
            parameters = list(inspect.signature(vars(base)["__init__"]).parameters.values())[1:]
            names |= {p.name: None for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
            if not any(p.kind is p.VAR_KEYWORD for p in parameters):
                break
    return tuple(names)


def register_builtins(family: str, members: dict[str, Any]) -> None:
    """Lets files name these classes and functions as members of `keras.<family>`."""
    for name, member in members.items():
        _builtins[family, name] = member
        _builtin_families.setdefault(member, family)


def register_keras_serializable(package: str = "Custom", name: str | None = None) -> Callable[[T], T]:
    """A decorator that lets saved files name a class or function of your own."""

    def register(member: T) -> T:
        _custom_names[member] = f"{package}>{name or member.__name__}"
        _custom[_custom_names[member]] = member
        return member

    return register


def get_custom_objects() -> dict[str, Any]:
    """The live table of your registered classes and functions, by name."""
    return _custom


@contextmanager
def custom_object_scope(custom_objects: dict[str, Any] | None) -> Iterator[None]:
    """Lets files name these classes and functions inside a `with` block."""
    token = _scoped.set({**(_scoped.get() or {}), **(custom_objects or {})})
    try:
        yield
    finally:
        _scoped.reset(token)


def find(name: str, family: str | None = None) -> Any:
    """The class or function of this name: a user's first, then a built-in one of `family`, or of any family."""
    scoped = _scoped.get() or {}
    found = scoped.get(name) or _custom.get(name) or scoped.get(name.rpartition(">")[2])
    if not found:
        any_family = (member for (_, known), member in _builtins.items() if known == name)
        found = _builtins.get((family, name)) if family else next(any_family, None)
    if not found:
        raise ValueError(
            f"Unknown name {name!r}{f' among the {family}' if family else ''}. If it is your own, decorate it with "
            "`@mila.saving.register_keras_serializable()` or pass it in `custom_objects`."
        )
    return found


def serialize(value: Any) -> Any:
    """`value` as JSON data, in Keras 3's notation."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, list | tuple):
        return [serialize(item) for item in value]
    if isinstance(value, dict):
        return {key: serialize(item) for key, item in value.items()}
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        return {"class_name": "__numpy__", "config": {"value": array.tolist(), "dtype": array.dtype.name}}
    if inspect.isfunction(value):
        if _builtin_families.get(value) == "activations":
            return value.__name__
        name = _custom_names.get(value, value.__name__)
        return {"module": "builtins", "class_name": "function", "config": name, "registered_name": "function"}
    if not hasattr(value, "get_config"):
        raise TypeError(f"Cannot save {value!r}. Give its class a `get_config` method.")
    cls = type(value)
    family = _builtin_families.get(cls)
    return {
        "module": (f"keras.{family}".rstrip(".") if family is not None else None),
        "class_name": cls.__name__,
        "config": serialize(value.get_config()),
        "registered_name": None if family is not None else _custom_names.get(cls, cls.__name__),
    }


def deserialize(config: Any, family: str | None = None) -> Any:
    """The inverse of `serialize`. `family` settles names that several families have, such as `Add`."""
    if isinstance(config, list | tuple):
        return type(config)(deserialize(item, family) for item in config)
    if not isinstance(config, dict):
        return config
    if "class_name" not in config or "config" not in config:
        return {key: deserialize(item, family) for key, item in config.items()}
    name, inner = config["class_name"], config["config"]
    if name == "__numpy__":
        return np.array(inner["value"], inner["dtype"])
    if name == "__tuple__":
        return tuple(deserialize(inner["value"]))
    if name == "function":
        return find(inner, family)
    stated = (config.get("module") or "").removeprefix("keras.")
    family = stated if (stated, name) in _builtins else family
    return find(config.get("registered_name") or name, family).from_config(inner)


def resolve(identifier: Any, family: str) -> Any:
    """What `initializers.get` and its kin do: a name, config or class becomes an object or function."""
    found = find(identifier, family) if isinstance(identifier, str) else deserialize(identifier, family)
    return found() if inspect.isclass(found) else found

"""The class registry: turns objects into Keras's configs and back. It holds all that a file may name."""

import difflib
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from mila import allowance, marks, shared_layers, tree
from mila.ambient import setting

T = TypeVar("T", bound=Callable[..., Any])

NAMELESS = "<lambda>"
"""What a config calls a function that has no name to be found by, and that could not be stored."""
_LOAD_WEIGHTS = "Build the model in code, and call `load_weights` with this file."

_builtins: dict[tuple[str, str], Any] = {}
_builtin_families: dict[Any, str] = {}
_custom: dict[str, Any] = {}
_custom_names: dict[Any, str] = {}
_describe_nameless: Callable[[Any, Sequence[dict[str, Any]]], dict[str, Any]]
_scoped: ContextVar[dict[str, Any] | None] = ContextVar("custom objects", default=None)
_make: ContextVar[Callable[[Any, dict[str, Any]], Any] | None] = ContextVar("makes a file's objects", default=None)
_annotate: ContextVar[Callable[[Any, dict[str, Any]], dict[str, Any]] | None] = ContextVar("annotates", default=None)
_keeps_functions: ContextVar[bool] = ContextVar("configs stay in this process", default=False)


def is_own(function: Callable[..., Any]) -> bool:
    """Whether it is part of mila, rather than a user's."""
    return str(getattr(function, "__module__", "mila.")).startswith("mila.")


def register_builtins(family: str, members: dict[str, Any]) -> None:
    """Lets files name these classes and functions as members of `keras.<family>`."""
    for name, member in members.items():
        _builtins[family, name] = member
        _builtin_families.setdefault(member, family)


def family_of(member: Any) -> str | None:
    """That of a built-in class or function."""
    return _builtin_families.get(member)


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


def get_registered_name(obj: Any) -> str:
    """The name that files use for a class or function: `package>name` if it is registered."""
    return _custom_names.get(obj) or str(obj.__name__)


def get_registered_object(name: str, custom_objects: dict[str, Any] | None = None) -> Any:
    """Your class or function of this name, or None."""
    with custom_object_scope(custom_objects):
        return _find_custom(name)


def custom_object_scope(custom_objects: dict[str, Any] | None) -> AbstractContextManager[None]:
    """Lets files name these classes and functions inside a `with` block."""
    return setting(_scoped, {**(_scoped.get() or {}), **(custom_objects or {})})


def keeping_functions() -> AbstractContextManager[None]:
    """Configs hold the user's functions themselves, since lambdas and closures have no names of their own."""
    return setting(_keeps_functions, True)


def annotating(annotate: Callable[[Any, dict[str, Any]], dict[str, Any]] | None) -> AbstractContextManager[None]:
    """`annotate(object, entry)` gives more keys for the entry of each object of a user's class."""
    return setting(_annotate, annotate)


def _from_config(cls: Any, entry: dict[str, Any]) -> Any:
    return cls.from_config(dict(entry["config"]))


@contextmanager
def reading_file(nbytes: int, make: Callable[[Any, dict[str, Any]], Any] = _from_config) -> Iterator[None]:
    """New variables and tables may take `nbytes` in all, and `make(cls, entry)` makes each object."""
    with allowance.BYTES.of(nbytes), setting(_make, make):
        yield


def is_reading_file() -> bool:
    return _make.get() is not None


def _find_custom(name: str) -> Any:
    scoped = _scoped.get() or {}
    return scoped.get(name) or _custom.get(name) or scoped.get(name.rpartition(">")[2])


def find_builtin(name: str, family: str | None = None) -> Any:
    """The built-in class or function of this name in `family`, or in any family, or None."""
    if family is not None:
        return _builtins.get((family, name))
    return next((member for (_, known), member in _builtins.items() if known == name), None)


def _unknown(name: str, family: str | None = None) -> ValueError:
    if name == NAMELESS:
        return ValueError(f"The config holds a `lambda` that could not be stored. {_LOAD_WEIGHTS}")
    candidates = [known for kin, known in _builtins if kin == family]
    similar = difflib.get_close_matches(str(name)[:100].lower(), candidates, n=1, cutoff=0.7)
    guess = f" Did you mean {similar[0]!r}?" if similar else ""
    return ValueError(
        f"Unknown name {name!r}{f' among the {family}' if family else ''}.{guess} If it is your own, decorate it with "
        "`@mila.saving.register_keras_serializable()` or pass it in `custom_objects`."
    )


def find(name: str, family: str | None = None) -> Any:
    """The class or function of this name: a user's first, then a built-in one of `family`, or of any family."""
    found = _find_custom(name) or find_builtin(name, family)
    if not found:
        raise _unknown(name, family)
    return found


def with_custom_objects(identifiers: Any) -> Any:
    """Replaces the names that stand for a user's objects, which a scope may lend only for now."""
    return tree.map_structure(lambda x: (isinstance(x, str) and _find_custom(x)) or x, identifiers)


def _tagged(class_name: str, **config: Any) -> dict[str, Any]:
    return {"class_name": class_name, "config": config}


def serialize(value: Any) -> Any:
    """`value` as data that JSON can hold, in Keras 3's notation. Tuples stay tuples until they are written."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(serialize, value))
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
        return _tagged(
            "__numpy__", value=array.tolist(), dtype=array.dtype.str if array.dtype.char == "U" else array.dtype.name
        )
    if inspect.isclass(value) or not (callable(value) or hasattr(value, "get_config")):
        raise TypeError(f"Cannot save {value!r}. Give its class a `get_config` method.")
    return _serialize_object(value) if hasattr(value, "get_config") else _serialize_function(value)


def describe_nameless_with(describe: Callable[[Any, Sequence[dict[str, Any]]], dict[str, Any]]) -> None:
    """Storing a function takes tracing, which is far above this module."""
    global _describe_nameless
    _describe_nameless = describe


def is_nameless(function: Any) -> bool:
    """Whether a config must hold what this callable does, since nothing could find it by a name."""
    if not callable(function) or hasattr(function, "get_config") or _keeps_functions.get():
        return False
    has_name = inspect.isfunction(function) or inspect.ismethod(function)
    return not has_name or get_registered_name(function) == NAMELESS


def serialize_nameless(function: Callable[..., Any], examples: Sequence[dict[str, Any]] = ()) -> dict[str, Any]:
    """`examples` are symbolic arguments by name, if its calls are known."""
    return _describe_nameless(function, examples)


def _serialize_function(function: Any) -> Any:
    if is_nameless(function):
        return serialize_nameless(function)
    family = _builtin_families.get(function) if inspect.isroutine(function) else None
    if family == "activations":
        return function.__name__
    if family is None and _keeps_functions.get():
        return function
    name = get_registered_name(function)
    module = "keras.ops" if family == "ops" else "builtins"
    config = {"module": module, "class_name": "function", "config": name, "registered_name": name}
    return config | {"shadows_builtin": True} if not is_own(function) and find_builtin(name) else config


def _serialize_object(value: Any) -> dict[str, Any]:
    cls = type(value)
    family = _builtin_families.get(cls)
    config: dict[str, Any] = {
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
    return (
        config
        if annotate is None or is_own(cls) or not hasattr(value, "__dict__")
        else config | annotate(value, config)
    )


def _array(config: dict[str, Any]) -> Any:
    dtype = np.dtype(config["dtype"])
    allowance.reserve(np.size(config["value"]) * dtype.itemsize, "a constant")
    return np.array(config["value"], dtype)


def _refuse_bytecode(config: dict[str, Any]) -> None:
    raise ValueError(f"The config holds a `lambda` as Python bytecode, which mila never runs. {_LOAD_WEIGHTS}")


_PLAIN_VALUES: dict[str, Callable[[Any], Any]] = {
    "__numpy__": _array,
    "__tensor__": _array,
    "__tuple__": lambda config: tuple(deserialize(config["value"])),
    "__slice__": lambda config: slice(*deserialize([config["start"], config["stop"], config["step"]])),
    "__ellipsis__": lambda config: Ellipsis,
    "__bytes__": lambda config: config["value"].encode(),
    "__lambda__": _refuse_bytecode,
}


def deserialize(config: Any, family: str | None = None) -> Any:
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


def _named_by(config: dict[str, Any], name: str, family: str | None) -> Any:
    """`module` is never imported. It only says whether the name is a built-in one, and of which family."""
    package, _, stated = (config.get("module") or "").partition(".")
    if package == "keras" and (stated, name) in _builtins:
        return _builtins[stated, name]
    if config.get("shadows_builtin") and not _find_custom(name):
        raise _unknown(name)
    if config["class_name"] == "function":
        return find(name, family)
    own_name = config.get("registered_name")
    if own_name and package != "keras" and not _find_custom(own_name):
        raise _unknown(own_name)
    return find(own_name or name, family)


def _deserialize_object(config: dict[str, Any], family: str | None) -> Any:
    cls = _named_by(config, config["class_name"], family)
    if not hasattr(cls, "from_config") or not isinstance(config["config"], dict):
        raise ValueError(f"{config['class_name']!r} needs to be a class with `from_config`, and its config a dict.")
    try:
        with marks.applying(marks.stated(config)):
            instance = (_make.get() or _from_config)(cls, config)
        marks.put(instance, marks.stated(config))
        if config.get("build_config") and not getattr(instance, "built", True):
            instance.build_from_config(deserialize(config["build_config"]))
    except Exception as error:
        error.add_note(f"In the config of {config['class_name']} '{config['config'].get('name', '')}'.")
        raise
    return instance


def resolve(identifier: Any, family: str) -> Any:
    """What `initializers.get` and its kin do: a name, config or class becomes an object or function."""
    found = find(identifier, family) if isinstance(identifier, str) else deserialize(identifier, family)
    return found() if inspect.isclass(found) else found

"""Configs in the notation of Keras 2, which has only a `class_name` and a `config`."""

import inspect
from typing import Any

from mila import registry
from mila.registry.custom import CustomObjects, get_registered_name

__all__ = ["deserialize_keras_object", "serialize_keras_object"]

_NESTED = "__passive_serialization__"
"""Marks an object that `get_config` left as it was, so that `from_config` gets it as an object again."""


def serialize_keras_object(instance: Any) -> dict[str, Any] | str | None:
    """The class's name and the config of an object, or the name of a function."""
    if instance is None:
        return None
    if hasattr(instance, "get_config") and not isinstance(instance, type):
        config = {name: _serialized(value) for name, value in instance.get_config().items()}
        return {"class_name": get_registered_name(type(instance)), "config": config}
    if hasattr(instance, "__name__"):
        return get_registered_name(instance)
    raise ValueError(f"Cannot describe {instance!r:.80}, which is no function. Give its class a `get_config`.")


def _serialized(value: object) -> object:
    if not (hasattr(value, "get_config") or hasattr(value, "__name__")):
        return value
    described = serialize_keras_object(value)
    return described | {_NESTED: True} if isinstance(described, dict) else described


def deserialize_keras_object(
    identifier: Any,
    module_objects: CustomObjects = None,
    custom_objects: CustomObjects = None,
    printable_module_name: str = "object",
) -> Any:
    """The inverse of `serialize_keras_object`. Names are those of the given, registered and built-in objects."""
    if identifier is None or inspect.isfunction(identifier):
        return identifier
    with registry.custom_object_scope({**(module_objects or {}), **(custom_objects or {})}):
        match identifier:
            case str(name):
                found = _find(name, printable_module_name)
                return found() if isinstance(found, type) else found
            case {"class_name": str(name), "config": dict(config)}:
                cls = _find(name, printable_module_name)
                config = {key: value if key == "name" else _deserialized(value) for key, value in config.items()}
                return cls.from_config(config) if hasattr(cls, "from_config") else cls(**config)
    raise ValueError(
        f"A config of a {printable_module_name} must be a name, or a dict with a `class_name` and a `config`, but is "
        f"{identifier!r:.80}."
    )


def _deserialized(value: object) -> object:
    if isinstance(value, str) and inspect.isfunction(function := registry.get_registered_object(value)):
        return function
    return deserialize_keras_object(value) if isinstance(value, dict) and _NESTED in value else value


def _find(name: str, noun: str) -> Any:
    if (found := registry.get_registered_object(name) or registry.find_builtin(name)) is None:
        raise ValueError(f"Unknown {noun} {name!r}. Pass it in `custom_objects`, or register it.")
    return found

"""Keras's names for the registry's functions."""

from contextlib import ExitStack
from typing import Any, Self

from mila import registry
from mila.registry import shared_layers
from mila.registry.custom import CustomObjects


def serialize_keras_object(obj: object) -> Any:
    """A layer, model, optimizer or any nest of such objects, as data that JSON can hold."""
    return shared_layers.described(lambda: registry.serialize(obj))


def deserialize_keras_object(
    config: object,
    custom_objects: CustomObjects = None,
    safe_mode: bool = True,
    *,
    module_objects: CustomObjects = None,
    printable_module_name: str = "object",
) -> Any:
    """The inverse of `serialize_keras_object`. Whatever `safe_mode` is, it imports nothing and runs no stored code.

    `module_objects` are a library's own, which `custom_objects` outrank. With those, a bare name gives its object.
    """
    with registry.custom_object_scope({**(module_objects or {}), **(custom_objects or {})}), shared_layers.rejoining():
        if module_objects is None or not isinstance(config, str):
            return registry.deserialize(config)
        if (found := registry.get_registered_object(config)) is None:
            raise ValueError(f"Unknown {printable_module_name} {config!r}. Use one of {', '.join(module_objects)}.")
        return found() if isinstance(found, type) else found


class CustomObjectScope:
    """Inside a `with` block, lets files and configs name these classes and functions."""

    def __init__(self, custom_objects: CustomObjects) -> None:
        self.custom_objects = custom_objects
        self._scopes = ExitStack()

    def __enter__(self) -> Self:
        self._scopes.enter_context(registry.custom_object_scope(self.custom_objects))
        return self

    def __exit__(self, *_: object) -> None:
        self._scopes.close()


custom_object_scope = CustomObjectScope

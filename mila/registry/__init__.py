"""The class registry: turns objects into Keras's configs and back. It holds all that a file may name."""

from mila.registry.custom import custom_object_scope, get_registered_object, with_custom_objects
from mila.registry.deserializing import deserialize, is_reading_file, reading_file, resolve
from mila.registry.names import NAMELESS, family_of, find_builtin, is_own, register_builtins
from mila.registry.serializing import is_nameless, keeping_functions, serialize, serialize_nameless

__all__ = [
    "NAMELESS",
    "custom_object_scope",
    "deserialize",
    "family_of",
    "find_builtin",
    "get_registered_object",
    "is_nameless",
    "is_own",
    "is_reading_file",
    "keeping_functions",
    "reading_file",
    "register_builtins",
    "resolve",
    "serialize",
    "serialize_nameless",
    "with_custom_objects",
]

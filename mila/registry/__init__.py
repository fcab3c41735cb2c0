"""The class registry: turns objects into Keras's configs and back. It holds all that a file may name."""

from mila.registry.configs import (
    Config,
    deserialize,
    is_deserializing,
    is_nameless,
    is_reading_file,
    keeping_functions,
    reading_file,
    resolve,
    serialize,
    serialize_nameless,
)
from mila.registry.custom import custom_object_scope, get_registered_object, with_custom_objects
from mila.registry.names import NAMELESS, family_of, find_builtin, is_own, register_builtins

"""The class registry: turns objects into Keras's configs and back. It holds all that a file may name."""

from mila.registry.configs import Config as Config
from mila.registry.configs import deserialize as deserialize
from mila.registry.configs import is_nameless as is_nameless
from mila.registry.configs import is_reading_file as is_reading_file
from mila.registry.configs import keeping_functions as keeping_functions
from mila.registry.configs import reading_file as reading_file
from mila.registry.configs import resolve as resolve
from mila.registry.configs import serialize as serialize
from mila.registry.configs import serialize_nameless as serialize_nameless
from mila.registry.custom import custom_object_scope as custom_object_scope
from mila.registry.custom import get_registered_object as get_registered_object
from mila.registry.custom import with_custom_objects as with_custom_objects
from mila.registry.names import NAMELESS as NAMELESS
from mila.registry.names import family_of as family_of
from mila.registry.names import find_builtin as find_builtin
from mila.registry.names import is_own as is_own
from mila.registry.names import register_builtins as register_builtins

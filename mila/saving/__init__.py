"""Saves and loads models in Keras's file formats.

Each folder imports only from those after it: `layouts`, `legacy`, `state`, `containers`, `configs`.
"""

from mila.registry.custom import (
    get_custom_objects,
    get_registered_name,
    get_registered_object,
    register_keras_serializable,
)
from mila.saving.configs import functions as functions
from mila.saving.reading import load_model, load_weights
from mila.saving.reading import model_from_json as model_from_json
from mila.saving.serialization import (
    CustomObjectScope,
    custom_object_scope,
    deserialize_keras_object,
    serialize_keras_object,
)
from mila.saving.writing import model_to_json as model_to_json
from mila.saving.writing import save_model, save_weights

__all__ = [
    "CustomObjectScope",
    "custom_object_scope",
    "deserialize_keras_object",
    "get_custom_objects",
    "get_registered_name",
    "get_registered_object",
    "load_model",
    "load_weights",
    "register_keras_serializable",
    "save_model",
    "save_weights",
    "serialize_keras_object",
]

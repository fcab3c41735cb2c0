"""Helpers for seeds, arrays, images, folders, downloads and plots."""

from mila.config import clear_session
from mila.data import PyDataset, pack_x_y_sample_weight, unpack_x_y_sample_weight
from mila.data.tokens import TokenDataset
from mila.saving import (
    CustomObjectScope,
    custom_object_scope,
    deserialize_keras_object,
    get_custom_objects,
    get_registered_name,
    get_registered_object,
    register_keras_serializable,
    serialize_keras_object,
)
from mila.utils.arrays import normalize, pad_sequences, to_categorical
from mila.utils.dataset import split_dataset
from mila.utils.directories import image_dataset_from_directory, text_dataset_from_directory
from mila.utils.downloads import get_file
from mila.utils.images import array_to_img, img_to_array, load_img, save_img
from mila.utils.plots import plot_model
from mila.utils.progbar import Progbar
from mila.utils.seeding import set_random_seed
from mila.utils.timeseries import timeseries_dataset_from_array

__all__ = [
    "CustomObjectScope",
    "Progbar",
    "PyDataset",
    "Sequence",
    "TokenDataset",
    "array_to_img",
    "clear_session",
    "custom_object_scope",
    "deserialize_keras_object",
    "get_custom_objects",
    "get_file",
    "get_registered_name",
    "get_registered_object",
    "image_dataset_from_directory",
    "img_to_array",
    "load_img",
    "normalize",
    "pack_x_y_sample_weight",
    "pad_sequences",
    "plot_model",
    "register_keras_serializable",
    "save_img",
    "serialize_keras_object",
    "set_random_seed",
    "split_dataset",
    "text_dataset_from_directory",
    "timeseries_dataset_from_array",
    "to_categorical",
    "unpack_x_y_sample_weight",
]

Sequence = PyDataset

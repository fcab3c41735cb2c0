"""Helpers for seeds, arrays, images, folders, downloads and plots."""

from mila.config import clear_session as clear_session
from mila.config import disable_interactive_logging as disable_interactive_logging
from mila.config import enable_interactive_logging as enable_interactive_logging
from mila.config import is_interactive_logging_enabled as is_interactive_logging_enabled
from mila.data.buckets import bucket_by_length as bucket_by_length
from mila.data.packing import pack_x_y_sample_weight as pack_x_y_sample_weight
from mila.data.packing import unpack_x_y_sample_weight as unpack_x_y_sample_weight
from mila.data.py_dataset import PyDataset as PyDataset
from mila.data.tokens import TokenDataset as TokenDataset
from mila.kinds import is_keras_tensor as is_keras_tensor
from mila.kinds import standardize_dtype as standardize_dtype
from mila.random.seeds import set_random_seed as set_random_seed
from mila.saving import CustomObjectScope as CustomObjectScope
from mila.saving import custom_object_scope as custom_object_scope
from mila.saving import deserialize_keras_object as deserialize_keras_object
from mila.saving import get_custom_objects as get_custom_objects
from mila.saving import get_registered_name as get_registered_name
from mila.saving import get_registered_object as get_registered_object
from mila.saving import register_keras_serializable as register_keras_serializable
from mila.saving import serialize_keras_object as serialize_keras_object
from mila.utils import bounding_boxes as bounding_boxes
from mila.utils import legacy as legacy
from mila.utils.arrays import normalize as normalize
from mila.utils.arrays import pad_sequences as pad_sequences
from mila.utils.arrays import to_categorical as to_categorical
from mila.utils.directories import audio_dataset_from_directory as audio_dataset_from_directory
from mila.utils.directories import image_dataset_from_directory as image_dataset_from_directory
from mila.utils.directories import text_dataset_from_directory as text_dataset_from_directory
from mila.utils.downloads import get_file as get_file
from mila.utils.features.space import FeatureSpace as FeatureSpace
from mila.utils.images import array_to_img as array_to_img
from mila.utils.images import img_to_array as img_to_array
from mila.utils.images import load_img as load_img
from mila.utils.images import save_img as save_img
from mila.utils.plots import plot_model as plot_model
from mila.utils.progbar import Progbar as Progbar
from mila.utils.sequences import pack_sequences as pack_sequences
from mila.utils.splits import split_dataset as split_dataset
from mila.utils.timeseries import timeseries_dataset_from_array as timeseries_dataset_from_array

Sequence = PyDataset

__all__ = [name for name in dir() if callable(globals()[name]) or name in ("bounding_boxes", "legacy")]

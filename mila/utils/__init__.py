"""Helpers for seeds, arrays, images, folders, downloads and plots."""

from mila.config import clear_session
from mila.utils.arrays import normalize, pad_sequences, to_categorical
from mila.utils.dataset import split_dataset
from mila.utils.directories import image_dataset_from_directory, text_dataset_from_directory
from mila.utils.downloads import get_file
from mila.utils.images import array_to_img, img_to_array, load_img, save_img
from mila.utils.progbar import Progbar
from mila.utils.seeding import set_random_seed
from mila.utils.timeseries import timeseries_dataset_from_array

__all__ = [
    "Progbar",
    "array_to_img",
    "clear_session",
    "get_file",
    "image_dataset_from_directory",
    "img_to_array",
    "load_img",
    "normalize",
    "pad_sequences",
    "save_img",
    "set_random_seed",
    "split_dataset",
    "text_dataset_from_directory",
    "timeseries_dataset_from_array",
    "to_categorical",
]

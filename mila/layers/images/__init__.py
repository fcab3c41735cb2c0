"""Layers that resize and augment images."""

from mila.layers.images.color import RandomBrightness, RandomContrast
from mila.layers.images.geometry import RandomFlip, RandomRotation, RandomTranslation, RandomZoom
from mila.layers.images.sizing import CenterCrop, RandomCrop, Resizing

__all__ = [
    "CenterCrop",
    "RandomBrightness",
    "RandomContrast",
    "RandomCrop",
    "RandomFlip",
    "RandomRotation",
    "RandomTranslation",
    "RandomZoom",
    "Resizing",
]

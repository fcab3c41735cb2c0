"""Layers that prepare numbers, categories and text."""

from mila.layers.preprocessing.discretization import Discretization
from mila.layers.preprocessing.encoding import CategoryEncoding
from mila.layers.preprocessing.lookups import IntegerLookup, StringLookup
from mila.layers.preprocessing.scaling import Normalization, Rescaling
from mila.layers.preprocessing.text import TextVectorization

__all__ = [
    "CategoryEncoding",
    "Discretization",
    "IntegerLookup",
    "Normalization",
    "Rescaling",
    "StringLookup",
    "TextVectorization",
]

"""The names of TensorFlow that Keras programs use beside Keras. Only `mila.alias()` puts it on the search path."""

import sys

import keras

from mila import GradientTape, data
from mila.aliasing import modules, refusals

__version__ = "2.21.0+mila"
__path__: list[str] = []
__all__ = ["GradientTape", "data", "keras"]
__getattr__ = refusals.attribute

modules.enter("tensorflow", sys.modules[__name__])
sys.meta_path.append(refusals.Finder())

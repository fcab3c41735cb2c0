"""The names of TensorFlow that Keras programs use beside Keras. Only `mila.alias()` puts it on the search path."""

import sys

import keras

from mila import GradientTape, data
from mila.aliasing import modules, refusals

__version__ = "2.21.0+mila"
__path__: list[str] = []
__all__ = ["GradientTape", "data", "keras"]
__getattr__ = refusals.attribute

# KerasHub asks which remote file systems TensorFlow has, before it opens any preset.
io = modules.made("tensorflow.io", {"gfile": {"get_registered_schemes": list}})
vars(io)["__getattr__"] = lambda name: refusals.attribute(f"io.{name}")
vars(io.gfile)["__getattr__"] = lambda name: refusals.attribute(f"io.gfile.{name}")
data.experimental = modules.made(
    "tensorflow.data.experimental", {"AUTOTUNE": data.AUTOTUNE, "cardinality": data.Dataset.cardinality}
)

modules.enter("tensorflow", sys.modules[__name__])
sys.meta_path.append(refusals.Finder())

"""The building blocks of models."""

# ruff: noqa: F403
from mila.layers import (
    activations,
    attention,
    convolution,
    core,
    images,
    language,
    merging,
    normalization,
    preprocessing,
    recurrent,
    regularization,
    reshaping,
)
from mila.layers.activations import *
from mila.layers.attention import *
from mila.layers.convolution import *
from mila.layers.core import *
from mila.layers.images import *
from mila.layers.input_spec import InputSpec
from mila.layers.language import *
from mila.layers.layer import Layer
from mila.layers.merging import *
from mila.layers.normalization import *
from mila.layers.preprocessing import *
from mila.layers.recurrent import *
from mila.layers.regularization import *
from mila.layers.reshaping import *
from mila.layers.symbolic import KerasTensor as KerasTensor
from mila.registry.family import Family, subclasses_in

__all__ = ["InputSpec", "Layer", "deserialize", "serialize"]
__all__ += activations.__all__
__all__ += attention.__all__
__all__ += convolution.__all__
__all__ += core.__all__
__all__ += images.__all__
__all__ += language.__all__
__all__ += merging.__all__
__all__ += normalization.__all__
__all__ += preprocessing.__all__
__all__ += recurrent.__all__
__all__ += regularization.__all__
__all__ += reshaping.__all__

_FAMILY = Family[Layer]("layers", subclasses_in(globals(), Layer), "layer")
serialize, deserialize = _FAMILY.serialize, _FAMILY.deserialize

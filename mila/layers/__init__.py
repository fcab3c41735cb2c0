"""The building blocks of models."""

# ruff: noqa: F403
from mila.layers.activations.rectifiers import *
from mila.layers.activations.softmax import *
from mila.layers.attention.grouped_query import *
from mila.layers.attention.multi_head import *
from mila.layers.attention.single_head import *
from mila.layers.audio.mel import *
from mila.layers.audio.stft import *
from mila.layers.convolution.adaptive import *
from mila.layers.convolution.conv import *
from mila.layers.convolution.depthwise import *
from mila.layers.convolution.pooling import *
from mila.layers.convolution.transposed import *
from mila.layers.core.activation import *
from mila.layers.core.dense import *
from mila.layers.core.einsum_dense import *
from mila.layers.core.embedding import *
from mila.layers.core.input_layer import *
from mila.layers.core.lambda_layer import *
from mila.layers.core.masking import *
from mila.layers.core.reversible_embedding import *
from mila.layers.core.ternary_dense import *
from mila.layers.core.wrapper import *
from mila.layers.images.color import *
from mila.layers.images.composite import *
from mila.layers.images.geometry import *
from mila.layers.images.histograms import *
from mila.layers.images.mixing import *
from mila.layers.images.pipeline import *
from mila.layers.images.sizing import *
from mila.layers.images.texture import *
from mila.layers.input_spec import InputSpec
from mila.layers.language.attention import *
from mila.layers.language.rotary import *
from mila.layers.layer import Layer
from mila.layers.merging.concatenate import *
from mila.layers.merging.dot import *
from mila.layers.merging.elementwise import *
from mila.layers.normalization.batch import *
from mila.layers.normalization.group import *
from mila.layers.normalization.layer import *
from mila.layers.normalization.length import *
from mila.layers.normalization.spectral import *
from mila.layers.preprocessing.discretization import *
from mila.layers.preprocessing.encoding import *
from mila.layers.preprocessing.hashing import *
from mila.layers.preprocessing.lookups import *
from mila.layers.preprocessing.scaling import *
from mila.layers.preprocessing.text import *
from mila.layers.recurrent.bidirectional import *
from mila.layers.recurrent.cells import *
from mila.layers.recurrent.convolutional import *
from mila.layers.recurrent.rnn import *
from mila.layers.recurrent.stacked import *
from mila.layers.recurrent.time_distributed import *
from mila.layers.regularization.activity import *
from mila.layers.regularization.dropout import *
from mila.layers.regularization.noise import *
from mila.layers.reshaping.margins import *
from mila.layers.reshaping.rearranging import *
from mila.layers.reshaping.up_sampling import *
from mila.layers.symbolic import KerasTensor as KerasTensor
from mila.registry.family import Family, subclasses_in

_FAMILY = Family[Layer]("layers", subclasses_in(globals(), Layer), "layer")
serialize, deserialize = _FAMILY.serialize, _FAMILY.deserialize

__all__ = ["InputSpec", "Layer", "deserialize", "serialize"]
_NOT_OFFERED = {"Family", "KerasTensor", "subclasses_in", *__all__}
__all__ += [name for name in dir() if callable(globals()[name]) and name not in _NOT_OFFERED]  # What the stars gave.

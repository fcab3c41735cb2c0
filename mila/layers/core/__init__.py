"""The layers that most models are made of."""

from mila.layers.core.activation import Activation, Identity
from mila.layers.core.dense import Dense
from mila.layers.core.einsum_dense import EinsumDense
from mila.layers.core.embedding import Embedding, TokenAndPositionEmbedding
from mila.layers.core.input_layer import Input, InputLayer
from mila.layers.core.lambda_layer import Lambda
from mila.layers.core.masking import Masking

__all__ = [
    "Activation",
    "Dense",
    "EinsumDense",
    "Embedding",
    "Identity",
    "Input",
    "InputLayer",
    "Lambda",
    "Masking",
    "TokenAndPositionEmbedding",
]

"""Small models to quantize, and what the tests ask of them."""

import numpy as np

import mila
from mila import layers, ops
from mila.layers.lora.adapter import Adapter
from mila.layers.quantization.quantizable import Quantizable
from mila.quantizers import AbsMaxQuantizer, Int4QuantizationConfig, Int8QuantizationConfig

X = np.random.default_rng(0).integers(41, size=(8, 5)).astype("int32")
Y = np.random.default_rng(1).normal(size=(8, 5, 41)).astype("float32")
CONFIGS = {
    "int8": "int8",
    "int4": "int4",
    "int8 with inputs": Int8QuantizationConfig(),
    "int4 by column": Int4QuantizationConfig(block_size=None),
    "int4 by column with inputs": Int4QuantizationConfig(None, AbsMaxQuantizer(), -1),
    "int4 in 7": Int4QuantizationConfig(block_size=7),
}


def functional(k=mila, attends=True):
    k.utils.set_random_seed(0)
    ids = k.Input((5,), dtype="int32")
    x = k.layers.Embedding(41, 67, "he_normal", name="table")(ids)
    if attends:
        x = x + k.layers.MultiHeadAttention(3, 11, name="attention")(x, x)
    x = k.layers.EinsumDense("abc,cd->abd", (None, 35), "tanh", "d", name="up")(k.layers.LayerNormalization()(x))
    return k.Model(ids, k.layers.Dense(41, name="head")(x))


@mila.saving.register_keras_serializable("tests")
class Tied(mila.Model):
    """Its config lists none of its layers, and its head reads the table by hand."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.table = layers.Embedding(41, 67, "he_normal", name="table")
        self.up = layers.Dense(67, "tanh", name="up")

    def call(self, ids):
        x = self.up(self.table(ids))
        return self.table.project(x) + ops.matmul(x, ops.transpose(self.table.embeddings))


def subclassed():
    mila.utils.set_random_seed(0)
    model = Tied()
    model(X)
    return model


def quantized(make=functional, config="int4"):
    model = make()
    model.quantize(config=config)
    return model


def with_adapters(model, size=0.05):
    """As if they had been trained."""
    model.enable_lora(2, targets=["table", "up"])
    random = np.random.default_rng(0)
    for weight in model.trainable_weights:
        weight.assign(random.normal(0, size, weight.shape))
    return model


def predicted(model):
    return np.asarray(model.predict(X, verbose=0), "float32")


def matrices(model):
    return [layer for layer in model._flatten_layers() if isinstance(layer, Quantizable)]


def modes(model):
    return [layer.dtype_policy.name for layer in matrices(model)]


def in_floats(model, make=functional):
    """A float model with the values that the codes stand for."""
    twin = make()
    for layer, other in zip(matrices(model), matrices(twin), strict=True):
        Adapter(other).base.assign(Adapter(layer).merged())
    return twin

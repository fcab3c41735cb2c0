"""Small models for the tests of LoRA. Each takes ids of shape (B, 4), and gives (B, 3)."""

import numpy as np

import mila
from mila import layers

X = np.random.default_rng(0).integers(0, 11, (16, 4)).astype("int32")
Y = np.random.default_rng(1).normal(size=(16, 3)).astype("float32")


def functional(k=mila):
    L = k.layers
    ids = k.Input((4,), dtype="int32")
    x = L.Conv1D(6, 1, name="conv")(L.Embedding(11, 6, name="table")(ids))
    x = L.MultiHeadAttention(2, 5, name="attention")(x, x)
    block = k.Sequential([k.Input((4, 6)), L.BatchNormalization(name="norm"), L.Dense(7, name="up")], name="block")
    return k.Model(ids, L.Dense(3, name="head")(L.Flatten()(block(x))), name="net")


@mila.saving.register_keras_serializable("lora")
class Subclassed(mila.Model):
    """Some layers are built by its constructor, and some are made by `build`."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.table, self.up = layers.Embedding(11, 6, name="table"), layers.Dense(7, name="up")
        self.up.build((None, 4, 6))

    def build(self, input_shape):
        self.attention, self.norm = layers.MultiHeadAttention(2, 5, name="attention"), layers.BatchNormalization()
        self.head = layers.Dense(3, name="head")

    def call(self, ids):
        x = self.norm(self.up(self.table(ids)))
        return self.head(self.attention(x, x)[:, 0])

    def _trained_whole(self):
        return [self.head]


def subclassed():
    model = Subclassed(name="net")
    model(X)
    return model


def made(make, seed=0):
    mila.utils.set_random_seed(seed)
    return make()


def trained(model, epochs=1, **options):
    if not model.compiled:
        model.compile(mila.optimizers.Adam(0.03), "mse")
    model.fit(X, Y, batch_size=16, epochs=epochs, shuffle=False, verbose=0, **options)
    return model


def tuned(make, targets=("query", "attention_output", "up", "table")):
    model = made(make)
    model.enable_lora(2, targets, lora_alpha=3)
    return trained(model, 2)


def predicted(model):
    return np.asarray(model.predict(X, verbose=0), "float32")


def switches(model):
    return [layer.trainable for layer in model._flatten_layers()], [weight.trainable for weight in model.weights]


def assert_same_weights(model, other):
    for ours, theirs in zip(model.get_weights(), other.get_weights(), strict=True):
        np.testing.assert_array_equal(ours, theirs)

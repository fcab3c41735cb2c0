"""Models written in the Keras API. Each takes mila or Keras, and gives a model and a batch for it."""

import numpy as np

import mila
from mila import layers


def floats(*shape):
    return np.random.default_rng(len(shape)).standard_normal(shape, "float32")


IDS = np.array([[3, 1, 2, 0, 0], [4, 4, 1, 2, 3]], "int32")


def stack(k):
    parts = [k.Input((4,)), k.layers.Dense(5, "relu"), k.layers.Dropout(0.5), k.layers.Dense(2, trainable=False)]
    return k.Sequential(parts), floats(2, 4)


def deferred_stack(k):
    model = k.Sequential([k.layers.Dense(3), k.Sequential([k.layers.LayerNormalization(), k.layers.Dense(2)])])
    model.build((None, 4))
    return model, floats(2, 4)


def branches(k):
    a, b = k.Input((4,), name="a"), k.Input((3,), name="b")
    short, long = k.layers.Dense(2)(a), k.layers.Dense(2)(k.layers.Dense(6)(b))
    both = k.layers.Concatenate()([short, long, k.layers.Dense(1)(a)])
    outputs = {"wide": k.layers.Dense(7)(both), "narrow": k.layers.Dense(1)(long)}
    return k.Model({"b": b, "a": a}, outputs), {"a": floats(2, 4), "b": floats(2, 3)}


def shared_and_nested(k):
    shared, x = k.layers.Dense(4, "tanh"), k.Input((4,))
    inner = k.Model(x, [k.layers.Dense(4)(x), k.layers.Dense(3)(x)], name="inner")
    a, b = k.Input((4,)), k.Input((4,))
    first, _ = inner(shared(shared(a)))
    return k.Model([a, b], [*inner(k.layers.Add()([first, shared(b)])), first]), [floats(2, 4), -floats(2, 4)]


def recorded_ops(k):
    ops, x = k.ops, k.Input((3, 4))
    h = 2 * k.layers.Dense(4)(x) - x / np.arange(1, 5, dtype="float32")
    left, right = ops.split(ops.transpose(ops.gelu(h), (0, 2, 1)), 2, axis=1)
    h = ops.concatenate([ops.where(left > 0, left, 0.5), abs(right)], axis=-1)[:, ::-1, ..., 1:]
    h = ops.einsum("abc,abd->acd", h, ops.pad(h, [[0, 0], [0, 0], [1, 0]], constant_values=2.0))
    h = ops.clip(ops.reshape(ops.softmax(h, axis=1), (-1, 30)), 0.1, 0.9)
    return k.Model(x, [ops.mean(h, axis=-1, keepdims=True), ops.cast(-(h[:, 0] ** 2), "float32")]), floats(2, 3, 4)


def masked_attention(k):
    ids = k.Input((None,), dtype="int32")
    x = k.layers.Embedding(5, 4, mask_zero=True)(ids)
    x = k.layers.MultiHeadAttention(2, 3)(x, x, use_causal_mask=True)
    return k.Model(ids, k.layers.GlobalAveragePooling1D()(k.layers.LayerNormalization()(x))), IDS


ZOO = [stack, deferred_stack, branches, shared_and_nested, recorded_ops, masked_attention]


class Tower(mila.Model):
    def __init__(self, width, **kwargs):
        super().__init__(**kwargs)
        self.body = mila.Sequential([layers.Dense(width, lambda x: x * 2), layers.Dense(1)])

    def call(self, x):
        return self.body(x)


def randomized(model):
    rng = np.random.default_rng(0)
    model.set_weights([rng.normal(0, 0.5, weight.shape).astype("float32") for weight in model.weights])
    return model


def random_graph(rng, depth=0):
    kinds = [
        lambda: layers.Dense(4, rng.choice(["relu", "tanh", "gelu"]).item(), trainable=bool(rng.random() < 0.7)),
        lambda: layers.BatchNormalization(),
        lambda: layers.LayerNormalization(),
        lambda: layers.Dropout(0.2),
        lambda: random_graph(rng, depth + 1) if depth < 2 else layers.Dense(4),
    ]
    tensors, used = [mila.Input((4,))], [layers.Dense(4)]
    tensors.append(used[0](tensors[0]))
    for _ in range(rng.integers(1, 6)):
        used.append(used[rng.integers(len(used))] if rng.random() < 0.25 else kinds[rng.integers(len(kinds))]())
        x, other = used[-1](tensors[-1]), tensors[rng.integers(len(tensors))]
        tensors.append([lambda x, _: x, lambda x, y: x * y + 1, lambda *xs: layers.add(xs)][rng.integers(3)](x, other))
    return mila.Model(tensors[0], tensors[-1])

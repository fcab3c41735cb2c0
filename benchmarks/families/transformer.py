"""Transformers, as users write them."""

from typing import Any

import numpy as np


def gpt(keras: Any, depth: int, width: int, heads: int, length: int, vocab: int) -> Any:
    """GPT-2 as a user writes it: built-in layers, a subclassed model and a tied head."""
    layers, ops = keras.layers, keras.ops

    class Block(keras.Layer):
        def __init__(self) -> None:
            super().__init__()
            self.norm1 = layers.LayerNormalization(epsilon=1e-5)
            self.attention = layers.MultiHeadAttention(heads, width // heads)
            self.norm2 = layers.LayerNormalization(epsilon=1e-5)
            self.up = layers.Dense(4 * width, activation=lambda x: ops.gelu(x, approximate=True))
            self.down = layers.Dense(width)

        def call(self, x: Any) -> Any:
            normed = self.norm1(x)
            x = x + self.attention(normed, normed, use_causal_mask=True)
            return x + self.down(self.up(self.norm2(x)))

    class GPT(keras.Model):
        def __init__(self) -> None:
            super().__init__()
            self.tokens = layers.Embedding(vocab, width)
            self.positions = layers.Embedding(length, width)
            self.blocks = [Block() for _ in range(depth)]
            self.norm = layers.LayerNormalization(epsilon=1e-5)

        def call(self, ids: Any) -> Any:
            x = self.tokens(ids) + self.positions(ops.arange(length))
            for block in self.blocks:
                x = block(x)
            x = self.norm(x)
            return ops.matmul(x, ops.transpose(ops.cast(self.tokens.embeddings, x.dtype)))

    return GPT()


def rotary_angles(length: int, size: int) -> np.ndarray:
    return np.outer(np.arange(length), 10000.0 ** (-np.arange(0, size, 2) / size)).astype("float32")


def llama(keras: Any, depth: int, width: int, heads: int, length: int, vocab: int, groups: int, hidden: int) -> Any:
    layers, ops, size = keras.layers, keras.ops, width // heads
    angles = rotary_angles(length, size)[:, None]

    def rotate(x: Any) -> Any:
        cos, sin = ops.cast(np.cos(angles), x.dtype), ops.cast(np.sin(angles), x.dtype)
        first, second = ops.split(x, 2, axis=-1)
        return ops.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)

    class Block(keras.Layer):
        def __init__(self) -> None:
            super().__init__()
            self.norm1, self.norm2 = layers.RMSNormalization(), layers.RMSNormalization()
            self.projections = [layers.Dense(n * size, use_bias=False) for n in (heads, groups, groups)]
            self.out, self.down = layers.Dense(width, use_bias=False), layers.Dense(width, use_bias=False)
            self.gate, self.up = layers.Dense(hidden, use_bias=False), layers.Dense(hidden, use_bias=False)

        def call(self, x: Any) -> Any:
            normed, batch = self.norm1(x), ops.shape(x)[0]
            q, k, v = (ops.reshape(project(normed), (batch, length, -1, size)) for project in self.projections)
            attended = ops.dot_product_attention(rotate(q), rotate(k), v, is_causal=True)
            x = x + self.out(ops.reshape(attended, (batch, length, width)))
            normed = self.norm2(x)
            return x + self.down(ops.silu(self.gate(normed)) * self.up(normed))

    blocks = [Block() for _ in range(depth)]
    head = [layers.RMSNormalization(), layers.Dense(vocab, use_bias=False)]
    return keras.Sequential([keras.Input((length,), dtype="int32"), layers.Embedding(vocab, width), *blocks, *head])


def _positions(keras: Any, x: Any) -> Any:
    class Positions(keras.Layer):
        def build(self, shape: tuple[int, ...]) -> None:
            self.table = self.add_weight(shape=shape[1:], initializer="random_uniform")

        def call(self, x: Any) -> Any:
            return x + self.table

    return Positions()(x)


def bert(keras: Any, depth: int, width: int, heads: int, length: int | None, vocab: int) -> Any:
    """An encoder with a padding mask, dropout everywhere and the norms after the branches. Any length has no table."""
    layers, ops = keras.layers, keras.ops
    ids = keras.Input((length,), dtype="int32")
    mask = ops.expand_dims(ops.not_equal(ids, 0), 1)
    x = layers.Embedding(vocab, width)(ids)
    x = layers.Dropout(0.1)(layers.LayerNormalization()(_positions(keras, x) if length else x))
    for _ in range(depth):
        attended = layers.MultiHeadAttention(heads, width // heads, dropout=0.1)(x, x, attention_mask=mask)
        x = layers.LayerNormalization()(x + layers.Dropout(0.1)(attended))
        mixed = layers.Dense(width)(layers.Dense(4 * width, activation="gelu")(x))
        x = layers.LayerNormalization()(x + layers.Dropout(0.1)(mixed))
    return keras.Model(ids, layers.Dense(10)(x[:, 0]))


def vit(keras: Any, shape: tuple[int, ...], patch: int, depth: int, width: int, heads: int) -> Any:
    layers = keras.layers
    images = keras.Input(shape)
    x = _positions(keras, layers.Reshape((-1, width))(layers.Conv2D(width, patch, patch)(images)))
    for _ in range(depth):
        normed = layers.LayerNormalization()(x)
        x = x + layers.MultiHeadAttention(heads, width // heads)(normed, normed)
        x = x + layers.Dense(width)(layers.Dense(4 * width, activation="gelu")(layers.LayerNormalization()(x)))
    return keras.Model(images, layers.Dense(10)(layers.GlobalAveragePooling1D()(layers.LayerNormalization()(x))))

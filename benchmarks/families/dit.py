"""A diffusion transformer, as users write it."""

from typing import Any

import numpy as np
from numpy.random import Generator

from families.examples import Examples

FREQUENCIES = (1000 * 10000.0 ** (-np.arange(128) / 128)).astype("float32")


def noisy_images(rng: Generator, rows: int, shape: tuple[int, ...], **_: Any) -> Examples:
    """The last channel holds the image's level of noise. A pixel's class comes from its clean values."""
    clean, noise = rng.standard_normal((2, rows, *shape[:2], shape[2] - 1), dtype="float32")
    level = np.broadcast_to(rng.random((rows, 1, 1, 1), dtype="float32"), (rows, *shape[:2], 1))
    x = np.concatenate([(1 - level) * clean + level * noise, level], -1)
    return x, np.clip(clean.sum(-1) + 5, 0, 9).astype("int32")


def dit(keras: Any, shape: tuple[int, ...], patch: int, depth: int, width: int, heads: int) -> Any:
    layers, ops = keras.layers, keras.ops
    rows, cols = shape[0] // patch, shape[1] // patch

    def modulate(x: Any, shift: Any, scale: Any) -> Any:
        wide = ops.cast(x, "float32")
        centred = wide - ops.mean(wide, axis=-1, keepdims=True)
        normed = centred * ops.rsqrt(ops.mean(ops.square(centred), axis=-1, keepdims=True) + 1e-6)
        return ops.cast(normed, x.dtype) * (1 + scale) + shift

    class Block(keras.Layer):
        def __init__(self) -> None:
            super().__init__()
            self.modulation = layers.Dense(6 * width, kernel_initializer="zeros")
            self.qkv, self.out = layers.Dense(3 * width), layers.Dense(width)
            self.up, self.down = layers.Dense(4 * width), layers.Dense(width)

        def call(self, x: Any, condition: Any) -> Any:
            shift1, scale1, gate1, shift2, scale2, gate2 = ops.split(self.modulation(condition)[:, None], 6, axis=-1)
            qkv = ops.reshape(self.qkv(modulate(x, shift1, scale1)), (-1, rows * cols, 3, heads, width // heads))
            attended = ops.dot_product_attention(qkv[:, :, 0], qkv[:, :, 1], qkv[:, :, 2])
            x = x + gate1 * self.out(ops.reshape(attended, (-1, rows * cols, width)))
            return x + gate2 * self.down(ops.gelu(self.up(modulate(x, shift2, scale2)), approximate=True))

    class Dit(keras.Model):
        def __init__(self) -> None:
            super().__init__(autocast=False)  # Bfloat16 would blur the level of noise.
            self.patches = layers.Conv2D(width, patch, patch)
            self.positions = self.add_weight(shape=(rows * cols, width), initializer="random_uniform")
            self.time = keras.Sequential([layers.Dense(width, activation="silu") for _ in range(2)])
            self.blocks = [Block() for _ in range(depth)]
            self.modulation = layers.Dense(2 * width, kernel_initializer="zeros")
            self.head = layers.Dense(patch * patch * 10)

        def call(self, images: Any) -> Any:
            angles = images[:, 0, 0, -1:] * FREQUENCIES
            condition = self.time(ops.concatenate([ops.cos(angles), ops.sin(angles)], axis=-1))
            x = ops.reshape(self.patches(images[..., :-1]), (-1, rows * cols, width))
            x = x + ops.cast(self.positions, x.dtype)
            for block in self.blocks:
                x = block(x, condition)
            x = self.head(modulate(x, *ops.split(self.modulation(condition)[:, None], 2, axis=-1)))
            x = ops.transpose(ops.reshape(x, (-1, rows, cols, patch, patch, 10)), (0, 1, 3, 2, 4, 5))
            return ops.reshape(x, (-1, *shape[:2], 10))

    return Dit()

"""A diffusion transformer with two streams, in plain ops. It is held out: measure it, and tune nothing for it."""

from typing import Any

from families.dit import FREQUENCIES

COARSE = 4
"""The second stream, which stands for a prompt, sees the image in patches of this size."""


def mmdit(keras: Any, shape: tuple[int, ...], patch: int, depth: int, width: int, heads: int) -> Any:
    """Each stream has its own weights, and they meet in one attention with normalized queries and keys."""
    layers, ops = keras.layers, keras.ops
    rows, cols = shape[0] // patch, shape[1] // patch

    def rms_norm(x: Any) -> Any:
        wide = ops.cast(x, "float32")
        return ops.cast(wide * ops.rsqrt(ops.mean(wide * wide, axis=-1, keepdims=True) + 1e-6), x.dtype)

    class Stream(keras.Layer):
        def __init__(self) -> None:
            super().__init__()
            self.modulation = layers.Dense(6 * width, kernel_initializer="zeros")
            self.qkv, self.out = layers.Dense(3 * width), layers.Dense(width)
            self.up, self.down = layers.Dense(6 * width), layers.Dense(width)

        def operands(self, x: Any, shift: Any, scale: Any) -> list[Any]:
            qkv = self.qkv(rms_norm(x) * (1 + scale) + shift)
            q, k, v = ops.unstack(ops.reshape(qkv, (-1, x.shape[1], 3, heads, width // heads)), axis=2)
            return [rms_norm(q), rms_norm(k), v]

        def update(self, x: Any, attended: Any, gate1: Any, shift: Any, scale: Any, gate2: Any) -> Any:
            x = x + gate1 * self.out(attended)
            gate, value = ops.split(self.up(rms_norm(x) * (1 + scale) + shift), 2, axis=-1)
            return x + gate2 * self.down(ops.silu(gate) * value)

    class Block(keras.Layer):
        def __init__(self) -> None:
            super().__init__()
            self.fine, self.coarse = Stream(), Stream()

        def call(self, x: Any, y: Any, condition: Any) -> Any:
            of_x, of_y = (ops.split(s.modulation(condition)[:, None], 6, axis=-1) for s in (self.fine, self.coarse))
            pairs = zip(self.fine.operands(x, *of_x[:2]), self.coarse.operands(y, *of_y[:2]), strict=True)
            attended = ops.dot_product_attention(*(ops.concatenate(pair, axis=1) for pair in pairs))
            attended = ops.reshape(attended, (-1, attended.shape[1], width))
            x = self.fine.update(x, attended[:, : rows * cols], *of_x[2:])
            return x, self.coarse.update(y, attended[:, rows * cols :], *of_y[2:])

    class Mmdit(keras.Model):
        def __init__(self) -> None:
            super().__init__(autocast=False)  # Bfloat16 would blur the level of noise.
            self.patches = [layers.Conv2D(width, size, size) for size in (patch, COARSE)]
            self.positions = self.add_weight(shape=(rows * cols, width), initializer="random_uniform")
            self.time = keras.Sequential([layers.Dense(width, activation="silu") for _ in range(2)])
            self.blocks = [Block() for _ in range(depth)]
            self.head = layers.Dense(patch * patch * 10)

        def call(self, images: Any) -> Any:
            angles = images[:, 0, 0, -1:] * FREQUENCIES
            condition = self.time(ops.concatenate([ops.cos(angles), ops.sin(angles)], axis=-1))
            x, y = (ops.reshape(cut(images[..., :-1]), (ops.shape(images)[0], -1, width)) for cut in self.patches)
            x = x + ops.cast(self.positions, x.dtype)
            for block in self.blocks:
                x, y = block(x, y, condition)
            x = self.head(rms_norm(x + ops.mean(y, axis=1, keepdims=True)))
            x = ops.transpose(ops.reshape(x, (-1, rows, cols, patch, patch, 10)), (0, 1, 3, 2, 4, 5))
            return ops.reshape(x, (-1, *shape[:2], 10))

    return Mmdit()

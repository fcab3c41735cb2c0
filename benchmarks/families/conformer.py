"""A Conformer for speech, as users write it. It is held out: measure it, and tune nothing for it."""

from typing import Any

KERNEL = 15


def conformer(keras: Any, shape: tuple[int, ...], depth: int, width: int, heads: int) -> Any:
    """Attention and a depthwise convolution, between two halves of a feed-forward block."""
    layers = keras.layers

    def feed_forward(x: Any) -> Any:
        hidden = layers.Dense(4 * width, activation="silu")(layers.LayerNormalization()(x))
        return x + 0.5 * layers.Dropout(0.1)(layers.Dense(width)(layers.Dropout(0.1)(hidden)))

    def attention(x: Any) -> Any:
        normed = layers.LayerNormalization()(x)
        return x + layers.Dropout(0.1)(layers.MultiHeadAttention(heads, width // heads)(normed, normed))

    def convolution(x: Any) -> Any:
        gated = keras.ops.glu(layers.Dense(2 * width)(layers.LayerNormalization()(x)))
        mixed = layers.BatchNormalization()(layers.DepthwiseConv1D(KERNEL, padding="same")(gated))
        return x + layers.Dropout(0.1)(layers.Dense(width)(layers.Activation("silu")(mixed)))

    frames = keras.Input(shape)
    x = layers.Conv1D(width, 2, 2)(frames)
    for _ in range(depth):
        x = layers.LayerNormalization()(feed_forward(convolution(attention(feed_forward(x)))))
    return keras.Model(frames, layers.Dense(10)(layers.GlobalAveragePooling1D()(x)))

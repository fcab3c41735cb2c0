"""gMLP, as users write it."""

from typing import Any


def gmlp(keras: Any, shape: tuple[int, ...], patch: int, depth: int, width: int, hidden: int) -> Any:
    """Patches meet only in a dense layer across them, which gates half of the channels."""
    layers, ops = keras.layers, keras.ops
    images = keras.Input(shape)
    x = layers.Reshape((-1, width))(layers.Conv2D(width, patch, patch)(images))
    for _ in range(depth):
        values, gate = ops.split(layers.Dense(2 * hidden, activation="gelu")(layers.LayerNormalization()(x)), 2, -1)
        across = layers.Dense(x.shape[1], kernel_initializer="zeros", bias_initializer="ones")
        gate = layers.Permute((2, 1))(across(layers.Permute((2, 1))(layers.LayerNormalization()(gate))))
        branch = layers.Dense(width)(values * gate)
        x = x + layers.Dropout(0.1, noise_shape=(None, 1, 1))(branch)
    return keras.Model(images, layers.Dense(10)(layers.GlobalAveragePooling1D()(layers.LayerNormalization()(x))))

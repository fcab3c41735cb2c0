"""Convolutional models, as users write them."""

from typing import Any

# EfficientNet-B0's stages: expansion, kernel size, stride, filters, repeats.
MOBILE_STAGES = [
    (1, 3, 1, 16, 1),
    (6, 3, 2, 24, 2),
    (6, 5, 2, 40, 2),
    (6, 3, 2, 80, 3),
    (6, 5, 1, 112, 3),
    (6, 5, 2, 192, 4),
    (6, 3, 1, 320, 1),
]
# ResNet-50's stages: filters, stride, repeats.
BOTTLENECK_STAGES = [(64, 1, 3), (128, 2, 4), (256, 2, 6), (512, 2, 3)]


def cnn(keras: Any, shape: tuple[int, ...]) -> Any:
    layers = keras.layers
    return keras.Sequential(
        [
            keras.Input(shape),
            layers.Conv2D(32, 3, activation="relu"),
            layers.MaxPooling2D(),
            layers.Conv2D(64, 3, activation="relu"),
            layers.MaxPooling2D(),
            layers.Flatten(),
            layers.Dense(10),
        ]
    )


def resnet(keras: Any, shape: tuple[int, ...]) -> Any:
    layers = keras.layers

    def conv(x: Any, filters: int, size: int, stride: int) -> Any:
        x = layers.Conv2D(filters, size, stride, "same", use_bias=False)(x)
        return layers.BatchNormalization()(x)

    inputs = keras.Input(shape)
    x = layers.ReLU()(conv(inputs, 64, 3, 1))
    for filters, stride in [(64, 1), (64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), (512, 1)]:
        skip = conv(x, filters, 1, stride) if stride > 1 else x
        x = conv(layers.ReLU()(conv(x, filters, 3, stride)), filters, 3, 1)
        x = layers.ReLU()(x + skip)
    return keras.Model(inputs, layers.Dense(10)(layers.GlobalAveragePooling2D()(x)))


def _conv(keras: Any, x: Any, filters: int, size: int, stride: int = 1, activation: str | None = None) -> Any:
    x = keras.layers.BatchNormalization()(keras.layers.Conv2D(filters, size, stride, "same", use_bias=False)(x))
    return keras.layers.Activation(activation)(x) if activation else x


def resnet50(keras: Any, shape: tuple[int, ...]) -> Any:
    layers = keras.layers
    images = keras.Input(shape)
    x = layers.MaxPooling2D(3, 2, "same")(_conv(keras, images, 64, 7, 2, "relu"))
    for filters, stride, repeats in BOTTLENECK_STAGES:
        for first in [True] + [False] * (repeats - 1):
            skip = _conv(keras, x, 4 * filters, 1, stride) if first else x
            x = _conv(keras, _conv(keras, x, filters, 1, 1, "relu"), filters, 3, stride if first else 1, "relu")
            x = layers.ReLU()(_conv(keras, x, 4 * filters, 1) + skip)
    return keras.Model(images, layers.Dense(10)(layers.GlobalAveragePooling2D()(x)))


def efficientnet(keras: Any, shape: tuple[int, ...]) -> Any:
    layers = keras.layers
    images = keras.Input(shape)
    x = _conv(keras, images, 32, 3, 2, "silu")
    for expansion, size, stride, filters, repeats in MOBILE_STAGES:
        for first in [True] + [False] * (repeats - 1):
            skip, inputs = x, x.shape[-1]
            if expansion > 1:
                x = _conv(keras, x, inputs * expansion, 1, 1, "silu")
            x = layers.DepthwiseConv2D(size, stride if first else 1, "same", use_bias=False)(x)
            x = layers.Activation("silu")(layers.BatchNormalization()(x))
            gate = layers.Conv2D(inputs // 4, 1, activation="silu")(layers.GlobalAveragePooling2D(keepdims=True)(x))
            x = _conv(keras, x * layers.Conv2D(inputs * expansion, 1, activation="sigmoid")(gate), filters, 1)
            x = x if first else x + skip
    return keras.Model(images, layers.Dense(10)(layers.GlobalAveragePooling2D()(_conv(keras, x, 1280, 1, 1, "silu"))))


def unet(keras: Any, shape: tuple[int, ...], widths: tuple[int, ...]) -> Any:
    """The residual U-Net of diffusion models: GroupNorm, SiLU, skips by concatenation."""
    layers = keras.layers

    def block(x: Any, filters: int) -> Any:
        skip = x if x.shape[-1] == filters else layers.Conv2D(filters, 1)(x)
        for _ in range(2):
            x = layers.Conv2D(filters, 3, padding="same")(layers.Activation("silu")(layers.GroupNormalization(8)(x)))
        return x + skip

    images = keras.Input(shape)
    x, skips = layers.Conv2D(widths[0], 3, padding="same")(images), []
    for filters in widths[:-1]:
        skips.append(block(x, filters))
        x = layers.AveragePooling2D(2)(skips[-1])
    x = block(x, widths[-1])
    for filters in reversed(widths[:-1]):
        x = block(layers.Concatenate()([layers.UpSampling2D()(x), skips.pop()]), filters)
    return keras.Model(images, layers.Conv2D(10, 1)(x))


def tcn(keras: Any, shape: tuple[int, ...], filters: int, dilations: tuple[int, ...]) -> Any:
    layers = keras.layers
    series = keras.Input(shape)
    x = layers.Conv1D(filters, 1)(series)
    for dilation in dilations:
        branch = layers.Conv1D(filters, 3, padding="causal", dilation_rate=dilation, activation="relu")(x)
        x = x + layers.Dropout(0.1)(branch)
    return keras.Model(series, layers.Dense(10)(x[:, -1]))

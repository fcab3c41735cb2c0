"""MobileNet: Howard et al., 2017. Its V2: Sandler et al., 2018."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from mila import checks, layers
from mila.applications.images.network import Network
from mila.applications.images.parts import chain, channel_axis, channels, depthwise, rounded, sides
from mila.layers import KerasTensor, Layer

_V1_STAGES = [(64, 1, 1), (128, 2, 2), (256, 2, 2), (512, 6, 2), (1024, 2, 2)]
_V2_STAGES = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
"""Width, depth and first stride."""


@dataclass(frozen=True, kw_only=True)
class _Mobile(Network):
    """Is published for several widths and sizes of image, and is named after its own."""

    names_pools = False
    family: ClassVar[str]

    alpha: float = 1.0

    def __post_init__(self) -> None:
        checks.number(self, "alpha", self.alpha, "(0, inf)")

    @property
    def model_name(self) -> str:
        height = sides(self.input_shape)[0] if self.input_shape else None
        if self.weights == "imagenet" or (self.include_top and not self.input_shape):
            height = self.trained_size
        return self.name or f"{self.family}_{self.alpha:.2f}_{height}"

    def _size_among(self, sizes: Sequence[int], shape: Sequence[int | None] | None) -> int | None:
        return next((size for size in sizes if sides(shape or ()) == (size, size)), self.size)


@dataclass(frozen=True, kw_only=True)
class MobileNet(_Mobile):
    """Depthwise convolutions, in `alpha` times the usual width. It takes what `mobilenet.preprocess_input` gives."""

    arguments = """input_shape alpha depth_multiplier dropout include_top weights input_tensor pooling classes
        classifier_activation name"""
    family = "mobilenet"

    depth_multiplier: int = 1
    dropout: float = 1e-3

    @property
    def trained_size(self) -> int | None:
        return self._size_among((128, 160, 192), self.input_shape)

    def features(self, x: KerasTensor) -> KerasTensor:
        x = _activated(x, layers.Conv2D(int(32 * self.alpha), 3, 2, "same", use_bias=False, name="conv1"))
        for number, (width, stride) in enumerate(_blocks(_V1_STAGES), 1):
            if stride > 1:
                x = layers.ZeroPadding2D(((0, 1), (0, 1)), name=f"conv_pad_{number}")(x)
            padding = "valid" if stride > 1 else "same"
            multiplier, name = self.depth_multiplier, f"conv_dw_{number}"
            x = _activated(x, layers.DepthwiseConv2D(3, stride, padding, multiplier, use_bias=False, name=name))
            x = _activated(x, _pointwise(int(width * self.alpha), f"conv_pw_{number}"))
        return x

    def top(self, x: KerasTensor) -> KerasTensor:
        return chain(
            x,
            layers.GlobalAveragePooling2D(keepdims=True),
            layers.Dropout(self.dropout, name="dropout"),
            layers.Conv2D(self.classes, 1, padding="same", name="conv_preds"),
            layers.Reshape((self.classes,), name="reshape_2"),
            layers.Activation(self.classifier_activation, name="predictions"),
        )


@dataclass(frozen=True, kw_only=True)
class MobileNetV2(_Mobile):
    """Inverted residuals, in `alpha` times the usual width. It takes what `mobilenet_v2.preprocess_input` gives."""

    arguments = "input_shape alpha include_top weights input_tensor pooling classes classifier_activation name"
    family = "mobilenetv2"

    @property
    def trained_size(self) -> int | None:
        shape = self.input_shape
        if shape is None and self.include_top and self.input_tensor is not None:
            shape = self.input_tensor.shape[1:]
        return self._size_among((96, 128, 160, 192) if self.alpha <= 1 else (), shape)

    def features(self, x: KerasTensor) -> KerasTensor:
        stem = layers.Conv2D(rounded(32 * self.alpha), 3, 2, "same", use_bias=False, name="Conv1")
        x = chain(x, stem, _norm("bn_Conv1"), layers.ReLU(6.0, name="Conv1_relu"))
        for number, (width, stride) in enumerate(_blocks(_V2_STAGES)):
            x = _inverted(x, rounded(int(width * self.alpha)), stride, number)
        last = layers.Conv2D(rounded(1280 * max(self.alpha, 1)), 1, use_bias=False, name="Conv_1")
        return chain(x, last, _norm("Conv_1_bn"), layers.ReLU(6.0, name="out_relu"))

    def top(self, x: KerasTensor) -> KerasTensor:
        return chain(x, layers.GlobalAveragePooling2D(), self.classifier())


def _blocks(stages: list[tuple[int, int, int]]) -> list[tuple[int, int]]:
    """The width and stride of each."""
    return [(width, 1 if index else stride) for width, depth, stride in stages for index in range(depth)]


def _activated(x: KerasTensor, conv: Layer) -> KerasTensor:
    return chain(
        x,
        conv,
        layers.BatchNormalization(channel_axis(), name=f"{conv.name}_bn"),
        layers.ReLU(6.0, name=f"{conv.name}_relu"),
    )


def _inverted(x: KerasTensor, width: int, stride: int, number: int) -> KerasTensor:
    y, name = x, f"block_{number}" if number else "expanded_conv"
    if number:
        y = chain(y, _pointwise(6 * channels(x), f"{name}_expand"), _norm(f"{name}_expand_BN"))
        y = layers.ReLU(6.0, name=f"{name}_expand_relu")(y)
    y = depthwise(y, 3, stride, f"{name}_pad", name=f"{name}_depthwise")
    y = chain(y, _norm(f"{name}_depthwise_BN"), layers.ReLU(6.0, name=f"{name}_depthwise_relu"))
    y = chain(y, _pointwise(width, f"{name}_project"), _norm(f"{name}_project_BN"))
    return chain([x, y], layers.Add(name=f"{name}_add")) if stride == 1 and channels(x) == width else y


def _pointwise(width: int, name: str) -> Layer:
    return layers.Conv2D(width, 1, padding="same", use_bias=False, name=name)


def _norm(name: str) -> Layer:
    return layers.BatchNormalization(channel_axis(), momentum=0.999, name=name)

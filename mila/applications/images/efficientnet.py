"""EfficientNet and EfficientNetV2: Tan and Le, 2019 and 2021."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from mila import initializers, layers
from mila.applications.images import published
from mila.applications.images.imagenet import DEVIATION, MEAN
from mila.applications.images.network import Network
from mila.applications.images.parts import (
    chain,
    channel_axis,
    channels,
    depthwise,
    halving_pad,
    history,
    image_shape,
    rounded,
)
from mila.layers import KerasTensor, Layer
from mila.saving.source import opened


class Stage(NamedTuple):
    depth: int
    width: int
    expansion: int
    stride: int
    size: int = 3
    is_fused: bool = False
    """One plain convolution stands for the expansion and the depthwise one, and nothing is excited."""


def _v2(depths: tuple[int, ...], widths: tuple[int, ...]) -> tuple[Stage, ...]:
    rows = zip(depths, widths, (1, 4, 4, 4, 6, 6, 6), (1, 2, 2, 2, 1, 2, 1), strict=False)
    return tuple(Stage(*row, is_fused=index < 3) for index, row in enumerate(rows))


V1 = (
    Stage(1, 16, 1, stride=1),
    Stage(2, 24, 6, stride=2),
    Stage(2, 40, 6, stride=2, size=5),
    Stage(3, 80, 6, stride=2),
    Stage(3, 112, 6, stride=1, size=5),
    Stage(4, 192, 6, stride=2, size=5),
    Stage(1, 320, 6, stride=1),
)
V2_B = _v2((1, 2, 2, 3, 5, 8), (16, 32, 48, 96, 112, 192))
V2_S = _v2((2, 4, 4, 6, 9, 15), (24, 48, 64, 128, 160, 256))
V2_M = _v2((3, 5, 5, 7, 14, 18, 5), (24, 48, 80, 160, 176, 304, 512))
V2_L = _v2((4, 7, 7, 10, 19, 25, 7), (32, 64, 96, 192, 224, 384, 640))
_MOST_DROPPED = 0.2
"""The chance that training skips a block rises with its place, to about this."""


@dataclass(frozen=True, kw_only=True)
class _Scaled(Network):
    """The blocks of both versions, and their scaling in width and depth."""

    momentum: ClassVar[float]
    most_lost: ClassVar[float]
    """The share of a layer's channels that rounding its width may take."""

    stages: tuple[Stage, ...]
    wider: float = 1.0
    deeper: float = 1.0
    dropout: float = 0.2

    def top(self, x: KerasTensor) -> KerasTensor:
        start = initializers.VarianceScaling(1 / 3, "fan_out", "uniform")
        dense = layers.Dense(self.classes, self.classifier_activation, kernel_initializer=start, name="predictions")
        pool = layers.GlobalAveragePooling2D(name="avg_pool")
        return chain(x, pool, layers.Dropout(self.dropout, name="top_dropout"), dense)

    def _body(self, x: KerasTensor, counted: int) -> KerasTensor:
        """What follows the stem. `counted` blocks share the rise in the chance of being skipped."""
        place = 0
        for number, stage in enumerate(self.stages, 1):
            for index in range(self._depth(stage)):
                block = stage._replace(stride=1) if index else stage
                x = self._block(x, block, _MOST_DROPPED * place / counted, f"block{number}{chr(ord('a') + index)}_")
                place += 1
        return self._activated(self._conv(x, self._width(1280), "top_"), "top_")

    def _block(self, x: KerasTensor, stage: Stage, dropout: float, prefix: str) -> KerasTensor:
        y = (self._fused if stage.is_fused else self._inverted)(x, stage, prefix)
        if stage.stride > 1 or channels(x) != channels(y):
            return y
        y = layers.Dropout(dropout, (None, 1, 1, 1), name=f"{prefix}drop")(y) if dropout else y
        return chain([y, x], layers.Add(name=f"{prefix}add"))

    def _inverted(self, x: KerasTensor, stage: Stage, prefix: str) -> KerasTensor:
        width = channels(x)
        if stage.expansion > 1:
            x = self._activated(self._conv(x, width * stage.expansion, f"{prefix}expand_"), f"{prefix}expand_")
        x = self._activated(self._depthwise(x, stage, prefix), prefix)
        return self._projected(_excited(x, width // 4, f"{prefix}se_"), stage, prefix)

    def _fused(self, x: KerasTensor, stage: Stage, prefix: str) -> KerasTensor:
        if stage.expansion == 1:
            name = f"{prefix}project_"
            return self._activated(self._conv(x, self._width(stage.width), name, stage.size, stage.stride), name)
        name = f"{prefix}expand_"
        x = self._activated(self._conv(x, channels(x) * stage.expansion, name, stage.size, stage.stride), name)
        return self._projected(x, stage, prefix)

    def _projected(self, x: KerasTensor, stage: Stage, prefix: str) -> KerasTensor:
        return chain(self._conv(x, self._width(stage.width), f"{prefix}project_"), self._norm(f"{prefix}project_"))

    def _depthwise(self, x: KerasTensor, stage: Stage, prefix: str) -> KerasTensor:
        raise NotImplementedError

    def _conv(
        self, x: KerasTensor, width: int, prefix: str, size: int = 1, stride: int = 1, padding: str = "same"
    ) -> KerasTensor:
        options: dict[str, Any] = {"use_bias": False, "kernel_initializer": _start(), "name": f"{prefix}conv"}
        return chain(x, layers.Conv2D(width, size, stride, padding, **options))

    def _activated(self, x: KerasTensor, prefix: str) -> KerasTensor:
        return chain(x, self._norm(prefix), layers.Activation("swish", name=f"{prefix}activation"))

    def _norm(self, prefix: str) -> Layer:
        return layers.BatchNormalization(channel_axis(), self.momentum, name=f"{prefix}bn")

    def _width(self, width: int) -> int:
        return rounded(width * self.wider, self.most_lost)

    def _depth(self, stage: Stage) -> int:
        return math.ceil(stage.depth * self.deeper)


@dataclass(frozen=True, kw_only=True)
class EfficientNet(_Scaled):
    """Inverted residual blocks, scaled in width, depth and size of image together. It takes pixels from 0 to 255."""

    momentum, most_lost = 0.99, 0.1
    stages: tuple[Stage, ...] = V1

    def features(self, x: KerasTensor) -> KerasTensor:
        x = chain(x, layers.Rescaling(1 / 255), layers.Normalization(channel_axis()))
        if self._needs_correction(x):
            x = layers.Rescaling([1 / math.sqrt(deviation) for deviation in DEVIATION])(x)
        x = self._conv(halving_pad(x, 3, "stem_conv_pad"), self._width(32), "stem_", 3, 2, "valid")
        return self._body(self._activated(x, "stem_"), sum(map(self._depth, self.stages)))

    def _needs_correction(self, x: KerasTensor) -> bool:
        """The published weights were trained with one more division, which a second `Rescaling` does.

        A file needs it if it is a published one, or has that layer: it is then of a model that started from one.
        """
        if self.weights is None or self.weights == "imagenet":
            return self.weights == "imagenet"
        path = Path(self.weights)
        so_far = sum(isinstance(call.operation, layers.Rescaling) for call in history(x))
        return _rescalings_in(path) > so_far or published.has_md5_of_a_release(path)

    def _depthwise(self, x: KerasTensor, stage: Stage, prefix: str) -> KerasTensor:
        name = f"{prefix}dwconv"
        return depthwise(x, stage.size, stage.stride, f"{name}_pad", depthwise_initializer=_start(), name=name)


@dataclass(frozen=True, kw_only=True)
class EfficientNetV2(_Scaled):
    """An EfficientNet whose first stages have plain convolutions. It takes pixels from 0 to 255."""

    arguments = Network.arguments.replace("name", "include_preprocessing name")
    momentum, most_lost = 0.9, 1.0

    include_preprocessing: bool = True
    stages: tuple[Stage, ...] = V2_B
    stem: int = 32

    def features(self, x: KerasTensor) -> KerasTensor:
        if self.include_preprocessing and self.stages == V2_B and channels(x) == 3:
            variance = [deviation**2 for deviation in DEVIATION]
            x = chain(x, layers.Rescaling(1 / 255), layers.Normalization(channel_axis(), MEAN, variance))
        elif self.include_preprocessing:
            x = layers.Rescaling(1 / 128, -1)(x)
        x = self._conv(x, self._width(self.stem), "stem_", 3, 2)
        return self._body(self._activated(x, "stem_"), sum(stage.depth for stage in self.stages))

    def _depthwise(self, x: KerasTensor, stage: Stage, prefix: str) -> KerasTensor:
        options: dict[str, Any] = {"use_bias": False, "depthwise_initializer": _start(), "name": f"{prefix}dwconv2"}
        return chain(x, layers.DepthwiseConv2D(stage.size, stage.stride, "same", **options))


def _excited(x: KerasTensor, inner: int, prefix: str) -> KerasTensor:
    """Squeeze-and-excitation: each channel is gated by the means of all."""
    width = channels(x)
    gates = chain(
        x,
        layers.GlobalAveragePooling2D(name=f"{prefix}squeeze"),
        layers.Reshape(image_shape(1, 1, width), name=f"{prefix}reshape"),
        layers.Conv2D(inner, 1, 1, "same", activation="swish", kernel_initializer=_start(), name=f"{prefix}reduce"),
        layers.Conv2D(width, 1, 1, "same", activation="sigmoid", kernel_initializer=_start(), name=f"{prefix}expand"),
    )
    return chain([x, gates], layers.Multiply(name=f"{prefix}excite"))


def _rescalings_in(path: Path) -> int:
    with opened(path) as source:
        groups = source.reader.root.get("layers", ()) if source.layer_groups is None else source.layer_groups
        return sum(bool(re.fullmatch(r"rescaling(_\d+)?", name)) for name in groups)


def _start() -> initializers.Initializer:
    return initializers.VarianceScaling(2.0, "fan_out")

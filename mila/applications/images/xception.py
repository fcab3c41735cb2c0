"""Xception: Chollet, 2016."""

from dataclasses import dataclass

from mila import layers
from mila.applications.images.network import Network
from mila.applications.images.parts import chain, channel_axis, channels
from mila.layers import KerasTensor, Layer

_WIDTHS = [(128, 128), (256, 256), (728, 728), *[(728, 728, 728)] * 8, (728, 1024)]
"""Of the convolutions of each residual block. One that adds channels also halves the height and width."""


@dataclass(frozen=True, kw_only=True)
class Xception(Network):
    """Residual blocks of separable convolutions. It takes what `xception.preprocess_input` gives."""

    smallest = 71
    names_pools = False

    def features(self, x: KerasTensor) -> KerasTensor:
        for name, width, stride in (("block1_conv1", 32, 2), ("block1_conv2", 64, 1)):
            x = chain(x, layers.Conv2D(width, 3, stride, use_bias=False, name=name), _norm(name), _relu(name))
        for block, widths in enumerate(_WIDTHS, 2):
            x = _residual(x, widths, f"block{block}", is_activated=block == 2)
        for name, width in (("block14_sepconv1", 1536), ("block14_sepconv2", 2048)):
            x = chain(x, _separable(width, name), _norm(name), _relu(name))
        return x


def _residual(x: KerasTensor, widths: tuple[int, ...], block: str, is_activated: bool) -> KerasTensor:
    y = x
    for index, width in enumerate(widths, 1):
        name = f"{block}_sepconv{index}"
        if index > 1 or not is_activated:
            y = _relu(name)(y)
        y = chain(y, _separable(width, name), _norm(name))
    if channels(x) != channels(y):
        projection = layers.Conv2D(channels(y), 1, 2, "same", use_bias=False)
        x = chain(x, projection, layers.BatchNormalization(channel_axis()))
        y = layers.MaxPooling2D(3, 2, "same", name=f"{block}_pool")(y)
    return chain([y, x], layers.Add())


def _separable(width: int, name: str) -> Layer:
    return layers.SeparableConv2D(width, 3, padding="same", use_bias=False, name=name)


def _norm(name: str) -> Layer:
    return layers.BatchNormalization(channel_axis(), name=f"{name}_bn")


def _relu(name: str) -> Layer:
    return layers.Activation("relu", name=f"{name}_act")

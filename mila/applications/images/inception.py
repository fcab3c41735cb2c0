"""Inception V3: Szegedy et al., 2015. A branch is a list of layers."""

from dataclasses import dataclass

from mila import layers
from mila.applications.images.network import Network
from mila.applications.images.parts import chain, channel_axis
from mila.layers import KerasTensor, Layer

_ROW, _COLUMN = (1, 7), (7, 1)


@dataclass(frozen=True, kw_only=True)
class Inception(Network):
    """Branches with windows of several sizes, side by side. It takes what `inception_v3.preprocess_input` gives."""

    smallest = 75
    names_pools = False

    def features(self, x: KerasTensor) -> KerasTensor:
        x = chain(x, *_halving(32), *_conv(32, 3, padding="valid"), *_conv(64, 3), *_max_pool())
        x = chain(x, *_conv(80, padding="valid"), *_conv(192, 3, padding="valid"), *_max_pool())

        for index, pooled in enumerate((32, 64, 64)):
            branches = _conv(64), _conv(48) + _conv(64, 5), _conv(64) + _conv(96, 3) + _conv(96, 3), _averaging(pooled)
            x = _mixed(x, f"mixed{index}", *branches)
        x = _mixed(x, "mixed3", _halving(384), _conv(64) + _conv(96, 3) + _halving(96), _max_pool())

        for index, inner in enumerate((128, 160, 160, 192), 4):
            crossing = _conv(192), _crossed(inner, _ROW, _COLUMN), _crossed(inner, _COLUMN, _ROW, _COLUMN, _ROW)
            x = _mixed(x, f"mixed{index}", *crossing, _averaging(192))
        x = _mixed(x, "mixed8", _conv(192) + _halving(320), _crossed(192, _ROW, _COLUMN) + _halving(192), _max_pool())

        for index in range(2):
            plain = chain(x, *_conv(320))
            near = _forked(chain(x, *_conv(384)), f"mixed9_{index}")
            far = _forked(chain(x, *_conv(448), *_conv(384, 3)), None)
            averaged = chain(x, *_averaging(192))
            x = layers.Concatenate(channel_axis(), name=f"mixed{9 + index}")([plain, near, far, averaged])
        return x


def _mixed(x: KerasTensor, name: str | None, *branches: list[Layer]) -> KerasTensor:
    return chain([chain(x, *branch) for branch in branches], layers.Concatenate(channel_axis(), name=name))


def _forked(x: KerasTensor, name: str | None) -> KerasTensor:
    return _mixed(x, name, _conv(384, (1, 3)), _conv(384, (3, 1)))


def _conv(width: int, size: int | tuple[int, int] = 1, stride: int = 1, padding: str = "same") -> list[Layer]:
    conv = layers.Conv2D(width, size, stride, padding, use_bias=False)
    return [conv, layers.BatchNormalization(channel_axis(), scale=False), layers.Activation("relu")]


def _crossed(inner: int, *sizes: tuple[int, int]) -> list[Layer]:
    """Rows and columns in turn, in place of squares."""
    return [layer for size in ((1, 1), *sizes[:-1]) for layer in _conv(inner, size)] + _conv(192, sizes[-1])


def _halving(width: int) -> list[Layer]:
    return _conv(width, 3, 2, "valid")


def _averaging(width: int) -> list[Layer]:
    return [layers.AveragePooling2D(3, 1, "same"), *_conv(width)]


def _max_pool() -> list[Layer]:
    return [layers.MaxPooling2D(3, 2)]

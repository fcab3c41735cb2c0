"""DenseNet: Huang et al., 2017."""

from dataclasses import dataclass

from mila import layers
from mila.applications.images.network import Network
from mila.applications.images.parts import chain, channel_axis, channels
from mila.layers import KerasTensor, Layer

_GROWTH = 32
"""The channels that each block adds."""


@dataclass(frozen=True, kw_only=True)
class DenseNet(Network):
    """Each block reads all earlier ones of its stage. It takes what `densenet.preprocess_input` gives."""

    depths: tuple[int, ...]

    def features(self, x: KerasTensor) -> KerasTensor:
        x = chain(x, layers.ZeroPadding2D(3), layers.Conv2D(64, 7, 2, use_bias=False, name="conv1_conv"))
        x = chain(x, *_activation("conv1_"), layers.ZeroPadding2D(1), layers.MaxPooling2D(3, 2, name="pool1"))
        for stage, depth in enumerate(self.depths, 2):
            if stage > 2:
                x = _halved(x, f"pool{stage - 1}")
            for index in range(1, depth + 1):
                x = _grown(x, f"conv{stage}_block{index}")
        return chain(x, *_activation(""))


def _grown(x: KerasTensor, name: str) -> KerasTensor:
    narrow = layers.Conv2D(4 * _GROWTH, 1, use_bias=False, name=f"{name}_1_conv")
    spatial = layers.Conv2D(_GROWTH, 3, padding="same", use_bias=False, name=f"{name}_2_conv")
    new = chain(x, *_activation(f"{name}_0_"), narrow, *_activation(f"{name}_1_"), spatial)
    return chain([x, new], layers.Concatenate(channel_axis(), name=f"{name}_concat"))


def _halved(x: KerasTensor, name: str) -> KerasTensor:
    """In channels, height and width."""
    narrow = layers.Conv2D(channels(x) // 2, 1, use_bias=False, name=f"{name}_conv")
    return chain(x, *_activation(f"{name}_"), narrow, layers.AveragePooling2D(2, name=f"{name}_pool"))


def _activation(prefix: str) -> tuple[Layer, Layer]:
    norm = layers.BatchNormalization(channel_axis(), epsilon=1.001e-5, name=f"{prefix}bn")
    return norm, layers.Activation("relu", name=f"{prefix}relu")

"""ConvNeXt: Liu et al., 2022."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

from mila import config, initializers, layers, ops, registry
from mila.applications.images.imagenet import DEVIATION, MEAN
from mila.applications.images.network import Network
from mila.applications.images.parts import chain, channel_axis
from mila.graph import Tensor
from mila.layers import KerasTensor, Layer
from mila.layers.symbolic import Shape
from mila.models import Sequential


class LayerScale(Layer):
    """Multiplies each channel by a learned gain."""

    def __init__(self, init_values: float, projection_dim: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.init_values, self.projection_dim = init_values, projection_dim

    def build(self, input_shape: Shape) -> None:
        self.gamma = self.add_weight((self.projection_dim,), initializers.Constant(self.init_values), name="gamma")

    def call(self, x: Tensor) -> Tensor:
        return ops.multiply(x, self.gamma)


for _family in ("src.applications.convnext", "layers"):  # Keras's `.keras` files name the first, and `.h5` files none.
    registry.register_builtins(_family, {"LayerScale": LayerScale})


@dataclass(frozen=True, kw_only=True)
class ConvNeXt(Network):
    """Large depthwise windows, with the norms and MLPs of a transformer. It takes pixels from 0 to 255."""

    arguments = Network.arguments.replace("include_top", "include_top include_preprocessing")
    names_pools = False

    include_preprocessing: bool = True
    depths: tuple[int, ...] = (3, 3, 27, 3)
    width: int
    """Of the first stage. Each next one has twice as many channels."""

    def features(self, x: KerasTensor) -> KerasTensor:
        return _with_channels_last(self._stages, x)

    def _stages(self, x: KerasTensor) -> KerasTensor:
        if self.include_preprocessing and x.shape[-1] == 3:
            mean, variance = [255 * m for m in MEAN], [(255 * d) ** 2 for d in DEVIATION]
            x = layers.Normalization(-1, mean, variance, name=f"{self.name}_prestem_normalization")(x)
        for stage, depth in enumerate(self.depths):
            x = self._entrance(stage)(x)
            for index in range(depth):
                x = _block(x, f"{self.name}_stage_{stage}_block_{index}")
        return x

    def _entrance(self, stage: int) -> Layer:
        if stage == 0:
            name = f"{self.name}_stem"
            patches = layers.Conv2D(self.width, 4, 4, name=f"{name}_conv")
            return Sequential([patches, _norm(f"{name}_layernorm")], name=name)
        name, index = f"{self.name}_downsampling", stage - 1
        patches = layers.Conv2D(self.width * 2**stage, 2, 2, name=f"{name}_conv_{index}")
        return Sequential([_norm(f"{name}_layernorm_{index}"), patches], name=f"{name}_block_{index}")

    def top(self, x: KerasTensor) -> KerasTensor:
        name = f"{self.name}_head"
        classifier = layers.Dense(self.classes, self.classifier_activation, name=f"{name}_dense")
        return chain(x, layers.GlobalAveragePooling2D(name=f"{name}_gap"), _norm(f"{name}_layernorm"), classifier)

    def pooled(self, x: KerasTensor) -> KerasTensor:
        return chain(super().pooled(x), _norm(None)) if self.pooling else _with_channels_last(_norm(None), x)


def _with_channels_last(function: Callable[[KerasTensor], KerasTensor], x: KerasTensor) -> KerasTensor:
    """Its dense layers and norms work on the last axis."""
    if channel_axis() == 3:
        return function(x)
    with config.assuming_channels_last():
        return chain(function(chain(x, layers.Permute((2, 3, 1)))), layers.Permute((3, 1, 2)))


def _block(x: KerasTensor, name: str) -> KerasTensor:
    width = x.shape[-1]
    branch = chain(
        x,
        layers.Conv2D(width, 7, padding="same", groups=width, name=f"{name}_depthwise_conv"),
        _norm(f"{name}_layernorm"),
        layers.Dense(4 * width, name=f"{name}_pointwise_conv_1"),
        layers.Activation("gelu", name=f"{name}_gelu"),
        layers.Dense(width, name=f"{name}_pointwise_conv_2"),
        LayerScale(1e-6, width, name=f"{name}_layer_scale"),
        layers.Activation("linear", name=f"{name}_identity"),
    )
    return cast(KerasTensor, x + branch)


def _norm(name: str | None) -> Layer:
    return layers.LayerNormalization(epsilon=1e-6, name=name)

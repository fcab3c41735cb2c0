"""MobileNetV3: Howard et al., 2019."""

from dataclasses import dataclass
from typing import NamedTuple

from mila import checks, layers
from mila.applications.images.network import Network
from mila.applications.images.parts import chain, channel_axis, channels, depthwise, rounded
from mila.layers import KerasTensor, Layer


class Block(NamedTuple):
    expansion: float
    width: int
    size: int = 3
    stride: int = 1
    excites: bool = False
    swish: bool = False


SMALL = (
    Block(1, 16, stride=2, excites=True),
    Block(72 / 16, 24, stride=2),
    Block(88 / 24, 24),
    Block(4, 40, 5, stride=2, excites=True, swish=True),
    *[Block(6, 40, 5, excites=True, swish=True)] * 2,
    *[Block(3, 48, 5, excites=True, swish=True)] * 2,
    Block(6, 96, 5, stride=2, excites=True, swish=True),
    *[Block(6, 96, 5, excites=True, swish=True)] * 2,
)
LARGE = (
    Block(1, 16),
    Block(4, 24, stride=2),
    Block(3, 24),
    Block(3, 40, 5, stride=2, excites=True),
    *[Block(3, 40, 5, excites=True)] * 2,
    Block(6, 80, stride=2, swish=True),
    Block(2.5, 80, swish=True),
    *[Block(2.3, 80, swish=True)] * 2,
    *[Block(6, 112, excites=True, swish=True)] * 2,
    Block(6, 160, 5, stride=2, excites=True, swish=True),
    *[Block(6, 160, 5, excites=True, swish=True)] * 2,
)


@dataclass(frozen=True, kw_only=True)
class MobileNetV3(Network):
    """Inverted residual blocks, in `alpha` times the usual width. It takes pixels from 0 to 255.

    `minimalistic` leaves out the 5×5 windows, squeeze-and-excitation and hard swish.
    """

    arguments = """input_shape alpha minimalistic include_top weights input_tensor classes pooling dropout_rate
        classifier_activation include_preprocessing name"""

    alpha: float = 1.0
    minimalistic: bool = False
    dropout_rate: float = 0.2
    include_preprocessing: bool = True
    size: None = None
    blocks: tuple[Block, ...]
    top_width: int

    def __post_init__(self) -> None:
        checks.number(self, "alpha", self.alpha, "(0, inf)")

    def features(self, x: KerasTensor) -> KerasTensor:
        x = layers.Rescaling(1 / 127.5, -1.0)(x) if self.include_preprocessing else x
        x = chain(x, layers.Conv2D(16, 3, 2, "same", use_bias=False, name="conv"), _norm("conv"), self._activation())
        for number, block in enumerate(self.blocks):
            x = self._inverted(x, block._replace(size=3, excites=False) if self.minimalistic else block, number)
        return chain(x, *_pointwise(rounded(6 * channels(x)), "conv_1"), self._activation())

    def top(self, x: KerasTensor) -> KerasTensor:
        hidden = _biased(rounded(self.top_width * max(self.alpha, 1)), "conv_2")
        x = chain(x, layers.GlobalAveragePooling2D(keepdims=True), hidden, self._activation())
        x = layers.Dropout(self.dropout_rate)(x) if self.dropout_rate else x
        x = chain(x, _biased(self.classes, "logits"), layers.Flatten())
        return chain(x, layers.Activation(self.classifier_activation, name="predictions"))

    def _inverted(self, x: KerasTensor, block: Block, number: int) -> KerasTensor:
        y, name = x, f"expanded_conv_{number}" if number else "expanded_conv"
        if number:
            inner = rounded(channels(x) * block.expansion)
            y = chain(y, *_pointwise(inner, f"{name}_expand"), self._activation(block.swish))
        y = depthwise(y, block.size, block.stride, f"{name}_depthwise_pad", name=f"{name}_depthwise")
        y = chain(y, _norm(f"{name}_depthwise"), self._activation(block.swish))
        y = _excited(y, f"{name}_squeeze_excite") if block.excites else y
        y = chain(y, *_pointwise(rounded(block.width * self.alpha), f"{name}_project"))
        return chain([x, y], layers.Add(name=f"{name}_add")) if block.stride == 1 and channels(x) == channels(y) else y

    def _activation(self, swish: bool = True) -> Layer:
        return layers.Activation("hard_swish") if swish and not self.minimalistic else layers.ReLU()


def _excited(x: KerasTensor, name: str) -> KerasTensor:
    width = channels(x)
    scores = chain(
        x,
        layers.GlobalAveragePooling2D(keepdims=True, name=f"{name}_avg_pool"),
        _biased(rounded(width / 4), f"{name}_conv"),
        layers.ReLU(name=f"{name}_relu"),
        _biased(width, f"{name}_conv_1"),
    )
    gates = layers.ReLU(6.0)(scores + 3.0) * (1 / 6)  # A hard sigmoid, with the layer that Keras has in it.
    return chain([x, gates], layers.Multiply(name=f"{name}_mul"))


def _pointwise(width: int, name: str) -> tuple[Layer, Layer]:
    return layers.Conv2D(width, 1, padding="same", use_bias=False, name=name), _norm(name)


def _biased(width: int, name: str) -> Layer:
    return layers.Conv2D(width, 1, padding="same", name=name)


def _norm(name: str) -> Layer:
    return layers.BatchNormalization(channel_axis(), momentum=0.999, name=f"{name}_bn")

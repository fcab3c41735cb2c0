"""Residual networks: He et al., 2015 and 2016, with the groups of ResNeXt and the stem and shortcut of ResNet-D."""

from dataclasses import dataclass
from typing import Literal

from mila import layers
from mila.applications.images.network import Network
from mila.applications.images.parts import chain, channel_axis, channels
from mila.dtype_policies import PolicyLike
from mila.layers import KerasTensor


@dataclass(frozen=True)
class Design:
    """The defaults are Keras's ResNet50. Padding is the same on both sides, as in PyTorch."""

    depths: tuple[int, ...] = (3, 4, 6, 3)  # The blocks of each stage,
    widths: tuple[int, ...] = (256, 512, 1024, 2048)  # and the channels that they give.
    block: Literal["basic", "bottleneck", "preactivated"] = "bottleneck"
    stem: tuple[int, ...] = (64,)  # The width of one 7×7 convolution, or the widths of several of 3×3.
    first_stride: int = 1  # Of the first stage. The others have 2.
    stride_on_3x3: bool = False  # Otherwise on a bottleneck's first 1×1.
    groups: int = 1  # Of a bottleneck's 3×3.
    group_width: int = 64  # The channels of each group where a stage gives 256. They grow with the stage's.
    pooled_shortcut: bool = False  # A shortcut averages the pixels that its stride would skip.
    use_bias: bool = True
    epsilon: float = 1.001e-5
    momentum: float = 0.99  # Keras's: one less PyTorch's.
    dtype: PolicyLike = None


def features(x: KerasTensor, design: Design) -> KerasTensor:
    """The last feature map of a batch of images."""
    parts = _Parts(design)
    x = parts.stem(x)
    for stage, (depth, width) in enumerate(zip(design.depths, design.widths, strict=True)):
        strides = [1] * depth
        if design.block != "preactivated":
            strides[0] = 2 if stage else design.first_stride
        elif stage < len(design.depths) - 1:
            strides[-1] = 2
        for index, stride in enumerate(strides):
            x = _BLOCKS[design.block](parts, x, width, stride, f"conv{stage + 2}_block{index + 1}")
    return parts.activated(x, "post") if design.block == "preactivated" else x


@dataclass(frozen=True, kw_only=True)
class ResNet(Network):
    """A residual network. It takes what `preprocess_input` of `resnet`, or for V2 of `resnet_v2`, gives."""

    design: Design

    def features(self, x: KerasTensor) -> KerasTensor:
        return features(x, self.design)


@dataclass(frozen=True)
class _Parts:
    """Applies layers with a design's settings. Each adds its own suffix to the name that it is given."""

    design: Design

    def stem(self, x: KerasTensor) -> KerasTensor:
        widths, dtype = self.design.stem, self.design.dtype
        for index, width in enumerate(widths):
            size, name = (7, "conv1") if len(widths) == 1 else (3, f"conv1_{index + 1}")
            x = self.conv(x, width, size, 1 if index else 2, name)
            if self.design.block != "preactivated" or index < len(widths) - 1:
                x = self.activated(x, name)
        pad = layers.ZeroPadding2D(1, name="pool1_pad", dtype=dtype)
        return chain(x, pad, layers.MaxPooling2D(3, strides=2, name="pool1_pool", dtype=dtype))

    def basic(self, x: KerasTensor, width: int, stride: int, name: str) -> KerasTensor:
        y = self.activated(self.conv(x, width, 3, stride, f"{name}_1"), f"{name}_1")
        y = self.norm(self.conv(y, width, 3, 1, f"{name}_2"), f"{name}_2")
        return self.joined(x, y, stride, name)

    def bottleneck(self, x: KerasTensor, width: int, stride: int, name: str) -> KerasTensor:
        first, second = (1, stride) if self.design.stride_on_3x3 else (stride, 1)
        inner = self.inner(width)
        y = self.activated(self.conv(x, inner, 1, first, f"{name}_1"), f"{name}_1")
        y = self.activated(self.conv(y, inner, 3, second, f"{name}_2", groups=self.design.groups), f"{name}_2")
        y = self.norm(self.conv(y, width, 1, 1, f"{name}_3"), f"{name}_3")
        return self.joined(x, y, stride, name)

    def preactivated(self, x: KerasTensor, width: int, stride: int, name: str) -> KerasTensor:
        """A bottleneck whose norms come before its convolutions, so that nothing lies on the shortcut."""
        inner, groups, dtype = self.inner(width), self.design.groups, self.design.dtype
        y = self.activated(x, f"{name}_preact")
        if channels(x) != width:
            x = self.conv(y, width, 1, stride, f"{name}_0")
        elif stride > 1:
            x = layers.MaxPooling2D(1, strides=stride, dtype=dtype)(x)
        y = self.activated(self.conv(y, inner, 1, 1, f"{name}_1", bias=False), f"{name}_1")
        y = self.conv(y, inner, 3, stride, f"{name}_2", groups=groups, bias=False, padded=True)
        y = self.conv(self.activated(y, f"{name}_2"), width, 1, 1, f"{name}_3")
        return chain([x, y], layers.Add(name=f"{name}_out", dtype=dtype))

    def joined(self, x: KerasTensor, y: KerasTensor, stride: int, name: str) -> KerasTensor:
        """The sum of a block's input and its branch. The input is projected where their shapes differ."""
        width, dtype = channels(y), self.design.dtype
        if stride > 1 or channels(x) != width:
            if stride > 1 and self.design.pooled_shortcut:
                x, stride = layers.AveragePooling2D(2, stride, "same", name=f"{name}_0_pool", dtype=dtype)(x), 1
            x = self.norm(self.conv(x, width, 1, stride, f"{name}_0"), f"{name}_0")
        add = layers.Add(name=f"{name}_add", dtype=dtype)
        return chain([x, y], add, layers.Activation("relu", name=f"{name}_out", dtype=dtype))

    def inner(self, width: int) -> int:
        return width * self.design.group_width // 256 * self.design.groups

    def conv(
        self,
        x: KerasTensor,
        width: int,
        size: int,
        stride: int,
        name: str,
        *,
        groups: int = 1,
        bias: bool = True,
        padded: bool = False,
    ) -> KerasTensor:
        """With a stride, "same" would pad one side more than the other, so a layer of its own pads.

        With `padded` it does so for any stride, as in Keras's V2.
        """
        dtype, bias = self.design.dtype, bias and self.design.use_bias
        padding = "same" if size > 1 and stride == 1 and not padded else "valid"
        if size > 1 and padding == "valid":
            x = layers.ZeroPadding2D(size // 2, name=f"{name}_pad", dtype=dtype)(x)
        conv = layers.Conv2D(
            width, size, stride, padding, groups=groups, use_bias=bias, name=f"{name}_conv", dtype=dtype
        )
        return chain(x, conv)

    def norm(self, x: KerasTensor, name: str) -> KerasTensor:
        momentum, epsilon, dtype = self.design.momentum, self.design.epsilon, self.design.dtype
        return chain(x, layers.BatchNormalization(channel_axis(), momentum, epsilon, name=f"{name}_bn", dtype=dtype))

    def activated(self, x: KerasTensor, name: str) -> KerasTensor:
        return chain(self.norm(x, name), layers.Activation("relu", name=f"{name}_relu", dtype=self.design.dtype))


_BLOCKS = {"basic": _Parts.basic, "bottleneck": _Parts.bottleneck, "preactivated": _Parts.preactivated}

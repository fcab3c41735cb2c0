"""What several architectures are made of. Images lie as `config.image_data_format()` says."""

from collections.abc import Sequence
from typing import Any, cast

from mila import config, layers
from mila.layers import KerasTensor, Layer
from mila.layers.symbolic import Call, Shape


def channel_axis() -> int:
    return 1 if config.image_data_format() == "channels_first" else 3


def channels(x: KerasTensor) -> int:
    return int(x.shape[channel_axis()])


def image_shape(height: int | None, width: int | None, depth: int) -> Shape:
    return (depth, height, width) if channel_axis() == 1 else (height, width, depth)


def sides(shape: Sequence[int | None]) -> Shape:
    """The height and width in the shape of an image."""
    return tuple(shape[1:] if channel_axis() == 1 else shape[:2])


def chain(x: KerasTensor | list[KerasTensor], first: Layer, *others: Layer) -> KerasTensor:
    """Applies the layers in turn."""
    for layer in (first, *others):
        x = layer(x)
    return cast(KerasTensor, x)


def history(x: KerasTensor) -> list[Call]:
    """The calls that `x` comes from, depth first."""
    calls: dict[Call, None] = {}
    pending = [x]
    while pending:
        call = pending.pop().made_by
        if call is not None and call not in calls:
            calls[call] = None
            pending += reversed(call.inputs)
    return list(calls)


def rounded(width: float, most_lost: float = 0.1) -> int:
    """The nearest multiple of 8, or the next if that would lose too large a share of the channels."""
    nearest = max(8, int(width + 4) // 8 * 8)
    return nearest + 8 if nearest < (1 - most_lost) * width else nearest


def halving_pad(x: KerasTensor, size: int, name: str) -> KerasTensor:
    """Pads as "same" does for a stride of 2. Unknown lengths count as even."""
    lengths = (0, 0) if None in sides(x.shape[1:]) else sides(x.shape[1:])
    return chain(x, layers.ZeroPadding2D([(size // 2 - 1 + n % 2, size // 2) for n in lengths], name=name))


def depthwise(x: KerasTensor, size: int, stride: int, pad_name: str, **options: Any) -> KerasTensor:
    """Without a bias. With a stride, a layer of its own pads."""
    x, padding = (x, "same") if stride == 1 else (halving_pad(x, size, pad_name), "valid")
    return chain(x, layers.DepthwiseConv2D(size, stride, padding, use_bias=False, **options))

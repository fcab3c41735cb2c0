"""The twins of convolutional.py."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from families.convolutional import BOTTLENECK_STAGES, MOBILE_STAGES


def cnn(shape: tuple[int, ...]) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(shape[-1], 32, 3),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(32, 64, 3),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(1600, 10),
    )


def _conv(inputs: int, filters: int, size: int, stride: int = 1, *after: nn.Module, groups: int = 1) -> nn.Module:
    conv = nn.Conv2d(inputs, filters, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(filters), *after)


def _head(width: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 10)]


class Residual(nn.Module):
    def __init__(self, inputs: int, filters: int) -> None:
        super().__init__()
        stride = filters // inputs
        self.body = nn.Sequential(_conv(inputs, filters, 3, stride), nn.ReLU(), _conv(filters, filters, 3, 1))
        self.skip = _conv(inputs, filters, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.body(x) + self.skip(x))


def resnet(shape: tuple[int, ...]) -> nn.Module:
    blocks = [Residual(a, b) for a, b in pairwise((64, 64, 64, 128, 128, 256, 256, 512, 512))]
    return nn.Sequential(_conv(shape[-1], 64, 3, 1), nn.ReLU(), *blocks, *_head(512))


class Sum(nn.Module):
    def __init__(self, skip: nn.Module, *body: nn.Module) -> None:
        super().__init__()
        self.skip, self.body = skip, nn.Sequential(*body)

    def forward(self, x: Tensor) -> Tensor:
        return self.skip(x) + self.body(x)


def resnet50(shape: tuple[int, ...]) -> nn.Module:
    parts, inputs = [_conv(shape[-1], 64, 7, 2, nn.ReLU()), nn.MaxPool2d(3, 2, 1)], 64
    for filters, stride, repeats in BOTTLENECK_STAGES:
        for first in [True] + [False] * (repeats - 1):
            skip = _conv(inputs, 4 * filters, 1, stride) if first else nn.Identity()
            middle = _conv(filters, filters, 3, stride if first else 1, nn.ReLU())
            parts += [
                Sum(skip, _conv(inputs, filters, 1, 1, nn.ReLU()), middle, _conv(filters, 4 * filters, 1)),
                nn.ReLU(),
            ]
            inputs = 4 * filters
    return nn.Sequential(*parts, *_head(inputs))


class Excite(nn.Module):
    def __init__(self, width: int, squeezed: int) -> None:
        super().__init__()
        self.gate = nn.Sequential(nn.Conv2d(width, squeezed, 1), nn.SiLU(), nn.Conv2d(squeezed, width, 1), nn.Sigmoid())

    def forward(self, x: Tensor) -> Tensor:
        return x * self.gate(x.mean((2, 3), keepdim=True))


def efficientnet(shape: tuple[int, ...]) -> nn.Module:
    parts, inputs = [_conv(shape[-1], 32, 3, 2, nn.SiLU())], 32
    for expansion, size, stride, filters, repeats in MOBILE_STAGES:
        for first in [True] + [False] * (repeats - 1):
            width = inputs * expansion
            body = [_conv(inputs, width, 1, 1, nn.SiLU())] if expansion > 1 else []
            body += [_conv(width, width, size, stride if first else 1, nn.SiLU(), groups=width)]
            body += [Excite(width, inputs // 4), _conv(width, filters, 1)]
            parts += body if first else [Sum(nn.Identity(), *body)]
            inputs = filters
    return nn.Sequential(*parts, _conv(inputs, 1280, 1, 1, nn.SiLU()), *_head(1280))


def _unet_block(inputs: int, filters: int) -> nn.Module:
    body = [(nn.GroupNorm(8, n), nn.SiLU(), nn.Conv2d(n, filters, 3, padding=1)) for n in (inputs, filters)]
    return Sum(nn.Identity() if inputs == filters else nn.Conv2d(inputs, filters, 1), *body[0], *body[1])


class Unet(nn.Module):
    def __init__(self, shape: tuple[int, ...], widths: tuple[int, ...]) -> None:
        super().__init__()
        self.stem, self.head = nn.Conv2d(shape[-1], widths[0], 3, padding=1), nn.Conv2d(widths[0], 10, 1)
        self.down = nn.ModuleList(_unet_block(a, b) for a, b in pairwise((widths[0], *widths)))
        self.up = nn.ModuleList(_unet_block(a + b, b) for a, b in pairwise(widths[::-1]))

    def forward(self, images: Tensor) -> Tensor:
        x, skips = self.stem(images), []
        for block in self.down[:-1]:
            skips.append(block(x))
            x = F.avg_pool2d(skips[-1], 2)
        x = self.down[-1](x)
        for block in self.up:
            x = block(torch.cat([F.interpolate(x, scale_factor=2), skips.pop()], 1))
        return self.head(x)


class Tcn(nn.Module):
    def __init__(self, shape: tuple[int, ...], filters: int, dilations: tuple[int, ...]) -> None:
        super().__init__()
        self.stem, self.head = nn.Conv1d(shape[-1], filters, 1), nn.Linear(filters, 10)
        self.convs = nn.ModuleList(nn.Conv1d(filters, filters, 3, dilation=dilation) for dilation in dilations)

    def forward(self, series: Tensor) -> Tensor:
        x = self.stem(series.transpose(1, 2))
        for conv in self.convs:
            x = x + F.dropout(F.relu(conv(F.pad(x, (2 * conv.dilation[0], 0)))), 0.1)
        return self.head(x[..., -1])


TWINS = {"cnn": cnn, "resnet": resnet, "resnet50": resnet50, "efficientnet": efficientnet, "unet": Unet, "tcn": Tcn}

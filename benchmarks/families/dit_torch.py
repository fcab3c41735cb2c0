"""The twin of dit.py."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from families.dense_torch import table
from families.dit import FREQUENCIES


def _modulate(x: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], eps=1e-6) * (1 + scale) + shift


def modulation(width: int, parts: int) -> nn.Module:
    linear = nn.Linear(width, parts * width)
    for parameter in linear.parameters():
        nn.init.zeros_(parameter)
    return linear


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.modulation = heads, modulation(width, 6)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width))

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        shift1, scale1, gate1, shift2, scale2, gate2 = self.modulation(condition)[:, None].chunk(6, -1)
        qkv = self.qkv(_modulate(x, shift1, scale1)).unflatten(-1, (3, self.heads, -1))
        attended = F.scaled_dot_product_attention(*(t.transpose(1, 2) for t in qkv.unbind(2)))
        x = x + gate1 * self.out(attended.transpose(1, 2).flatten(2))
        return x + gate2 * self.mlp(_modulate(x, shift2, scale2))


class Dit(nn.Module):
    def __init__(self, shape: tuple[int, ...], patch: int, depth: int, width: int, heads: int) -> None:
        super().__init__()
        self.layout = shape[0] // patch, shape[1] // patch, patch, patch, 10
        self.patches = nn.Conv2d(shape[-1] - 1, width, patch, patch)
        self.positions = table(self.layout[0] * self.layout[1], width)
        self.time = nn.Sequential(nn.Linear(2 * len(FREQUENCIES), width), nn.SiLU(), nn.Linear(width, width), nn.SiLU())
        self.blocks = nn.ModuleList(Block(width, heads) for _ in range(depth))
        self.modulation, self.head = modulation(width, 2), nn.Linear(width, patch * patch * 10)
        self.register_buffer("frequencies", torch.from_numpy(FREQUENCIES))

    def forward(self, images: Tensor) -> Tensor:
        angles = images[:, -1:, 0, 0] * self.frequencies
        condition = self.time(torch.cat([angles.cos(), angles.sin()], -1))
        x = self.patches(images[:, :-1]).flatten(2).transpose(1, 2)
        x = x + self.positions.weight.to(x.dtype)
        for block in self.blocks:
            x = block(x, condition)
        x = self.head(_modulate(x, *self.modulation(condition)[:, None].chunk(2, -1)))
        return x.view(-1, *self.layout).transpose(2, 3).reshape(-1, *images.shape[2:], 10).permute(0, 3, 1, 2)


TWINS = {"dit": Dit}

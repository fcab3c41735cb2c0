"""The twin of mmdit.py."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from families.dense_torch import table
from families.dit import FREQUENCIES
from families.dit_torch import modulation
from families.mmdit import COARSE


def _rms_norm(x: Tensor) -> Tensor:
    return F.rms_norm(x, x.shape[-1:], eps=1e-6).to(x.dtype)


class Stream(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.modulation = heads, modulation(width, 6)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 6 * width), nn.Linear(3 * width, width)

    def operands(self, x: Tensor, shift: Tensor, scale: Tensor) -> list[Tensor]:
        q, k, v = self.qkv(_rms_norm(x) * (1 + scale) + shift).unflatten(-1, (3, self.heads, -1)).unbind(2)
        return [_rms_norm(q), _rms_norm(k), v]

    def update(self, x: Tensor, attended: Tensor, gate1: Tensor, shift: Tensor, scale: Tensor, gate2: Tensor) -> Tensor:
        x = x + gate1 * self.out(attended)
        gate, value = self.up(_rms_norm(x) * (1 + scale) + shift).chunk(2, -1)
        return x + gate2 * self.down(F.silu(gate) * value)


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.fine, self.coarse = Stream(width, heads), Stream(width, heads)

    def forward(self, x: Tensor, y: Tensor, condition: Tensor) -> tuple[Tensor, Tensor]:
        of_x, of_y = (stream.modulation(condition)[:, None].chunk(6, -1) for stream in (self.fine, self.coarse))
        pairs = zip(self.fine.operands(x, *of_x[:2]), self.coarse.operands(y, *of_y[:2]), strict=True)
        attended = F.scaled_dot_product_attention(*(torch.cat(pair, 1).transpose(1, 2) for pair in pairs))
        for_x, for_y = attended.transpose(1, 2).flatten(2).split([x.shape[1], y.shape[1]], 1)
        return self.fine.update(x, for_x, *of_x[2:]), self.coarse.update(y, for_y, *of_y[2:])


class Mmdit(nn.Module):
    def __init__(self, shape: tuple[int, ...], patch: int, depth: int, width: int, heads: int) -> None:
        super().__init__()
        self.layout = shape[0] // patch, shape[1] // patch, patch, patch, 10
        self.patches = nn.ModuleList(nn.Conv2d(shape[-1] - 1, width, size, size) for size in (patch, COARSE))
        self.positions = table(self.layout[0] * self.layout[1], width)
        self.time = nn.Sequential(nn.Linear(2 * len(FREQUENCIES), width), nn.SiLU(), nn.Linear(width, width), nn.SiLU())
        self.blocks = nn.ModuleList(Block(width, heads) for _ in range(depth))
        self.head = nn.Linear(width, patch * patch * 10)
        self.register_buffer("frequencies", torch.from_numpy(FREQUENCIES))

    def forward(self, images: Tensor) -> Tensor:
        angles = images[:, -1:, 0, 0] * self.frequencies
        condition = self.time(torch.cat([angles.cos(), angles.sin()], -1))
        x, y = (cut(images[:, :-1]).flatten(2).transpose(1, 2) for cut in self.patches)
        x = x + self.positions.weight.to(x.dtype)
        for block in self.blocks:
            x, y = block(x, y, condition)
        x = self.head(_rms_norm(x + y.mean(1, keepdim=True)))
        return x.view(-1, *self.layout).transpose(2, 3).reshape(-1, *images.shape[2:], 10).permute(0, 3, 1, 2)


TWINS = {"mmdit": Mmdit}

"""The twin of gmlp.py."""

from torch import Tensor, nn
from torch.nn import functional as F


class Block(nn.Module):
    def __init__(self, patches: int, width: int, hidden: int) -> None:
        super().__init__()
        self.up = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * hidden), nn.GELU())
        self.norm, self.across, self.down = nn.LayerNorm(hidden), nn.Linear(patches, patches), nn.Linear(hidden, width)
        nn.init.zeros_(self.across.weight)
        nn.init.ones_(self.across.bias)

    def forward(self, x: Tensor) -> Tensor:
        values, gate = self.up(x).chunk(2, -1)
        gate = self.across(self.norm(gate).transpose(1, 2)).transpose(1, 2)
        return x + self.down(values * gate) * F.dropout(x.new_ones(len(x), 1, 1), 0.1)


class Gmlp(nn.Module):
    def __init__(self, shape: tuple[int, ...], patch: int, depth: int, width: int, hidden: int) -> None:
        super().__init__()
        patches = (shape[0] // patch) * (shape[1] // patch)
        self.patches = nn.Conv2d(shape[-1], width, patch, patch)
        self.blocks = nn.Sequential(*(Block(patches, width, hidden) for _ in range(depth)))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, 10)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.norm(self.blocks(self.patches(images).flatten(2).transpose(1, 2))).mean(1))


TWINS = {"gmlp": Gmlp}

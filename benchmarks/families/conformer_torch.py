"""The twin of conformer.py."""

from torch import Tensor, nn
from torch.nn import functional as F

from families.conformer import KERNEL


def _feed_forward(width: int) -> nn.Module:
    up = nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.SiLU(), nn.Dropout(0.1)
    return nn.Sequential(*up, nn.Linear(4 * width, width), nn.Dropout(0.1))


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.first, self.last = heads, _feed_forward(width), _feed_forward(width)
        self.qkv, self.out = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width)), nn.Linear(width, width)
        self.gated = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GLU())
        depthwise = nn.Conv2d(width, width, (1, KERNEL), padding=(0, KERNEL // 2), groups=width)
        self.mix = nn.Sequential(depthwise, nn.BatchNorm2d(width), nn.SiLU())
        self.down, self.norm = nn.Linear(width, width), nn.LayerNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        """The convolution sees an image of one row, which keeps the channels last."""
        x = x + 0.5 * self.first(x)
        q, k, v = (t.transpose(1, 2) for t in self.qkv(x).unflatten(-1, (3, self.heads, -1)).unbind(2))
        x = x + F.dropout(self.out(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)), 0.1)
        mixed = self.mix(self.gated(x)[:, None].permute(0, 3, 1, 2))[:, :, 0].transpose(1, 2)
        x = x + F.dropout(self.down(mixed), 0.1)
        return self.norm(x + 0.5 * self.last(x))


class Conformer(nn.Module):
    def __init__(self, shape: tuple[int, ...], depth: int, width: int, heads: int) -> None:
        super().__init__()
        self.frames, self.head = nn.Conv1d(shape[-1], width, 2, 2), nn.Linear(width, 10)
        self.blocks = nn.Sequential(*(Block(width, heads) for _ in range(depth)))

    def forward(self, frames: Tensor) -> Tensor:
        return self.head(self.blocks(self.frames(frames.transpose(1, 2)).transpose(1, 2).contiguous()).mean(1))


TWINS = {"conformer": Conformer}

"""The twins of transformer.py."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from families.dense_torch import table
from families.transformer import rotary_angles


class GptBlock(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = (t.transpose(1, 2) for t in self.qkv(self.norm1(x)).unflatten(-1, (3, self.heads, -1)).unbind(2))
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.norm2(x)), approximate="tanh"))


class Gpt(nn.Module):
    def __init__(self, depth: int, width: int, heads: int, length: int, vocab: int) -> None:
        super().__init__()
        padded = -(-vocab // 64) * 64 if torch.cuda.is_available() else vocab
        self.tokens = nn.Parameter(torch.empty(padded, width).uniform_(-0.05, 0.05))
        self.positions = nn.Parameter(torch.empty(length, width).uniform_(-0.05, 0.05))
        self.blocks = nn.Sequential(*(GptBlock(width, heads) for _ in range(depth)))
        self.norm = nn.LayerNorm(width)

    def forward(self, ids: Tensor) -> Tensor:
        return F.linear(self.norm(self.blocks(F.embedding(ids, self.tokens) + self.positions)), self.tokens)


class LlamaBlock(nn.Module):
    def __init__(self, width: int, heads: int, length: int, groups: int, hidden: int) -> None:
        super().__init__()
        self.size, self.counts = width // heads, (heads, groups, groups)
        self.norm1, self.norm2 = nn.RMSNorm(width, 1e-6), nn.RMSNorm(width, 1e-6)
        self.qkv, self.out = nn.Linear(width, sum(self.counts) * self.size, False), nn.Linear(width, width, False)
        self.gate_up, self.down = nn.Linear(width, 2 * hidden, False), nn.Linear(hidden, width, False)
        angles = torch.from_numpy(rotary_angles(length, self.size))
        self.register_buffer("cos", angles.cos())
        self.register_buffer("sin", angles.sin())

    def rotate(self, x: Tensor) -> Tensor:
        first, second = x.chunk(2, -1)
        return torch.cat([first * self.cos - second * self.sin, second * self.cos + first * self.sin], -1).to(x.dtype)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.norm1(x)).unflatten(-1, (-1, self.size)).transpose(1, 2).split(self.counts, 1)
        attended = F.scaled_dot_product_attention(self.rotate(q), self.rotate(k), v, is_causal=True, enable_gqa=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        gate, up = self.gate_up(self.norm2(x)).chunk(2, -1)
        return x + self.down(F.silu(gate) * up)


def llama(depth: int, width: int, heads: int, length: int, vocab: int, groups: int, hidden: int) -> nn.Module:
    blocks = [LlamaBlock(width, heads, length, groups, hidden) for _ in range(depth)]
    return nn.Sequential(table(vocab, width), *blocks, nn.RMSNorm(width, 1e-6), nn.Linear(width, vocab, False))


class EncoderBlock(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, dropout
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def attend(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        q, k, v = (t.transpose(1, 2) for t in self.qkv(x).unflatten(-1, (3, self.heads, -1)).unbind(2))
        return self.out(F.scaled_dot_product_attention(q, k, v, mask, self.dropout).transpose(1, 2).flatten(2))


class Bert(nn.Module):
    def __init__(self, depth: int, width: int, heads: int, length: int, vocab: int) -> None:
        super().__init__()
        self.tokens, self.positions, self.norm = table(vocab, width), table(length, width), nn.LayerNorm(width)
        self.blocks = nn.ModuleList(EncoderBlock(width, heads, 0.1) for _ in range(depth))
        self.head = nn.Linear(width, 10)

    def forward(self, ids: Tensor) -> Tensor:
        mask = (ids != 0)[:, None, None]
        x = F.dropout(self.norm(self.tokens(ids) + self.positions.weight), 0.1)
        for block in self.blocks:
            x = block.norm1(x + F.dropout(block.attend(x, mask), 0.1))
            x = block.norm2(x + F.dropout(block.mlp(x), 0.1))
        return self.head(x[:, 0])


class Vit(nn.Module):
    def __init__(self, shape: tuple[int, ...], patch: int, depth: int, width: int, heads: int) -> None:
        super().__init__()
        self.patches = nn.Conv2d(shape[-1], width, patch, patch)
        self.positions = table((shape[0] // patch) * (shape[1] // patch), width)
        self.blocks = nn.ModuleList(EncoderBlock(width, heads, 0.0) for _ in range(depth))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, 10)

    def forward(self, images: Tensor) -> Tensor:
        x = self.patches(images).flatten(2).transpose(1, 2) + self.positions.weight
        for block in self.blocks:
            x = x + block.attend(block.norm1(x))
            x = x + block.mlp(block.norm2(x))
        return self.head(self.norm(x).mean(1))


TWINS = {"gpt": Gpt, "llama": llama, "bert": Bert, "vit": Vit}

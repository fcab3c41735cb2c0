"""The twins of dense.py."""

from itertools import pairwise

import torch
from torch import Tensor, nn


def mlp(shape: tuple[int, ...], hidden: tuple[int, ...]) -> nn.Module:
    pairs = [(nn.Linear(a, b), nn.ReLU()) for a, b in pairwise((shape[0], *hidden))]
    return nn.Sequential(*(part for pair in pairs for part in pair), nn.Linear(hidden[-1], 10))


def table(rows: int, width: int) -> nn.Embedding:
    """Initialized as Keras's `Embedding` is."""
    return nn.Embedding(rows, width, _weight=torch.empty(rows, width).uniform_(-0.05, 0.05))


class Recommender(nn.Module):
    def __init__(self, users: int, items: int, width: int) -> None:
        super().__init__()
        self.users, self.items = table(users, width), table(items, width)
        self.mlp = nn.Sequential(nn.Linear(3 * width, 128), nn.ReLU(), nn.Linear(128, 10))

    def forward(self, ids: Tensor) -> Tensor:
        user, item = self.users(ids[:, 0]), self.items(ids[:, 1])
        return self.mlp(torch.cat([user, item, user * item], -1))


TWINS = {"mlp": mlp, "recommender": Recommender}

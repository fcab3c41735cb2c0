"""The twin of meshnet.py."""

import torch
from torch import Tensor, nn

from families.meshnet import FEATURES, mesh


class Mlp(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.body = nn.Sequential(nn.Linear(inputs, width), nn.SiLU(), nn.Linear(width, width))
        self.norm = nn.LayerNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        x = self.body(x)
        return self.norm(x).to(x.dtype)  # Autocast would leave all nodes and edges in float32.


class MeshNet(nn.Module):
    def __init__(self, nodes: int, depth: int, width: int) -> None:
        super().__init__()
        self.on_edges, self.on_nodes, self.head = Mlp(FEATURES, width), Mlp(FEATURES, width), nn.Linear(width, 10)
        self.blocks = nn.ModuleList(nn.ModuleList([Mlp(3 * width, width), Mlp(2 * width, width)]) for _ in range(depth))
        self.register_buffer("ends", torch.stack([torch.from_numpy(end) for end in mesh(nodes)]).long())

    def forward(self, features: Tensor) -> Tensor:
        x, (senders, receivers) = features.transpose(0, 1), self.ends
        edges, x = self.on_edges(x[senders] - x[receivers]), self.on_nodes(x)
        for on_edges, on_nodes in self.blocks:
            edges = edges + on_edges(torch.cat([edges, x.index_select(0, senders), x.index_select(0, receivers)], -1))
            heard = torch.zeros_like(x, dtype=torch.float32).index_add(0, receivers, edges.float())
            x = x + on_nodes(torch.cat([x, heard.to(x.dtype)], -1))
        return self.head(x).transpose(0, 1)


TWINS = {"meshnet": MeshNet}

"""Message passing on a mesh, as users write it. It is held out: measure it, and tune nothing for it."""

from typing import Any

import numpy as np
from numpy.random import Generator

from families.examples import Examples

FEATURES, NEIGHBOURS = 8, 8


def mesh(nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """The sender and receiver of each edge. Each node is a point in a square, and hears its nearest neighbours."""
    points = np.random.default_rng(0).random((nodes, 2))
    nearest = np.linalg.norm(points[:, None] - points, axis=-1).argsort(1)[:, 1 : 1 + NEIGHBOURS]
    return nearest.ravel().astype("int32"), np.arange(nodes, dtype="int32").repeat(NEIGHBOURS)


def fields(rng: Generator, rows: int, nodes: int, **_: Any) -> Examples:
    """A node's class comes from its neighbours' features."""
    x = rng.standard_normal((rows, nodes, FEATURES), dtype="float32")
    heard = x[:, mesh(nodes)[0], 0].reshape(rows, nodes, NEIGHBOURS).sum(-1)
    return x, np.clip(heard + 5, 0, 9).astype("int32")


def meshnet(keras: Any, nodes: int, depth: int, width: int) -> Any:
    """Nodes and edges lie along the first axis, and the batch along the second."""
    layers, ops = keras.layers, keras.ops
    senders, receivers = mesh(nodes)

    def mlp() -> Any:
        hidden = layers.Dense(width, activation="silu")
        return keras.Sequential([hidden, layers.Dense(width), layers.LayerNormalization()])

    class Block(keras.Layer):
        def __init__(self) -> None:
            super().__init__()
            self.on_edges, self.on_nodes = mlp(), mlp()

        def call(self, x: Any, edges: Any) -> Any:
            ends = [ops.take(x, end, axis=0) for end in (senders, receivers)]
            edges = edges + self.on_edges(ops.concatenate([edges, *ends], axis=-1))
            heard = ops.segment_sum(edges, receivers, num_segments=nodes)
            return x + self.on_nodes(ops.concatenate([x, heard], axis=-1)), edges

    class MeshNet(keras.Model):
        def __init__(self) -> None:
            super().__init__()
            self.on_edges, self.on_nodes, self.head = mlp(), mlp(), layers.Dense(10)
            self.blocks = [Block() for _ in range(depth)]

        def call(self, features: Any) -> Any:
            x = ops.transpose(features, (1, 0, 2))
            edges = self.on_edges(ops.take(x, senders, axis=0) - ops.take(x, receivers, axis=0))
            x = self.on_nodes(x)
            for block in self.blocks:
                x, edges = block(x, edges)
            return ops.transpose(self.head(x), (1, 0, 2))

    return MeshNet()

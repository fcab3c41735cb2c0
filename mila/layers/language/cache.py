"""The keys and values of earlier tokens, so that decoding computes each of them once."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mila import ops
from mila.graph import Tensor, Variable, primitives
from mila.ops import fused


@dataclass(frozen=True)
class Cache:
    """One pass's access to a store of `capacity` slots for each row of a batch. A token's slot is its position.

    No query sees a later position. So padding may follow a short prompt: it is overwritten before it comes into view.
    """

    store: dict[Hashable, Variable]
    capacity: int
    positions: Tensor
    """Those of this pass's tokens: (B, T)."""
    is_first: bool
    """Whether to forget what the store holds."""

    def attend(self, layer: Hashable, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """Stores keys and values (B, T, groups, D), and attends to all so far with the queries (B, T, heads, D)."""
        k, v = self._extended((layer, "keys"), k), self._extended((layer, "values"), v)
        batch, length, heads, depth = q.shape
        groups = k.shape[2]
        # Heads that share keys pass as further queries of one head, which spares repeating the whole cache.
        queries = ops.swapaxes(ops.reshape(q, (batch, length, groups, -1, depth)), 2, 3)
        positions = self.positions if length == 1 else ops.repeat(self.positions, heads // groups, axis=1)
        visible = ops.arange(self.capacity) <= positions[:, None, :, None]
        settings: dict[str, Any] = {"scale": depth**-0.5, "causal": False, "dropout": 0.0}
        mixed = fused.multi_head_attention(
            ops.reshape(queries, (batch, -1, groups, depth)), k, v, visible, None, None, **settings
        )
        return ops.reshape(ops.swapaxes(ops.reshape(mixed, queries.shape), 2, 3), q.shape)

    def _extended(self, name: Hashable, new: Tensor) -> Tensor:
        batch, _, *heads = new.shape
        shape = (batch * self.capacity, *heads)
        if name not in self.store:
            self.store[name] = Variable(0, shape, new.dtype, trainable=False, autocast=False, name="cache")
        held = primitives.zeros(shape, new.dtype) if self.is_first else self.store[name].read()
        slots = self.positions + np.arange(batch, dtype="int32")[:, None] * self.capacity
        self.store[name].commit(primitives.scatter(held, new, slots, axis=0))
        return ops.reshape(self.store[name].read(), (batch, self.capacity, *heads))

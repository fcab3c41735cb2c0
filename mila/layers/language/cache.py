"""The keys and values of earlier tokens, so that decoding computes each of them once."""

from collections.abc import Callable, Hashable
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

    def attend(self, layer: Hashable, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, **settings: Any) -> Tensor:
        """Stores keys and values (B, T, groups, D), and attends to all so far with the queries (B, T, heads, D).

        `mask` broadcasts to (B, groups, T, capacity).
        """
        k, v = self._extended((layer, "keys"), k), self._extended((layer, "values"), v)
        batch, length, heads, depth = q.shape
        groups = k.shape[2]
        # Heads that share keys pass as further queries of one head, which spares repeating the whole cache.
        queries = ops.swapaxes(ops.reshape(q, (batch, length, groups, -1, depth)), 2, 3)
        mask = narrowed(mask, ops.arange(self.capacity) <= self.positions[:, None, :, None])
        mask = mask if length == 1 else ops.repeat(mask, heads // groups, axis=2)
        mixed = fused.multi_head_attention(
            ops.reshape(queries, (batch, -1, groups, depth)),
            k,
            v,
            mask,
            None,
            None,
            causal=False,
            dropout=0.0,
            **settings,
        )
        return ops.reshape(ops.swapaxes(ops.reshape(mixed, queries.shape), 2, 3), q.shape)

    def kept(self, name: Hashable, compute: Callable[[], Tensor]) -> Tensor:
        """What the first pass computes, and the later ones only read."""
        if self.is_first:
            value = compute()
            self._variable(name, value.shape, value.dtype).commit(value)
        return self.store[name].read()

    def _extended(self, name: Hashable, new: Tensor) -> Tensor:
        batch, _, *heads = new.shape
        shape = (batch * self.capacity, *heads)
        variable = self._variable(name, shape, new.dtype)
        held = primitives.zeros(shape, new.dtype) if self.is_first else variable.read()
        slots = self.positions + np.arange(batch, dtype="int32")[:, None] * self.capacity
        variable.commit(primitives.scatter(held, new, slots, axis=0))
        return ops.reshape(variable.read(), (batch, self.capacity, *heads))

    def _variable(self, name: Hashable, shape: tuple[int, ...], dtype: str) -> Variable:
        if name not in self.store:
            self.store[name] = Variable(0, shape, dtype, trainable=False, autocast=False, name="cache")
        return self.store[name]


def narrowed(mask: Tensor | None, visible: Tensor) -> Tensor:
    """A boolean or additive mask of attention that also hides what is not `visible`."""
    if mask is None:
        return visible
    return mask & visible if mask.dtype == "bool" else ops.where(visible, mask, -np.inf)

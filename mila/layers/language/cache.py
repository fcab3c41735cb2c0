"""The keys and values of earlier tokens, so that decoding computes each of them once."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mila import ops
from mila.backend import Spec, get_context
from mila.graph import Tensor, Variable, primitives
from mila.ops import fused


@dataclass(frozen=True)
class Cache:
    """One pass's access to a store of `capacity` slots for each row of a batch. A token's slot is its position.

    No query sees a later position. So padding may follow a short prompt: it is overwritten before it comes into view.
    For the same reason the store is never cleared, and slots that are not yet reached cost no time.
    """

    store: dict[Hashable, Variable]
    capacity: int
    starts: Tensor
    """The position of each row's first token in this pass: (B, 1)."""
    length: int
    is_first: bool = False
    """Whether it computes what is `kept`."""

    @cached_property
    def positions(self) -> Tensor:
        """(B, T). Padding that would pass the last slot stays in that one."""
        if self.length == 1:
            return self.starts
        return ops.minimum(self.starts + ops.arange(self.length), self.capacity - 1)

    def attend(self, layer: Hashable, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, **settings: Any) -> Tensor:
        """Stores keys and values (B, T, groups, D), and attends to all so far with the queries (B, T, heads, D).

        `mask` broadcasts to (B, heads, T, capacity).
        """
        new = ops.stack([k, v], axis=2)
        batch, _, *slot = new.shape
        variable = self._variable((layer, new.dtype), Spec((batch * self.capacity, *slot), new.dtype))
        slots = self.positions + np.arange(batch, dtype="int32")[:, None] * self.capacity
        variable.commit(primitives.scatter(variable.read(), new, slots, axis=0))
        held = ops.reshape(variable.read(), (batch, self.capacity, *slot))
        return fused.cached_attention(q, held, self.starts, mask, **settings)

    def kept(self, name: Hashable, compute: Callable[[], Tensor]) -> Tensor:
        """What the first pass computes, and the later ones only read."""
        if self.is_first:
            value = compute()
            self._variable(name, value.spec).commit(value)
        return self.store[name].read()

    def _variable(self, name: Hashable, spec: Spec) -> Variable:
        if name not in self.store:
            self.store[name] = Variable(get_context().allocate(spec), trainable=False, autocast=False, name="cache")
        return self.store[name]

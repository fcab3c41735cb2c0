"""Positions that act within attention: rotary ones, and a bias for each distance."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from mila import checks, ops
from mila.applications.transformer.parts import Parts
from mila.graph import Tensor
from mila.layers import Layer, RotaryEmbedding

_SCALINGS: dict[str, dict[str, Any]] = {
    "default": {},
    "linear": dict.fromkeys(["factor"]),
    "llama3": dict.fromkeys(["factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings"]),
    "yarn": dict.fromkeys(["factor", "original_max_position_embeddings"]) | {"beta_fast": 32, "beta_slow": 1},
}
"""The numbers that each `rope_type` takes, with their defaults."""


def rotary(parts: Parts, depth: int, has_window: bool) -> tuple[RotaryEmbedding, float]:
    """The layer, and a factor for the attention's scores."""
    style = parts.style
    theta, scaling = style.rope_theta, style.rope_scaling
    if has_window and style.window_rope_theta:
        theta, scaling = style.window_rope_theta, None
    factors, gain = (1.0, 1.0) if scaling is None else _slowed(scaling, theta, depth)
    return RotaryEmbedding(theta, factors, dtype=parts.dtype, name="rotary"), gain


def _slowed(scaling: Mapping[str, Any], theta: float, depth: int) -> tuple[Any, float]:
    """Pairs that turn often within the original context keep their speed, and the slowest get the whole factor."""
    given = dict(scaling)
    kind = checks.one_of("rope_scaling", "rope_type", given.pop("rope_type", None), _SCALINGS)
    rounds_borders = kind == "yarn" and given.pop("truncate", True)
    numbers = [
        checks.number("rope_scaling", key, given.pop(key, None) or default, "(0, inf)")
        for key, default in _SCALINGS[kind].items()
    ]
    checks.unsupported("rope_scaling", **given)
    pairs = np.arange(depth // 2)
    if kind == "llama3":
        factor, low, high, original = numbers
        turns = original / (2 * np.pi * theta ** (2 * pairs / depth))
        return 1 / np.interp(turns, [low, high], [1 / factor, 1]), 1.0
    if kind == "yarn":
        factor, original, *turn_counts = numbers
        fast, slow = (depth / 2 * math.log(original / (2 * math.pi * count), theta) for count in turn_counts)
        if rounds_borders:
            fast, slow = math.floor(fast), math.ceil(slow)
        first, last = max(fast, 0), min(slow, depth - 1)
        speeds = np.interp(pairs, [first, max(last, first + 0.001)], [1, 1 / factor])
        return 1 / speeds, (1 + 0.1 * math.log(max(factor, 1))) ** 2
    factor = numbers[0] if kind == "linear" else 1.0
    return factor, 1.0


class DistanceBias(Layer):
    """T5's learned bias for each head and bucket of distances. Buckets hold one distance each, and then ever more."""

    def __init__(self, parts: Parts, is_causal: bool) -> None:
        super().__init__(dtype=parts.dtype, autocast=False, name="distance_bias")
        style = parts.style
        self.table = parts.table("table", style.distance_buckets, style.num_heads)
        self._largest = largest = checks.integer("T5", "largest_distance", style.largest_distance, most=2**20)
        count = style.distance_buckets if is_causal else style.distance_buckets // 2
        exact = checks.integer("T5", "distance_buckets", count, least=2, most=2 * largest - 1) // 2
        ahead = np.arange(-largest, largest + 1)
        distances = np.maximum(-ahead, 0) if is_causal else np.abs(ahead)
        # In float32, as the checkpoints were trained: some distances lie right on a border.
        logs = np.log(np.maximum(distances, 1).astype("float32") / exact) / math.log(largest / exact)
        far = np.minimum(exact + (logs * (count - exact)).astype(int), count - 1)
        buckets = np.where(distances < exact, distances, far)
        if not is_causal:
            buckets[ahead > 0] += count
        self._buckets = buckets.astype("int32")
        self.built = True

    def call(self, queries: Tensor, keys: int) -> Tensor:
        """(B, heads, T, keys), from the queries' places (B, T)."""
        ahead = ops.clip(ops.arange(keys) - queries[..., None], -self._largest, self._largest)
        return ops.transpose(ops.take(self.table(self._buckets), ahead + self._largest, axis=0), (0, 3, 1, 2))

"""Positions that act within attention: rotary ones, and a bias for each distance."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from mila import checks, ops
from mila.applications.transformer.parts import Parts
from mila.graph import Tensor
from mila.layers import Layer, RotaryEmbedding

_SCALINGS = {
    "linear": ("factor",),
    "llama3": ("factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings"),
    "yarn": ("factor", "original_max_position_embeddings", "beta_fast", "beta_slow"),
}
_YARN = {"beta_fast": 32, "beta_slow": 1}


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
    kind: Any = checks.one_of("rope_scaling", "rope_type", scaling.get("rope_type"), _SCALINGS)
    checks.unsupported(
        "rope_scaling", **{key: scaling[key] for key in scaling.keys() - {"rope_type", *_SCALINGS[kind]}}
    )
    factor, *others = (
        checks.number("rope_scaling", key, scaling.get(key) or _YARN.get(key), "(0, inf)") for key in _SCALINGS[kind]
    )
    pairs = np.arange(depth // 2)
    if kind == "llama3":
        low, high, original = others
        turns = original / (2 * np.pi * theta ** (2 * pairs / depth))
        return 1 / np.interp(turns, [low, high], [1 / factor, 1]), 1.0
    if kind == "yarn":
        original, *counts = others
        fast, slow = (depth / 2 * math.log(original / (2 * math.pi * count), theta) for count in counts)
        first, last = max(math.floor(fast), 0), min(math.ceil(slow), depth - 1)
        speeds = np.interp(pairs, [first, max(last, first + 0.001)], [1, 1 / factor])
        return 1 / speeds, (1 + 0.1 * math.log(max(factor, 1))) ** 2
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
        self._buckets = (np.where(distances < exact, distances, far) + count * (ahead > 0) * (not is_causal)).astype(
            "int32"
        )
        self.built = True

    def call(self, queries: Tensor, keys: int) -> Tensor:
        """(B, heads, T, keys), from the queries' places (B, T)."""
        ahead = ops.clip(ops.arange(keys) - queries[..., None], -self._largest, self._largest)
        return ops.transpose(ops.take(self.table(self._buckets), ahead + self._largest, axis=0), (0, 3, 1, 2))

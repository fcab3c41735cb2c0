"""Turning ids into vectors."""

import math
from typing import Any

from mila import checks, ops
from mila.graph import Tensor, TensorLike
from mila.graph.faults import require
from mila.layers.layer import Layer
from mila.layers.preprocessing.precision import whole

__all__ = ["CategoryEncoding"]

LONGEST_VECTOR = 1 << 24
"""Tracing makes tables as long as an encoding, so a config must not make it huge."""
_OLD_NAMES = {"binary": "multi_hot", "tf-idf": "tf_idf"}


def output_mode_of(layer: Layer, mode: str, *others: str) -> str:
    return checks.one_of(layer, "output_mode", _OLD_NAMES.get(mode, mode), (*others, "one_hot", "multi_hot", "count"))


def encode(ids: Tensor, mode: str, depth: int, dtype: str, weights: TensorLike = 1) -> Tensor:
    """A vector for each id, if the mode is `one_hot`, or else for each row of the last axis. -1 is padding."""
    if mode == "one_hot":
        ids = ids[..., 0] if ids.ndim > 1 and ids.shape[-1] == 1 else ids
        return ops.one_hot(ids if ids.ndim else ids[None], depth, dtype=dtype)
    samples = math.prod(ids.shape[:-1])
    row_starts = depth * ops.reshape(ops.arange(samples), (*ids.shape[:-1], 1))
    slots = ops.where(ids < 0, -1, ids + row_starts)
    amounts = ops.broadcast_to(ops.cast(weights, "float32"), slots.shape)
    counts = ops.segment_sum(ops.ravel(amounts), ops.ravel(slots), samples * depth)
    return ops.cast(ops.reshape(counts > 0 if mode == "multi_hot" else counts, (*ids.shape[:-1], depth)), dtype)


class CategoryEncoding(Layer):
    """Encodes ids below `num_tokens` as `one_hot`, `multi_hot` or `count` vectors. An id of -1 is padding."""

    def __init__(
        self, num_tokens: int | None = None, output_mode: str = "multi_hot", sparse: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        checks.unsupported(self, sparse=sparse)
        self.num_tokens = checks.integer(self, "num_tokens", num_tokens, most=LONGEST_VECTOR)
        self.output_mode, self.sparse = output_mode_of(self, output_mode), sparse
        self.autocast = False

    def call(self, inputs: TensorLike, count_weights: TensorLike | None = None) -> Tensor:
        if count_weights is not None and self.output_mode != "count":
            raise ValueError(f"{self._owner} takes `count_weights` only with output_mode='count'.")
        last = self.num_tokens - 1
        ids = whole(self._owner, ops.convert_to_tensor(inputs), last)
        message = f"{self._owner} got the id <value>, but takes ids from -1 to {last}. Raise `num_tokens`."
        require((ids >= -1) & (ids < self.num_tokens), message, ids)
        weights = 1 if count_weights is None else count_weights
        return encode(ops.cast(ids, "int32"), self.output_mode, self.num_tokens, self.compute_dtype, weights)

"""Data that can be learned, so that a falling loss shows real training. Each takes the sizes of its model."""

from typing import Any

import numpy as np
from numpy.random import Generator

Examples = tuple[np.ndarray, np.ndarray]


def clusters(rng: Generator, rows: int, shape: tuple[int, ...], **_: Any) -> Examples:
    x, y = rng.standard_normal((rows, *shape), dtype="float32"), rng.integers(0, 10, rows).astype("int32")
    return x + 0.1 * rng.standard_normal((10, *shape), dtype="float32")[y], y


def pixel_classes(rng: Generator, rows: int, shape: tuple[int, ...], **_: Any) -> Examples:
    x = rng.standard_normal((rows, *shape), dtype="float32")
    return x, np.clip(2 * x.sum(-1) + 5, 0, 9).astype("int32")


def ratings(rng: Generator, rows: int, users: int, items: int, **_: Any) -> Examples:
    x = np.stack([rng.integers(0, count, rows) for count in (users, items)], 1).astype("int32")
    return x, x[:, 1] % 10


def next_tokens(rng: Generator, rows: int, vocab: int, length: int, **_: Any) -> Examples:
    used = min(vocab, 512)
    tokens = (rng.integers(1, 5, (rows, length + 1)).cumsum(1) % used * (vocab // used)).astype("int32")
    return np.ascontiguousarray(tokens[:, :-1]), np.ascontiguousarray(tokens[:, 1:])


def last_token(rng: Generator, rows: int, vocab: int, length: int, **_: Any) -> Examples:
    x, y = next_tokens(rng, rows, vocab, length)
    return x, y[:, -1] % 10


def padded_texts(rng: Generator, rows: int, vocab: int, length: int, **_: Any) -> Examples:
    """Rows of unequal length, padded with 0."""
    x = next_tokens(rng, rows, vocab, length)[0]
    lengths = rng.integers(length // 4, length + 1, (rows, 1))
    return np.where(np.arange(length) < lengths, np.maximum(x, 1), 0), x[:, 0] % 10

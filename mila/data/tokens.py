"""`TokenDataset`: windows of a token file, shuffled in constant memory."""

import math
import os
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from mila import checks
from mila.backend.core import ceil_div
from mila.data.checksums import checksum, sampled_rows
from mila.data.pipeline.loading import loaded
from mila.data.pipeline.pending import Rows
from mila.data.py_dataset import PyDataset
from mila.data.source import Reading, Source
from mila.data.streams import Conversion, own_rows
from mila.data.token_files import mapped

_ROUNDS = 6


class TokenDataset(PyDataset):
    """Batches `(ids, next ids)` from an array, or a memory-mapped file of NumPy, of llm.c or of raw `dtype` values.

    Without a `dtype`, raw values are uint16, and a file that does not look so is refused.
    With `shuffle`, each pass of `fit` cuts and orders the windows anew, in whole batches. Elsewhere `seed` does.
    """

    def __init__(
        self,
        tokens: str | os.PathLike[str] | ArrayLike,
        context_length: int,
        batch_size: int = 32,
        shuffle: bool = True,
        seed: int = 0,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__()
        self.context_length = checks.integer(self, "context_length", context_length)
        self.batch_size = checks.integer(self, "batch_size", batch_size)
        self.shuffle = shuffle
        self.seed = checks.integer(self, "seed", seed, least=0)
        self.tokens = mapped(Path(tokens), dtype) if isinstance(tokens, str | os.PathLike) else np.asarray(tokens)
        if self.tokens.ndim == 1 and len(self.tokens) <= context_length:
            raise ValueError(
                f"TokenDataset needs {context_length + 1} tokens for one window and its targets, but got "
                f"{len(self.tokens)}. Give it more text, or a shorter `context_length`."
            )
        if self.tokens.ndim != 1 or self.tokens.dtype.kind not in "iu":
            raise ValueError(
                f"TokenDataset needs one row of integer ids, but got {self.tokens.dtype} of shape {self.tokens.shape}."
            )

    def __len__(self) -> int:
        return max(1, self._count // self.batch_size) if self.shuffle else ceil_div(self._count, self.batch_size)

    def __getitem__(self, index: int) -> tuple[NDArray[Any], NDArray[Any]]:
        return self.windows(self.seed, self.numbers(range(len(self))[index]))

    def numbers(self, index: int) -> NDArray[Any]:
        """The places of a batch's windows in a pass."""
        return np.arange(index * self.batch_size, min((index + 1) * self.batch_size, self._count))

    def windows(self, seed: int, numbers: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """Those at these places of the pass that has this seed."""
        length, first = self.context_length, 0
        if self.shuffle:
            phase, *keys = np.random.SeedSequence(seed).generate_state(1 + _ROUNDS, np.uint64)
            first = int(phase) % (len(self.tokens) - self._count * length)
            numbers = _permuted(numbers, self._count, keys)
        rows = self.tokens[first + numbers[:, None] * length + np.arange(length + 1)]
        return rows[:, :-1], rows[:, 1:]

    @property
    def _count(self) -> int:
        """Of windows. Shuffling leaves room for the first to start at any phase."""
        spare = self.context_length if self.shuffle else 1
        return max(1, (len(self.tokens) - spare) // self.context_length)


class TokenSource(Source):
    """The loader's seed and count of batches settle every window, so a checkpoint holds the dataset's position."""

    is_cyclic = True

    def __init__(self, dataset: TokenDataset, shuffle: bool, convert: Conversion) -> None:
        self._dataset, self._convert = dataset, convert
        self.needs_seed = shuffle and dataset.shuffle

    @property
    def length(self) -> int:
        return len(self._dataset)

    def sample(self) -> Any:
        return self._convert(self._dataset[0])

    def checksum(self) -> int:
        dataset = self._dataset
        return checksum([len(dataset.tokens), dataset.seed, dataset.tokens[sampled_rows(len(dataset.tokens))]])

    def read(self, seed: int, start: int, stop: int | None) -> Reading:
        dataset = self._dataset
        take = partial(dataset.windows, dataset.seed + (seed if self.needs_seed else 0))
        batches = (Rows(take, dataset.numbers(index), workers=1) for index in range(self.length)[start:stop])
        return loaded(own_rows(batches, self.seat, self._convert))


def _permuted(numbers: NDArray[Any], count: int, keys: list[np.uint64]) -> NDArray[Any]:
    """Where a random permutation of `range(count)` sends these numbers.

    A Feistel network permutes the least square that holds the range. What lands outside goes through it again.
    """
    side = math.isqrt(count - 1) + 1
    numbers, pending = numbers.astype(np.uint64), np.ones(len(numbers), bool)
    while pending.any():
        left, right = np.divmod(numbers[pending], side)
        for key in keys:
            mixed = (right + key) * 0x9E3779B97F4A7C15
            mixed = (mixed ^ (mixed >> 29)) * 0xBF58476D1CE4E5B9
            left, right = right, (left + (mixed >> 32)) % side
        numbers[pending] = left * side + right
        pending = numbers >= count
    return numbers.astype(np.int64)

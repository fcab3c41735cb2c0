"""`Dataset`: what the dataset helpers return, in place of a `tf.data.Dataset`."""

from __future__ import annotations

import copy
import math
import random
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import islice
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mila import checks, tree
from mila.random import seeds


class Dataset:
    """Batches of NumPy arrays, made as they are needed, and anew on each pass. `fit` takes it as it is."""

    class_names: list[str] | None
    file_paths: list[str]

    def __init__(self, elements: Callable[[bool], Iterable[Any]], length: int, batch_size: int | None = None) -> None:
        """`elements` makes a pass, and is told whether that must come in the same order each time."""
        self._elements, self._length, self.batch_size = elements, length, batch_size
        self._is_split = False

    def __iter__(self) -> Iterator[Any]:
        return iter(self._elements(False))

    def __len__(self) -> int:
        return self._length

    def as_numpy_iterator(self) -> Iterator[Any]:
        """The same as `iter(dataset)`."""
        return iter(self)

    def map(self, function: Callable[..., Any], num_parallel_calls: int | None = None) -> Dataset:
        """Applies a function to each element. It gets the parts of a tuple as separate arguments."""

        def apply(element: Any) -> Any:
            return function(*element) if isinstance(element, tuple) else function(element)

        return Dataset(lambda fixed: (apply(element) for element in self._elements(fixed)), len(self), self.batch_size)

    def take(self, count: int) -> Dataset:
        """The first `count` elements, or with -1 all."""
        count = len(self) if count < 0 else min(int(count), len(self))
        return Dataset(lambda fixed: islice(self._elements(fixed or self._is_split), count), count, self.batch_size)

    def skip(self, count: int) -> Dataset:
        """All but the first `count` elements. It and `take` then keep one order, so that they share no sample."""
        self._is_split, count = True, int(count)
        return Dataset(lambda _: islice(self._elements(True), count, None), max(len(self) - count, 0), self.batch_size)

    def cache(self) -> Dataset:
        """Reads all elements into memory on the first pass, and repeats them from there."""
        kept = cache(lambda: list(self))
        return Dataset(lambda _: kept(), len(self), self.batch_size)

    def prefetch(self, buffer_size: int | None = None) -> Dataset:
        """A hint that changes nothing."""
        return self

    def shuffle(self, buffer_size: int, seed: int | None = None) -> Dataset:
        """Draws each element at random from the next `buffer_size`, in a new order on each pass."""
        generator = _for_passes(seed)

        def shuffled(fixed: bool) -> Iterator[Any]:
            rng, waiting = generator(fixed), []
            for element in self._elements(fixed):
                waiting.append(element)
                if len(waiting) >= buffer_size:
                    yield waiting.pop(rng.integers(len(waiting)))
            yield from (waiting[index] for index in rng.permutation(len(waiting)))

        return Dataset(shuffled, len(self), self.batch_size)

    def batch(self, batch_size: int) -> Dataset:
        """Stacks runs of elements. The last batch may be smaller."""
        checks.integer(self, "batch_size", batch_size)

        def stacked(fixed: bool) -> Iterator[Any]:
            elements = iter(self._elements(fixed))
            while run := list(islice(elements, batch_size)):
                yield tree.map_structure(lambda *rows: np.stack(rows), *run)

        return Dataset(stacked, math.ceil(len(self) / batch_size), batch_size)


def _generator(seed: int | None) -> np.random.Generator:
    return np.random.default_rng(seeds.host_rng().integers(1 << 62) if seed is None else seed)


def _for_passes(seed: int | None) -> Callable[[bool], np.random.Generator]:
    """Gives the generator for a pass: one that goes on, or for a fixed order one that starts over."""
    first = _generator(seed)
    going_on = copy.deepcopy(first)
    return lambda fixed: copy.deepcopy(first) if fixed else going_on


def _rows(batch: Any) -> Iterator[Any]:
    return (tree.pack_sequence_as(batch, row) for row in zip(*tree.flatten(batch), strict=True))


def indexed(
    load: Callable[[NDArray[Any]], Any], count: int, batch_size: int | None, shuffle: bool, seed: int | None
) -> Dataset:
    """A dataset of `count` samples, where `load` gives the batch for some of their indices."""
    size = 1 if batch_size is None else checks.integer("A dataset", "batch_size", batch_size)
    generator = _for_passes(seed) if shuffle else None

    def elements(fixed: bool) -> Iterator[Any]:
        order = np.arange(count) if generator is None else generator(fixed).permutation(count)
        for start in range(0, count, size):
            batch = load(order[start : start + size])
            yield from [batch] if batch_size else _rows(batch)

    return Dataset(elements, math.ceil(count / size), batch_size)


def split_dataset(
    dataset: Iterable[object],
    left_size: float | None = None,
    right_size: float | None = None,
    shuffle: bool = False,
    seed: int | None = None,
) -> tuple[Dataset, Dataset]:
    """Splits an array, a tuple of arrays or a dataset in two, in memory. A size is a count or a fraction of samples."""
    batch_size = dataset.batch_size if isinstance(dataset, Dataset) else None
    if tree.is_nested(dataset) or hasattr(dataset, "__array__"):
        columns = tuple(dataset) if isinstance(dataset, list | tuple) else dataset
        samples = list(_rows(tree.map_structure(np.asarray, columns, is_leaf=lambda x: isinstance(x, list))))
    else:
        samples = [row for batch in dataset for row in _rows(batch)] if batch_size else list(dataset)
    total = len(samples)
    left, right = (
        None if size is None else int(size) if isinstance(size, Integral) else round(size * total)
        for size in (left_size, right_size)
    )
    left = total - (right or total) if left is None else left
    right = total - left if right is None else right
    if min(left, right) < 1 or left + right > total:
        raise ValueError(f"split_dataset cannot take two parts of {left_size=} and {right_size=} from {total} samples.")
    if shuffle:
        random.Random(int(_generator(None).integers(1 << 62)) if seed is None else seed).shuffle(samples)
    first, second = Dataset(lambda _: samples[:left], left), Dataset(lambda _: samples[-right:], right)
    return (first.batch(batch_size), second.batch(batch_size)) if batch_size else (first, second)

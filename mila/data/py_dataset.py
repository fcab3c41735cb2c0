"""`PyDataset`: batches by number."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np

from mila import checks
from mila.data import processes
from mila.data.packing import Arrays
from mila.data.pipeline.loading import loaded
from mila.data.pipeline.pending import Call
from mila.data.pipeline.pool import Pool
from mila.data.randomness import Generators
from mila.data.source import Batches, Reading, Source, no_batches
from mila.data.streams import Conversion
from mila.graph.scope import scoped
from mila.random.seeds import Draws


class PyDataset:
    """Batches by number: a subclass defines `__getitem__`, and `__len__` unless it is endless.

    With several `workers`, threads or processes load up to `max_queue_size` batches ahead, in a fixed order.
    """

    workers = 1
    use_multiprocessing = False
    max_queue_size = 10
    _passes = 0

    def __init__(self, workers: int = 1, use_multiprocessing: bool = False, max_queue_size: int = 10) -> None:
        self.workers = checks.integer(self, "workers", workers, least=0)
        self.use_multiprocessing = use_multiprocessing
        self.max_queue_size = checks.integer(self, "max_queue_size", max_queue_size)

    def __getitem__(self, index: int) -> Arrays:
        """One batch: `x`, `(x, y)` or `(x, y, sample_weight)`."""
        raise NotImplementedError(f"{type(self).__name__} must define `__getitem__`, which gives one batch.")

    def __iter__(self) -> Iterator[Arrays]:
        return (_batch(self, index) for index in itertools.islice(itertools.count(), self.num_batches))

    @property
    def num_batches(self) -> int | None:
        """The number of batches, or None if there is no end to them."""
        return len(self) if hasattr(self, "__len__") else None

    def on_epoch_begin(self) -> None:
        """Called before each epoch."""

    def on_epoch_end(self) -> None:
        """Called after each epoch, for example to shuffle."""


def _batch(dataset: PyDataset, index: int) -> Arrays:
    try:
        return dataset[index]
    except StopIteration as error:
        raise RuntimeError(
            f"{type(dataset).__name__} ran out: `__getitem__` raised StopIteration for batch {index}. "
            "Make its `__len__`, or the number of steps, no more than the batches that it can give."
        ) from error


class PyDatasetSource(Source):
    """mila's random ops draw by a batch's index, so they repeat whichever worker loads it."""

    dataset: PyDataset
    needs_seed = True

    def __init__(self, dataset: PyDataset, shuffle: bool, convert: Conversion) -> None:
        self.dataset, self.shuffle, self._convert = dataset, shuffle, convert
        self._in_processes = dataset.use_multiprocessing and dataset.workers > 0
        self._workers = dataset.workers if self._in_processes or dataset.workers > 1 else 0

    @property
    def length(self) -> int | None:
        return self.dataset.num_batches

    def next_seed(self) -> int:
        self.dataset._passes += 1
        return super().next_seed()

    def state(self) -> int:
        return self.dataset._passes

    def restore(self, state: int | None) -> None:
        self.dataset._passes = state or 0

    def sample(self) -> Any:
        if self.length == 0:
            raise no_batches()
        return self._first.data

    @cached_property
    def _first(self) -> Batches:
        return self.load(0, 0)

    def read(self, seed: int, start: int, stop: int | None) -> Reading:
        load, pool = self.load, Pool()
        if self._in_processes:
            # Each epoch gets new processes, which see what `on_epoch_end` has changed.
            load, pool = _load_in_worker, Pool(partial(processes.start, partial(_serve, self)))
        batches = (Call(partial(load, seed, index), workers=self._workers) for index in self._order(seed, start, stop))
        return loaded(batches, self._workers and max(self.dataset.max_queue_size, self._workers), pool)

    def on_epoch_begin(self) -> None:
        self.dataset.on_epoch_begin()

    def on_epoch_end(self) -> None:
        self.dataset.on_epoch_end()

    def _order(self, seed: int, start: int, stop: int | None) -> Iterable[int]:
        if self.length is None:
            return itertools.count(start) if stop is None else range(start, stop)
        order = np.random.default_rng(seed).permutation(self.length).tolist() if self.shuffle else range(self.length)
        return order[start:stop]

    def load(self, seed: int, index: int) -> Batches:
        with scoped(draws=Draws(seed, (self.dataset._passes, index), {}), is_aside=self._workers > 0):
            return Batches(self._convert(_batch(self.dataset, index)))


_served: PyDatasetSource
_reseed: Callable[[int, int], None]


def _serve(source: PyDatasetSource) -> None:
    global _served, _reseed
    _served, _reseed = source, Generators(source.dataset).reseeder()


def _load_in_worker(seed: int, index: int) -> Batches:
    """Workers start as copies and would all draw the same random numbers, so each batch gets seeds of its own."""
    _reseed(seed, index)
    return _served.load(seed, index)

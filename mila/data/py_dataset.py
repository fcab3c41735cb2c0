"""`PyDataset`, and the workers that load its batches."""

import itertools
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from typing import Any

import numpy as np

from mila import checks
from mila.data.iterables import host_batch
from mila.data.packing import Arrays
from mila.data.randomness import Generators
from mila.data.schema import Schema
from mila.data.source import Batches, Reading, Source, no_batches, prefetched
from mila.data.table import ClassWeight

_SECONDS_PER_LOOK = 0.2


class PyDataset:
    """Batches by number: a subclass defines `__getitem__`, and `__len__` unless it is endless.

    With several `workers`, threads or processes load up to `max_queue_size` batches ahead, in a fixed order.
    """

    workers = 1
    use_multiprocessing = False
    max_queue_size = 10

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
    dataset: PyDataset

    def __init__(self, dataset: PyDataset, shuffle: bool, class_weight: ClassWeight | None, schema: Schema) -> None:
        self.dataset, self.shuffle, self._class_weight, self._schema = dataset, shuffle, class_weight, schema
        self._in_processes = dataset.use_multiprocessing and dataset.workers > 0
        self.needs_seed = shuffle or self._in_processes

    @property
    def length(self) -> int | None:
        return self.dataset.num_batches

    def sample(self) -> Any:
        if self.length == 0:
            raise no_batches()
        return self._first.data

    @cached_property
    def _first(self) -> Batches:
        return self.load(0)

    def read(self, seed: int, start: int, stop: int | None) -> Reading:
        dataset, indices = self.dataset, itertools.islice(self._order(seed), start, stop)
        ahead = max(dataset.max_queue_size, dataset.workers)
        if self._in_processes:
            from concurrent.futures import ProcessPoolExecutor

            # Each epoch gets new processes, which see what `on_epoch_end` has changed.
            pool = ProcessPoolExecutor(dataset.workers, initializer=_serve, initargs=(self,))
            yield from prefetched(pool, partial(_load_in_worker, seed), indices, ahead)
        elif dataset.workers > 1:
            yield from prefetched(ThreadPoolExecutor(dataset.workers, "mila-data"), self.load, indices, ahead)
        else:
            yield from map(self.load, indices)

    def on_epoch_begin(self) -> None:
        self.dataset.on_epoch_begin()

    def on_epoch_end(self) -> None:
        self.dataset.on_epoch_end()

    def _order(self, seed: int) -> Iterable[int]:
        if self.length is None:
            return itertools.count()
        return map(int, np.random.default_rng(seed).permutation(self.length)) if self.shuffle else range(self.length)

    def load(self, index: int) -> Batches:
        return Batches(host_batch(_batch(self.dataset, index), self._class_weight, self._schema))


_served: PyDatasetSource
_reseed: Callable[[int, int], None]


def _serve(source: PyDatasetSource) -> None:
    global _served, _reseed
    threading.Thread(target=_end_with_parent, daemon=True).start()
    _served, _reseed = source, Generators(source.dataset).reseeder()


def _end_with_parent() -> None:
    """A trainer that is killed cannot end its workers.

    Its other children may keep the pipe open by which `is_alive` tells, so a new parent counts as a sign too.
    """
    from multiprocessing import parent_process

    trainer, parent = parent_process(), os.getppid()
    while trainer is not None and trainer.is_alive() and os.getppid() == parent:
        time.sleep(_SECONDS_PER_LOOK)
    os._exit(1)


def _load_in_worker(seed: int, index: int) -> Batches:
    """Workers start as copies and would all draw the same random numbers, so each batch gets seeds of its own."""
    _reseed(seed, index)
    return _served.load(index)

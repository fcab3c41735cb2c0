"""`Loader`: cuts a source's batches into epochs, and knows how far it has come."""

import warnings
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import closing
from typing import Any

from numpy.typing import NDArray

from mila import checks, tree
from mila.backend import ranks
from mila.backend.buffer import ceil_div
from mila.backend.context import DeviceContext
from mila.data.arrays import ArraySource
from mila.data.columns import is_array
from mila.data.iterables import IterableSource, Lookahead
from mila.data.py_dataset import PyDataset, PyDatasetSource
from mila.data.source import Batches, Source, no_batches
from mila.data.table import ClassWeight, Table
from mila.data.tokens import TokenDataset, TokenSource
from mila.random import seeds

DEFAULT_BATCH_SIZE = 32


def gives_batches(x: Any) -> bool:
    """Whether `x` is a dataset, a generator or a list of `(x, y)` tuples, rather than arrays."""
    if isinstance(x, Mapping | str | bytes) or is_array(x):
        return False
    if tree.is_nested(x):
        return isinstance(x, list) and all(isinstance(item, tuple) for item in x)
    return isinstance(x, Iterable)


def open_source(
    x: Any,
    y: Any = None,
    sample_weight: Any = None,
    class_weight: ClassWeight | None = None,
    *,
    batch_size: int | None,
    steps: int | None,
    shuffle: bool | str = False,
    context: DeviceContext | None = None,
) -> Source:
    """The source for the data arguments of `fit`, `evaluate` or `predict`. `x` may be a whole `Table`."""
    if y is None and gives_batches(x):
        if sample_weight is not None:
            raise ValueError(f"A {type(x).__name__} gives `(x, y, sample_weight)` itself. Leave `sample_weight` out.")
        if type(x) is TokenDataset:
            return TokenSource(x, bool(shuffle), class_weight)
        if not isinstance(x, PyDataset):
            return IterableSource(x, class_weight)
        if steps is None and x.num_batches is None:
            raise ValueError(f"{type(x).__name__} has no `__len__`, so say how many steps to take from it.")
        return PyDatasetSource(x, bool(shuffle), class_weight)
    if gives_batches(x) and not isinstance(x, list):
        raise ValueError(f"A {type(x).__name__} gives `(x, y)` batches itself. Leave `y` out.")
    table = x if isinstance(x, Table) else Table(x, y, sample_weight, class_weight)
    default = ceil_div(len(table.rows), steps) if steps else DEFAULT_BATCH_SIZE
    return ArraySource(table, batch_size or default, shuffle, context)


def checked_count(owner: str, name: str, value: Any) -> int | None:
    """A batch size or a number of steps. Whole floats pass, since `numpy.ceil` gives them."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return None if value is None else checks.integer(owner, name, value)


class Loader:
    """An epoch is one pass, or `steps` batches. If it `wraps`, each goes on where the last one stopped.

    If it `is_shared`, all ranks read it, in rank 0's order.
    """

    def __init__(self, source: Source, steps: int | None, *, wraps: bool = False, is_shared: bool = False) -> None:
        is_endless = wraps and source.is_cyclic
        if steps is not None and not is_endless and 0 < (source.length or 0) < steps:
            warnings.warn(
                f"Asked for {steps} steps, but the data runs out after {source.length} batches, so only those are "
                "taken. A step is a batch, not a sample: leave the number of steps out to take them all.",
                stacklevel=3,
            )
            steps = None
        self.source, self._steps, self._wraps = source, steps, wraps and steps is not None
        self._world = ranks.world if is_shared else ranks.Ranks()
        self.done = 0
        """The batches handed out in this epoch."""
        self.is_dry = False
        self._epochs = self._seed = self._taken = 0
        self._upcoming: Lookahead[Batches] = Lookahead(())
        self._passes: list[tuple[int, int]] = []
        """For each pass that this epoch has read, its seed and the step, perhaps negative, at which it began."""

    @property
    def steps(self) -> int | None:
        return self._steps or self.source.length

    def epoch(self, admit: Callable[[int], int]) -> Generator[Batches, None, None]:
        """The rest of this epoch. `admit` says how many of the batches that are ready may run at once."""
        if self.done == 0 and self.source.is_repeatable and not self._wraps:
            self._taken = 0
        self._passes = []
        self.source.on_epoch_begin()
        while self.done != self._steps:
            from_start = self._taken == 0
            yield from self._read(admit)
            if self.done == self._steps or not self._wraps or not self.source.is_repeatable:
                break
            if from_start and self._taken == 0:
                break
            self._taken = 0
        if self.done < (self._steps or 1):
            self._run_dry()

    def look_ahead(self) -> None:
        """Loads the next batch now, while the device is busy."""
        self._upcoming.peek()

    def recall(self, step: int) -> tuple[Any, NDArray[Any]] | None:
        """The whole batch of a step of this epoch, counted from zero, and the numbers of its rows. Only arrays can."""
        seed, first = next((seed, first) for seed, first in reversed(self._passes) if first <= step)
        return self.source.recall(seed, step - first)

    def end_epoch(self) -> None:
        self.source.on_epoch_end()
        self._epochs += 1
        self.done = 0

    def position(self) -> dict[str, int]:
        return {"epochs": self._epochs, "done": self.done, "seed": self._seed, "taken": self._taken}

    def seek(self, position: dict[str, int]) -> None:
        """Goes forward to a position. The source sees the epochs go by, since it may shuffle itself between them."""
        while self._epochs < position["epochs"]:
            self.source.on_epoch_begin()
            self.end_epoch()
        self.done, self._seed, self._taken = position["done"], position["seed"], position["taken"]

    def _read(self, admit: Callable[[int], int]) -> Generator[Batches, None, None]:
        if self._taken == 0 and self.source.needs_seed:
            self._seed = self._world.gather("shuffling", int(seeds.host_rng().integers(2**53)))[0]
        self._passes.append((self._seed, self.done - self._taken))
        stop = None if self._steps is None else self._taken + self._steps - self.done
        with closing(self.source.read(self._seed, self._taken, stop)) as reading:
            self._upcoming = Lookahead(reading)
            for data, left, feed, share in self._upcoming:
                while left:
                    length = admit(left)
                    left, self.done, self._taken = left - length, self.done + length, self._taken + length
                    yield Batches(data, length, feed, share)

    def _run_dry(self) -> None:
        if self._epochs == self.done == 0:
            raise no_batches()
        if not self.is_dry:
            warnings.warn(
                f"The data ran out after {self._epochs} whole epochs and {self.done} batches. A generator can be read "
                "only once: make it loop for ever and give the number of steps, or use a `PyDataset`.",
                stacklevel=2,
            )
        self.is_dry = True

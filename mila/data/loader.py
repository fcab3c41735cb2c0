"""`Loader`: cuts a source's batches into epochs, and knows how far it has come."""

import copy
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from typing import Any, Literal

from numpy.typing import NDArray

from mila import tree
from mila.backend.core import DeviceContext, ranks
from mila.data.arrays import ArraySource
from mila.data.buckets import BucketDataset, BucketSource
from mila.data.columns import is_array
from mila.data.dataset import Dataset
from mila.data.iterables import IterableSource, Lookahead
from mila.data.journal import Journal
from mila.data.packing import Arrays, present
from mila.data.pipeline.chance import draw_seed
from mila.data.pipeline.counts import INFINITE_CARDINALITY
from mila.data.py_dataset import PyDataset, PyDatasetSource
from mila.data.schema import UNKNOWN, Schema
from mila.data.shares import Seat
from mila.data.source import Batches, Reading, Source, no_batches
from mila.data.streams import Conversion, DatasetSource
from mila.data.table import ClassWeight, Table
from mila.data.tokens import TokenDataset, TokenSource
from mila.random import seeds


def gives_batches(x: object) -> bool:
    """Whether `x` is a dataset, a generator or a list of `(x, y)` tuples, rather than arrays."""
    if isinstance(x, Mapping | str | bytes) or is_array(x):
        return False
    if tree.is_nested(x):
        return isinstance(x, list) and all(isinstance(item, tuple) for item in x)
    return isinstance(x, Iterable)


def open_source(
    x: Any,
    y: Arrays = None,
    sample_weight: Arrays = None,
    class_weight: ClassWeight | None = None,
    batch_size: int | None = None,
    steps: int | None = None,
    shuffle: bool | str = False,
    context: DeviceContext | None = None,
    schema: Schema = UNKNOWN,
) -> Source:
    """The source for the data arguments of `fit`, `evaluate` or `predict`."""
    if y is None and gives_batches(x):
        if sample_weight is not None:
            raise ValueError(f"A {type(x).__name__} gives `(x, y, sample_weight)` itself. Leave `sample_weight` out.")
        convert = Conversion(class_weight, schema)
        if isinstance(x, Dataset):
            if steps is None and x.cardinality() == INFINITE_CARDINALITY:
                raise ValueError("The dataset repeats without end, so say how many steps to take from it.")
            return DatasetSource(x.stage, convert)
        if type(x) is TokenDataset:
            return TokenSource(x, bool(shuffle), convert)
        if isinstance(x, BucketDataset):
            return BucketSource(x, bool(shuffle), convert)
        if not isinstance(x, PyDataset):
            return IterableSource(x, convert)
        if steps is None and x.num_batches is None:
            raise ValueError(f"{type(x).__name__} has no `__len__`, so say how many steps to take from it.")
        return PyDatasetSource(x, bool(shuffle), convert)
    if gives_batches(x) and not isinstance(x, list):
        raise ValueError(f"A {type(x).__name__} gives `(x, y)` batches itself. Leave `y` out.")
    return ArraySource(Table(x, y, sample_weight, class_weight, schema), batch_size, steps, shuffle, context)


class Loader:
    """An epoch is one pass, or `steps` batches. If it `wraps`, each goes on where the last one stopped.

    If it does not, `steps` is only a limit. If it `is_shared`, all ranks read it, in rank 0's order.
    """

    def __init__(self, source: Source, steps: int | None, *, wraps: bool = False, is_shared: bool = False) -> None:
        if steps is not None and source.is_repeatable and 0 < (source.length or 0) < steps:
            if wraps and not source.is_cyclic:
                raise ValueError(
                    f"Asked for {steps} steps in each epoch, but the data runs out after {source.length} batches. "
                    "A step is a batch, not a sample: leave `steps_per_epoch` out to take them all."
                )
            steps = steps if wraps else None
        self.source, self._steps, self._wraps = source, steps, wraps and steps is not None
        self._world = ranks.world if is_shared else ranks.Ranks()
        source.seat = Seat.own() if is_shared else None
        self.done = 0
        """The batches handed out in this epoch."""
        self.shortage: str | None = None
        """Once the data has run out too soon, the error to raise when the epoch's work is safe."""
        self._journal: Journal | None = None
        self._epochs = self._seed = 0
        self._taken = 0
        """The batches handed out in this pass, which may have begun in an earlier epoch."""
        self._upcoming: Lookahead[Batches] = Lookahead(())
        self._passes: list[tuple[int, int]] = []
        """For each pass that this epoch has read, its seed and the step, perhaps negative, at which it began."""

    @property
    def steps(self) -> int | None:
        return self._steps or self.source.length

    def epoch(self, admit: Callable[[int], int]) -> Reading:
        """The rest of this epoch. `admit` says how many of the batches that are ready may run at once."""
        self._passes = []
        if self.done == 0:
            if self.source.is_repeatable and not self._wraps:
                self._taken = 0
            self._hook("begin")
        while self.done != self._steps:
            from_start = self._taken == 0
            yield from self._read(admit)
            is_whole = self.done == self._steps or (self.done and not self._wraps)
            is_empty = from_start and self._taken == 0
            if is_whole or is_empty or not self.source.is_repeatable:
                break
            self._taken = 0
        if self._epochs == self.done == 0:
            raise no_batches()
        if self.done == 0 or (self._wraps and self.done != self._steps):
            self.shortage = (
                f"ran out after {self._epochs} whole epochs and {self.done} batches. A generator can be read only "
                "once: make it loop for ever and give the number of steps, or use a `PyDataset`."
            )

    def look_ahead(self) -> list[NDArray[Any]]:
        """While the device is busy, loads the next batch and gives its arrays, or shuffles for the next pass."""
        upcoming = [] if self.source.changes == "between steps" else self._upcoming.peek()
        if self.source.needs_seed and self._taken == self.source.length:
            self.source.expect(draw_seed(copy.deepcopy(seeds.host_rng())))
        return [array for batches in upcoming if batches.feed is None for array in present(batches.data)]

    def recall(self, step: int) -> tuple[Any, NDArray[Any]] | None:
        """The whole batch of a step of this epoch, counted from zero, and the numbers of its rows. Only arrays can."""
        seed, first = next((seed, first) for seed, first in reversed(self._passes) if first <= step)
        return self.source.recall(seed, step - first)

    def end_epoch(self) -> None:
        self._hook("end")
        self._epochs += 1
        self.done = 0

    def require_several_epochs(self) -> None:
        if self._steps is None and not self.source.is_repeatable:
            raise ValueError(
                "`x` is a generator, which can be read only once, so the first of several epochs would use it up. "
                "Make it loop for ever and pass `steps_per_epoch`, or pass a list of its batches or a `PyDataset`."
            )

    def keep(self) -> None:
        """Makes a generator of validation batches serve every epoch."""
        self.source.keep(self._steps)

    def keep_journal(self) -> None:
        """Before the first batch is read, makes `position` hold what it takes to repeat the user's batches."""
        if self.source.dataset is not None:
            if not self.source.is_repeatable:
                self.source.sample()  # A generator makes its own random generators when it starts.
            self._journal = Journal(self.source)
            self._journal.begin_pass()

    def position(self) -> dict[str, Any]:
        position = {"epochs": self._epochs, "done": self.done, "seed": self._seed, "taken": self._taken}
        position["source"] = self.source.state()
        return position if self._journal is None else {**position, "journal": self._journal.entries()}

    def seek(self, position: dict[str, Any]) -> bool:
        """Goes to a position, and tells whether the batches of its epoch so far are those that were trained on.

        The source sees the epochs go by, since it may shuffle itself between them.
        """
        source, journal = self.source, self._journal or Journal(self.source)
        journal.load(position.get("journal", {}))
        for epoch in range(self._epochs, position["epochs"]):
            source.on_epoch_begin()
            if epoch + 1 == position["epochs"]:
                journal.return_to("end")
            source.on_epoch_end()
        self._epochs, self.done = position["epochs"], position["done"]
        self._seed, self._taken = position["seed"], position["taken"]
        source.restore(position.get("source"))
        if self.done:
            journal.return_to("begin")
            source.on_epoch_begin()
            is_same = journal.retrace(self._seed, self._taken - self.done, self._taken) or self.done == self.steps
        else:
            self._skip_to_epoch(journal)
            is_same = True
        self.resume_drawing()
        return is_same

    def resume_drawing(self) -> None:
        """After `seek`, puts the random generators where they were before the next batch was made."""
        if self._journal is not None:
            self._journal.return_to("now")
            if self.done:
                self._journal.return_to(self._taken)

    def _skip_to_epoch(self, journal: Journal) -> None:
        if self.source.is_repeatable and not self._wraps:
            self._taken = 0
        if journal.skip(self._seed, self._taken) > self._taken and self._steps:
            # A generator cannot go back to the start of an epoch that is redone, so it goes on to that of the next.
            self._taken = self.source.skip(self._seed, self._taken + self._steps)

    def _hook(self, moment: Literal["begin", "end"]) -> None:
        if self._journal is not None:
            self._journal.note(moment)
        (self.source.on_epoch_begin if moment == "begin" else self.source.on_epoch_end)()

    def _read(self, admit: Callable[[int], int]) -> Reading:
        if self._taken == 0 and self.source.needs_seed:
            own = self.source.next_seed(), self.source.state()
            self._seed, state = self._world.gather("shuffling", own)[0]
            self.source.restore(state)
        self._passes.append((self._seed, self.done - self._taken))
        stop = None if self._steps is None else self._taken + self._steps - self.done
        reading = self.source.read(self._seed, self._taken, stop)
        if self._journal is not None:
            if self._taken == 0 and (self._epochs or self.done):
                self._journal.begin_pass()
            reading = self._journal.following(reading, self._taken)
        of_source = self.source.checksum() if self._world.size > 1 else 0
        with closing(reading):
            self._upcoming = Lookahead(self._own_rows(batches) for batches in reading)
            for data, left, feed, share, of_batch in self._upcoming:
                while left:
                    length = admit(left)
                    left -= length
                    self.done += length
                    self._taken += length
                    yield Batches(data, length, feed, share, of_batch ^ of_source)

    def _own_rows(self, batches: Batches) -> Batches:
        if batches.share is not None or self.source.seat is None:
            return batches
        return Batches.cut_from(batches.data, self.source.seat)

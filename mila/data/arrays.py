"""Batches of the rows of arrays."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mila.backend.core import DeviceContext, ceil_div
from mila.compiler.feed import Feed
from mila.data import checksums
from mila.data.pipeline.loading import loaded
from mila.data.pipeline.pending import Rows
from mila.data.source import Batches, Reading, Source
from mila.data.streams import own_rows
from mila.data.table import Table

LARGEST_COPY = 1 << 30
"""Arrays that would need a larger converted copy than this are converted a batch at a time."""
DEVICE_SHARE = 0.25
"""How much of a device's free memory the data may take."""
DEFAULT_BATCH_SIZE = 32
_WORTH_A_THREAD = 1 << 16
_COMPARED_BYTES = 1 << 20


class ArraySource(Source):
    """Given a context, arrays that fit go there once and programs gather their own batches. Others are streamed."""

    def __init__(
        self,
        table: Table,
        batch_size: int | None,
        steps: int | None,
        shuffle: bool | str,
        context: DeviceContext | None,
    ) -> None:
        self.table, self.shuffle, self._context = table, shuffle, context
        self.batch_size = batch_size or (ceil_div(len(table.rows), steps) if steps else DEFAULT_BATCH_SIZE)
        self.is_cyclic = batch_size is None  # The steps chose the size, and rounding it up may leave fewer batches.
        self.needs_seed = bool(shuffle)
        self._row_bytes = sum(column.row_bytes for column in table.columns)
        self._shuffled: dict[int, NDArray[Any]] = {}

    @property
    def length(self) -> int:
        return ceil_div(len(self.table.rows), self.batch_size)

    def sample(self) -> Any:
        return self._take(self._order(None)[: self.batch_size])

    def read(self, seed: int, start: int, stop: int | None) -> Reading:
        size = self.batch_size
        order = self._order(seed if self.shuffle else None)[start * size : None if stop is None else stop * size]
        if not len(order):
            return
        if self._feed is None:
            yield from self._stream(order)
            return
        numbers = np.arange(order.start, order.stop) if isinstance(order, range) else order
        full, last = np.split(numbers, [len(numbers) - len(numbers) % size])
        runs = [
            (run, self.seat and self.seat.share_of(run.shape[1]))
            for run in (full.reshape(-1, size), last[None])
            if run.size
        ]
        runs = [(run if share is None else run[:, share.rows], share) for run, share in runs]
        self._feed.start(np.concatenate([run.ravel() for run, _ in runs]))
        for run, share in runs:
            yield Batches(self.table.nest(self._feed.specs(run.shape[1])), len(run), self._feed, share)

    def checksum(self) -> int:
        count, is_slow = len(self.table.rows), any(x.is_lazy or x.is_text for x in self.table.columns)
        most = max(checksums.FEW_ROWS, 0 if is_slow else _COMPARED_BYTES // max(self._row_bytes, 1))
        rows = self._take(checksums.sampled_rows(count, most))
        return checksums.checksum([count, self.batch_size, bool(self.shuffle), rows], _COMPARED_BYTES)

    def expect(self, seed: int) -> None:
        self._order(seed)

    def on_epoch_begin(self) -> None:
        if self.changes != "never":
            self.table.refresh()
            vars(self).pop("_feed", None)

    def recall(self, seed: int, index: int) -> tuple[Any, NDArray[Any]]:
        rows = self._order(seed if self.shuffle else None)[index * self.batch_size :][: self.batch_size]
        return self._take(rows), self.table.rows.start + np.asarray(rows)

    def flaws(self) -> Iterator[str]:
        return filter(None, (column.flaw(self.table.rows) for column in self.table.columns))

    def _order(self, seed: int | None) -> range | NDArray[Any]:
        """The rows of a pass, counted from the table's first. Each batch takes the next `batch_size` of them."""
        count = len(self.table.rows)
        if seed is None:
            return range(count)
        if seed not in self._shuffled:
            rng, order = np.random.default_rng(seed), np.arange(count)
            whole_batches = order[: count - count % self.batch_size].reshape(-1, self.batch_size)
            rng.shuffle(whole_batches if self.shuffle == "batch" else order)
            self._shuffled = {seed: order}
        return self._shuffled[seed]

    def _take(self, rows: range | NDArray[Any]) -> Any:
        first = self.table.rows.start
        places = slice(first + rows.start, first + rows.stop) if isinstance(rows, range) else first + rows
        return self.table.take(places)

    def _stream(self, order: range | NDArray[Any]) -> Reading:
        size = self.batch_size
        is_work = self.shuffle or any(column.needs_copy for column in self.table.columns)
        may_run_ahead = len(order) > size and self.changes != "between steps"
        workers = int(bool(is_work) and may_run_ahead and size * self._row_bytes >= _WORTH_A_THREAD)
        batches = (Rows(self._take, order[start : start + size], workers) for start in range(0, len(order), size))
        return loaded(own_rows(batches, lambda batch: batch, self.seat))

    @cached_property
    def _feed(self) -> Feed | None:
        columns, rows = self.table.columns, self.table.rows
        if self._context is None or self.changes == "between steps" or any(x.is_lazy or x.is_text for x in columns):
            return None
        copied = len(rows) * sum(column.row_bytes for column in columns if column.needs_copy)
        free = self._context.free_bytes()
        if copied > LARGEST_COPY or (free is not None and len(rows) * self._row_bytes > DEVICE_SHARE * free):
            return None
        return Feed(self._context, [column.take(slice(rows.start, rows.stop)) for column in columns])

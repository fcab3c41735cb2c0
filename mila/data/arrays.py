"""Batches of the rows of arrays."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, TypeAlias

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
from mila.graph.sharing import Share

Order: TypeAlias = range | NDArray[Any]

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
        return self._take(range(len(self.table.rows))[: self.batch_size])

    def read(self, seed: int, start: int, stop: int | None) -> Reading:
        rows = self._rows_of_batches(seed, start, stop)
        if len(rows):
            yield from self._streamed(rows) if self._feed is None else self._fed(rows, self._feed)

    def checksum(self) -> int:
        count, most = len(self.table.rows), checksums.FEW_ROWS
        if self._is_plain:
            most = max(most, _COMPARED_BYTES // max(self._row_bytes, 1))
        rows = self._take(checksums.sampled_rows(count, most))
        return checksums.checksum([count, self.batch_size, bool(self.shuffle), rows], _COMPARED_BYTES)

    def expect(self, seed: int) -> None:
        self._order(seed)

    def on_epoch_begin(self) -> None:
        if self.changes != "never":
            self.table.refresh()
            vars(self).pop("_feed", None)

    def recall(self, seed: int, index: int) -> tuple[Any, NDArray[Any]]:
        rows = self._rows_of_batches(seed, index, index + 1)
        return self._take(rows), self.table.rows.start + np.asarray(rows)

    def flaws(self) -> Iterator[str]:
        return filter(None, (column.flaw(self.table.rows) for column in self.table.columns))

    def _rows_of_batches(self, seed: int, start: int, stop: int | None) -> Order:
        return self._order(seed)[start * self.batch_size : None if stop is None else stop * self.batch_size]

    def _order(self, seed: int) -> Order:
        """The rows of a pass, counted from the table's first. Each batch takes the next `batch_size` of them."""
        count = len(self.table.rows)
        if not self.shuffle:
            return range(count)
        if seed not in self._shuffled:
            rng, order = np.random.default_rng(seed), np.arange(count)
            whole_batches = order[: count - count % self.batch_size].reshape(-1, self.batch_size)
            rng.shuffle(whole_batches if self.shuffle == "batch" else order)
            self._shuffled = {seed: order}
        return self._shuffled[seed]

    def _take(self, rows: Order) -> Any:
        first = self.table.rows.start
        places = slice(first + rows.start, first + rows.stop) if isinstance(rows, range) else first + rows
        return self.table.take(places)

    def _fed(self, order: Order, feed: Feed) -> Reading:
        """The whole batches as one run, and a short last one as another."""
        numbers = np.arange(order.start, order.stop) if isinstance(order, range) else order
        whole, last = np.split(numbers, [len(numbers) - len(numbers) % self.batch_size])
        runs = [self._own_part(run) for run in (whole.reshape(-1, self.batch_size), last[None]) if run.size]
        feed.start(np.concatenate([run.ravel() for run, _ in runs]))
        for run, share in runs:
            yield Batches(self.table.nest(feed.specs(run.shape[1])), len(run), feed, share)

    def _own_part(self, run: NDArray[Any]) -> tuple[NDArray[Any], Share | None]:
        """Of row numbers in the shape (batches, rows)."""
        if self.seat is None:
            return run, None
        share = self.seat.share_of(run.shape[1])
        return run[:, share.rows], share

    def _streamed(self, order: Order) -> Reading:
        size = self.batch_size
        is_work = self.shuffle or any(column.needs_copy for column in self.table.columns)
        may_run_ahead = len(order) > size and self.changes != "between steps"
        workers = 1 if is_work and may_run_ahead and size * self._row_bytes >= _WORTH_A_THREAD else 0
        batches = (Rows(self._take, order[start : start + size], workers) for start in range(0, len(order), size))
        return loaded(own_rows(batches, self.seat))

    @property
    def _is_plain(self) -> bool:
        """Whether all columns are numbers in memory."""
        return not any(column.is_lazy or column.is_text for column in self.table.columns)

    @cached_property
    def _feed(self) -> Feed | None:
        columns, rows = self.table.columns, self.table.rows
        if self._context is None or self.changes == "between steps" or not self._is_plain:
            return None
        copied = len(rows) * sum(column.row_bytes for column in columns if column.needs_copy)
        free = self._context.free_bytes()
        if copied > LARGEST_COPY or (free is not None and len(rows) * self._row_bytes > DEVICE_SHARE * free):
            return None
        return Feed(self._context, [column.take(slice(rows.start, rows.stop)) for column in columns])

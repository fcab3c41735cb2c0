"""From pending elements to a step's batches: the one way for all data that is not fed from the device."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from typing import Any

from mila.data.checksums import checksum
from mila.data.packing import unpack_x_y_sample_weight
from mila.data.pipeline import chance
from mila.data.pipeline.chance import Pass
from mila.data.pipeline.loading import Stream, loaded
from mila.data.pipeline.pending import Call, Divisible, Pending, Ready
from mila.data.pipeline.stage import Stage
from mila.data.schema import Schema
from mila.data.shares import Seat
from mila.data.source import Batches, Reading, Source, ignore, no_batches, passed_over
from mila.data.table import ClassWeight, batch_of
from mila.graph.sharing import Share


@dataclass(frozen=True)
class Conversion:
    """Turns what a dataset gave into arrays that a step can take."""

    class_weight: ClassWeight | None = None
    schema: Schema = field(default_factory=Schema)

    def __call__(self, batch: Any) -> Any:
        return batch_of(*unpack_x_y_sample_weight(batch), self.class_weight, self.schema, is_all=False)


class _Shown(Ready):
    """A divisible batch that was loaded whole, as a sample. Another rank may load only its own rows of it."""

    def __init__(self, element: Any, pending: Pending) -> None:
        super().__init__(element)
        self._pending = pending

    def generated(self) -> list[Any]:
        return self._pending.generated()


def own_rows(
    pendings: Iterable[Pending], seat: Seat | None, convert: Callable[[Any], Any] = lambda batch: batch
) -> Iterator[Pending]:
    """Each gives `Batches`. Of a batch that is divisible, the other ranks' rows are never loaded."""

    def of_whole(batch: Any) -> Batches:
        return Batches.cut_from(convert(batch), seat)

    def of_shown(known: int, batch: Any) -> Batches:
        return of_whole(batch)._replace(checksum=known)

    def of_part(known: int, share: Share, rows: Any) -> Batches:
        return Batches(convert(rows), share=share, checksum=known)

    for pending in pendings:
        if seat is not None and isinstance(pending, Divisible):
            share = seat.share_of(len(pending.rows))
            yield Call(partial(of_part, checksum(pending.generated()), share), pending.part(share.rows))
        elif seat is not None and isinstance(pending, _Shown):
            yield Call(partial(of_shown, checksum(pending.generated())), pending)
        else:
            yield Call(of_whole, pending)


class DatasetSource(Source):
    """Its seed is the number of a pass. That stays open from one read to the next, and skipping loads nothing."""

    needs_seed = True
    length: int | None = None

    def __init__(self, stage: Stage, convert: Conversion) -> None:
        self.dataset, self._stage, self._convert = stage, stage, convert
        self.length = stage.count if stage.count >= 0 else None
        self._sample: list[Any] = []
        self._open: Stream[Batches] | None = None
        self._place: tuple[int, Seat | None, int] | None = None
        """The pass that is open, for whom, and its next batch."""

    def next_seed(self) -> int:
        return chance.begin_pass(self._stage.chances)

    def checksum(self) -> int:
        return checksum([self._stage.count, *(part() for part in self._stage.origins)])

    def state(self) -> Any:
        return chance.state_of(self._stage.chances)

    def restore(self, state: Any) -> None:
        if state is not None and state != self.state():
            self.close()
            chance.restore(self._stage.chances, state)

    def sample(self) -> Any:
        if not self._sample:
            self._begin(chance.upcoming_pass(self._stage.chances))
        return self._sample[0]

    def _begin(self, seed: int) -> None:
        """The pass goes on with the batch that it has shown, since a generator may not give that again."""
        pendings = self._stage.read(Pass((seed,)))
        head = list(islice(pendings, 1))
        if not (first := list(loaded(head))):
            raise no_batches()
        self._sample.append(self._convert(first[0]))
        shown = _Shown(first[0], head[0]) if isinstance(head[0], Divisible) else Ready(first[0])
        self._go_on(seed, 0, chain([shown], pendings))

    def skip(self, seed: int, count: int, before: Callable[[int], None] = ignore) -> int:
        self.close()
        pendings = self._stage.read(Pass((seed,)))
        self._go_on(seed, passed_over(pendings, range(count), before), pendings)
        return count

    def _go_on(self, seed: int, index: int, pendings: Iterable[Pending]) -> None:
        self._open = self._stage.load(own_rows(pendings, self._seat, self._convert))
        self._place = seed, self._seat, index

    @property
    def _seat(self) -> Seat | None:
        return None if self._stage.is_stateful else self.seat

    def read(self, seed: int, start: int, stop: int | None) -> Reading:
        if not self._sample:
            self._begin(seed)
        if self._place != (seed, self._seat, start):
            self.skip(seed, start)
        assert self._open is not None
        index = start
        for batches in islice(self._open, None if stop is None else stop - start):
            index += 1
            self._place = seed, self._seat, index
            yield batches
        if index != stop:
            self.length = index

    def close(self) -> None:
        if self._open is not None:
            self._open.close()
        self._open = self._place = None

"""Sharded variables. One keeps its shape and its methods, but its value lies in the ranks' `Shard`s.

The shards mirror their variables: that of a weight has the shards of the weight's master and 16-bit copy as its own.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from mila import dtypes
from mila.backend.core import Buffer, DeviceContext, Ints, Spec, ranks
from mila.graph import changes, meetings, sharding
from mila.graph.scope import eager_context, eagerly, scope
from mila.graph.storage import Storage
from mila.graph.tensor import Tensor
from mila.graph.variable import Variable

SMALL = 1 << 16
"""A weight of fewer elements, such as a bias, always keeps a whole copy."""


class Shard(Variable):
    """This rank's run of the variable `whole`."""

    def __init__(self, whole: Variable, copy: Storage | None, first: Storage) -> None:
        super().__init__(0, dtype=whole.spec.dtype, trainable=False, autocast=False, name=whole.name)
        self._storage, self.spec, self.shape = first, first.spec, first.spec.shape
        self.whole, self.path = whole, whole.path
        self.copy = copy
        """The whole value, if each rank keeps that too. Programs read it, and renew it when they change the shard."""
        self.number = meetings.enrol(self)

    def gathered(self) -> NDArray[Any]:
        runs = np.empty((ranks.world.size, self.size), dtypes.NUMPY[self.spec.dtype])
        runs[ranks.world.rank] = self._storage.numpy()
        ranks.world.gather_rows(runs)
        return runs.reshape(-1)[: self.whole.size].reshape(self.whole.shape)


class _Spread(Storage):
    """The storage of a sharded variable."""

    def __init__(self, shard: Shard) -> None:
        self.spec, self._shard, self._run, self._copy = shard.whole.spec, shard, shard._storage, shard.copy

    @property
    def is_blank(self) -> bool:
        return self._run.is_blank

    @property
    def context(self) -> DeviceContext | None:
        return self._run.context

    def place(self, preferred: DeviceContext) -> None:
        for storage in filter(None, (self._run, self._copy)):
            storage.place(preferred)

    def buffer(self, preferred: DeviceContext) -> Buffer:
        if self._copy is None:
            raise ValueError(f"'{self._shard.path}' is sharded, so no rank has memory that holds all of it.")
        self.place(preferred)
        return self._copy.buffer(preferred)

    def numpy(self) -> NDArray[Any]:
        return self.gathered() if self._copy is None else self._copy.numpy()

    def gathered(self) -> NDArray[Any]:
        number = self._shard.number
        return meetings.gather(number, f"reading sharded variable {number}, as `get_weights`, `numpy` and layers do")

    def lend(self) -> Tensor:
        if self._copy is None:
            return Tensor(self.spec, (self.context or eager_context()).from_numpy(self.gathered()))
        return self._copy.lend()

    def recall(self) -> None:
        if self._copy is not None:
            self._copy.recall()

    def store(self, value: NDArray[Any] | Tensor) -> None:
        """All ranks take rank 0's value, except within a shared step, whose end pools their changes."""
        array = np.array(
            value.numpy() if isinstance(value, Tensor) else value, dtypes.NUMPY[self.spec.dtype], order="C"
        )
        if scope.share is None:
            _of_rank_0(array, f"setting sharded variable {self._shard.number}, as `set_weights` and `assign` do")
        self._shard.commit(sharding.run_of_array(array))
        if self._copy is not None:
            self._copy.store(array)

    def store_block(self, preferred: DeviceContext, corner: Ints, block: NDArray[Any]) -> None:
        """Every rank is given every block, and takes what lies in its run."""
        if self._copy is not None:
            self._copy.store_block(preferred, corner, block)
        context, own = self.context or preferred, sharding.own_range(self.spec.size)
        with context.lock:
            changes.announce([self._shard])
            if self._run.is_blank:
                self._run.store(np.zeros(self._run.spec.shape, dtypes.NUMPY[self.spec.dtype]))
            run, offset = self._run.buffer(context), 0
        for start, shape in _boxes(self.spec.shape, own.start, own.stop):
            box = Spec(shape, self.spec.dtype)
            low, high = np.maximum(start, corner), np.minimum(np.add(start, shape), np.add(corner, block.shape))
            if (low < high).all():
                common = block[tuple(map(slice, low - corner, high - corner))]
                Storage(run.view(box, offset)).store_block(context, tuple((low - start).tolist()), common)
            offset += box.nbytes

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            f"'{self._shard.path}' is sharded, and cannot be copied or pickled. Use `save`, or `clone_model` and "
            "`set_weights`."
        )


def _boxes(shape: Ints, start: int, stop: int) -> Iterator[tuple[Ints, Ints]]:
    """The corners and shapes of the boxes that these elements of a flattened array fill, in order."""
    row_size = math.prod(shape[1:])
    while start < stop:
        row, within = divmod(start, row_size)
        if not within and (rows := (stop - start) // row_size):
            yield (row, *[0] * len(shape[1:])), (rows, *shape[1:])
            start += rows * row_size
        else:
            end = min(row_size, within + stop - start)
            yield from (((row, *corner), (1, *box)) for corner, box in _boxes(shape[1:], within, end))
            start += end - within


def _of_rank_0(array: NDArray[Any], doing: str) -> NDArray[Any]:
    meetings.meet(doing)
    ranks.world.broadcast(array)
    return array


def stays_whole(weight: Variable) -> bool:
    """Whether each rank keeps a copy of what programs compute with."""
    return meetings.mode != "weights" or weight.size < SMALL


def split_weight(weight: Variable) -> None:
    """Shards rank 0's value of a weight, its 16-bit copy and its master, unless they are sharded already."""
    if weight.narrow is not None:
        _split(weight.narrow, stays_whole(weight))
    _split(weight, stays_whole(weight) and (weight.narrow is None or weight.size < SMALL))
    if weight.master is not None:
        _split(weight.master, keeps_copy=False)
    for variable in _with_twins(weight):
        assert variable.shard is not None
        variable.shard.narrow = None if variable.narrow is None else variable.narrow.shard
        variable.shard.master = None if variable.master is None else variable.master.shard


def split_slot(slot: Variable) -> None:
    """Its first value is the same on all ranks, and need not travel."""
    _split(slot, keeps_copy=False, is_alike=True)


def _split(variable: Variable, keeps_copy: bool, is_alike: bool = False) -> None:
    if variable.shard is not None:
        return
    old, doing = variable._storage, f"sharding a variable of {variable.spec}, as building or loading a model does"

    def first() -> NDArray[Any]:
        array = old.numpy() if is_alike else _of_rank_0(old.numpy(), doing)
        if keeps_copy:
            old.store(array)
        return sharding.run_of_array(array)

    run = Storage(first if old.is_blank else first(), Spec((sharding.run_length(variable.size),), variable.spec.dtype))
    with eagerly():
        variable.shard = Shard(variable, old if keeps_copy else None, run)
    variable._storage = _Spread(variable.shard)
    if old.context is not None:
        variable.place(old.context)


def _with_twins(weight: Variable) -> list[Variable]:
    return [variable for variable in (weight, weight.narrow, weight.master) if variable is not None]


def rejoin(variables: Iterable[Variable]) -> None:
    """Follows a change of their shards, which they then show."""
    for variable in (twin for each in variables for twin in _with_twins(each)):
        if (shard := variable.shard) is None:
            continue
        if scope.trace is not None:
            scope.trace.write(variable, sharding.joined(shard.read(), shape=variable.shape, number=shard.number))
        elif shard.copy is not None:
            changes.announce([variable])
            shard.copy.store(meetings.gather(shard.number, f"changing sharded variable {shard.number}"))


def is_spread(variable: Variable) -> bool:
    """Whether it takes all ranks to read it."""
    return variable.shard is not None and variable.shard.copy is None


def own_part(variable: Variable) -> Variable:
    """What this rank updates of it."""
    return variable if variable.shard is None else variable.shard


def catch_up(weights: Iterable[Variable]) -> None:
    """Gives new shards what the open trace had assigned to their weights before."""
    for variable in (twin for weight in weights for twin in _with_twins(weight)):
        if scope.trace is not None and variable.shard is not None and variable in scope.trace.writes:
            variable.commit(variable.read())

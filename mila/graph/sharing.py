"""A step whose batch the ranks share.

Each rank computes as if its rows were the whole batch. The batch's loss or gradient is then the mean of the ranks',
each weighted by its share of the rows. Outside such a step, this rank's rows are the batch.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple

from mila.ambient import setting
from mila.backend.contracts import collectives as contracts
from mila.graph.op import Gradients, Op, composite, only_read_once, same_as_input
from mila.graph.scope import require_unrolled, scope
from mila.graph.tensor import Node, Tensor

if TYPE_CHECKING:
    from mila.graph.variable import Variable

BUCKET_BYTES = 25 << 20
"""Enough for a link to reach its bandwidth, and little enough for the first to leave early in the backward pass."""


class Share(NamedTuple):
    """One rank's part of a batch of `batch` rows."""

    rank: int
    ranks: int
    batch: int

    @property
    def rows(self) -> slice:
        """A rank for which no row is left takes the first, with a weight of zero."""
        return slice(self._start(self.rank), self._start(self.rank + 1)) if self.weight else slice(0, 1)

    @property
    def weight(self) -> float:
        return (self._start(self.rank + 1) - self._start(self.rank)) / self.batch

    def _start(self, rank: int) -> int:
        each, extra = divmod(self.batch, self.ranks)
        return rank * each + min(rank, extra)


class InPlace(Op):
    """A collective whose outputs may take the memory of its last inputs."""

    def signature(self, node: Node) -> None:
        """Its operation is tied to the ranks that it was built among."""

    def can_repeat(self, node: Node) -> bool:
        return False

    def overwritable(self, node: Node, index: int) -> list[Tensor]:
        return only_read_once(node, [node.inputs[index - len(node.outputs)]])


all_reduce = InPlace(contracts.all_reduce)
await_reduce = InPlace(contracts.await_reduce)


def note_change(variable: Variable) -> None:
    """Precedes a change that this rank makes on its own. The step's end pools such changes."""
    if scope.share is not None:
        scope.changed.setdefault(variable, variable.read())


def summed(tensors: Sequence[Tensor], enabled: Tensor | None = None) -> list[Tensor]:
    """The sums over the ranks, unless `enabled` is false. They are sent in this order, in buckets."""
    require_unrolled("sums over the ranks")
    # To test `enabled`, a GPU waits for the host, so it does so once.
    groups = list(buckets(tensors, BUCKET_BYTES if enabled is None else float("inf")))
    started = [all_reduce(enabled, *(tensors[index] for index in bucket)) for bucket in groups]
    sums = list(tensors)
    for bucket, pending in zip(groups, started, strict=True):
        for index, result in zip(bucket, await_reduce(*pending), strict=True):
            sums[index] = result
    return sums


def buckets(tensors: Sequence[Tensor], limit: float) -> Iterator[list[int]]:
    """Positions of tensors of one dtype. A tensor that would overfill a bucket starts the next."""
    for dtype in dict.fromkeys(tensor.dtype for tensor in tensors):
        bucket: list[int] = []
        filled = 0
        for index, tensor in enumerate(tensors):
            if tensor.dtype == dtype:
                if bucket and filled + tensor.spec.nbytes > limit:
                    yield bucket
                    bucket, filled = [], 0
                bucket.append(index)
                filled += tensor.spec.nbytes
        yield bucket


@composite(same_as_input)
def _mean_over_ranks(x: Tensor, *, weight: float) -> Tensor:
    return summed([x * weight])[0]


@_mean_over_ranks.gradient
def _(dy: Tensor, y: Tensor, x: Tensor, *, weight: float) -> Gradients:
    return (_mean_over_ranks(dy, weight=weight),)


def mean(x: Tensor) -> Tensor:
    """From a mean over this rank's rows to the mean over the batch."""
    if scope.share is None:
        return x
    require_unrolled("sums over the ranks")
    return _mean_over_ranks(x, weight=scope.share.weight)


def moments(means: Tensor, variances: Tensor) -> tuple[Tensor, Tensor]:
    """From the mean and variance of this rank's rows to those of the batch."""
    if scope.share is None:
        return means, variances
    centre = mean(means)
    return centre, mean(variances + (means - centre) * (means - centre))


def extrapolated(x: Tensor) -> Tensor:
    """From a sum over this rank's rows to the sum over a whole batch of such rows."""
    if scope.share is None:
        return x
    return x * (1 / scope.share.weight if scope.share.weight else 0.0)


def total(x: Tensor) -> Tensor:
    """From a sum over this rank's rows to the sum over the batch."""
    return mean(extrapolated(x))


means_own_rows = ContextVar("whether each rank's rows alone are meant", default=False)


def own_rows() -> AbstractContextManager[None]:
    """What the block computes across rows is meant for each rank's rows alone, so a step with it is not refused."""
    return setting(means_own_rows, True)

"""Tensors of which each rank holds one run, and the collectives between those runs and the whole.

A tensor is flattened, padded with zeros to a multiple of the number of ranks, and cut into equal runs.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mila.backend.contracts import collectives as contracts
from mila.backend.core import Ints, Spec, ceil_div, ranks
from mila.backend.core.contract import Contract
from mila.graph import primitives, sharing
from mila.graph.op import Op, Single
from mila.graph.scope import require_unrolled
from mila.graph.tensor import Node, Tensor


class _Gather(Op):
    def has_effect(self, node: Node) -> bool:
        """Other ranks may need what this one does not."""
        return True


class _AwaitGather(_Gather, sharing.InPlace):
    pass


class _AwaitScatter(Op):
    def signature(self, node: Node) -> None:
        """Its operation is tied to the ranks that it was built among."""

    def can_repeat(self, node: Node) -> bool:
        return False


def _joined(run: Spec, *, shape: Ints, number: int) -> Spec:
    return Spec(shape, run.dtype)


reduce_scatter, await_scatter = sharing.InPlace(contracts.reduce_scatter), _AwaitScatter(contracts.await_scatter)
all_gather, await_gather = _Gather(contracts.all_gather), _AwaitGather(contracts.await_gather)
joined = Single(Contract(_joined), name="joined")
"""The whole that the runs of sharded variable `number` make. A pass decides when, and how often, it is gathered."""


def run_length(size: int) -> int:
    return ceil_div(size, ranks.world.size)


def own_range(size: int) -> range:
    """The elements of this rank's run that are not padding."""
    start = ranks.world.rank * run_length(size)
    return range(size)[start : start + run_length(size)]


def padded(values: NDArray[Any], size: int) -> NDArray[Any]:
    """This rank's run, from the values of its `own_range`."""
    return np.pad(values, (0, run_length(size) - values.size))


def run_of_array(array: NDArray[Any]) -> NDArray[Any]:
    own = own_range(array.size)
    return padded(array.reshape(-1)[own.start : own.stop], array.size)


def run_of(x: Tensor) -> Tensor:
    length = run_length(x.size)
    return primitives.window(_all_runs(x), starts=(ranks.world.rank * length,), steps=(1,), shape=(length,))


def scattered(tensors: Sequence[Tensor]) -> list[Tensor]:
    """This rank's runs of the sums over the ranks. They are sent in this order, in buckets."""
    require_unrolled("sums over the ranks")
    runs = list(tensors)
    for bucket in sharing.buckets(tensors, sharing.BUCKET_BYTES):
        pending = reduce_scatter(*(_all_runs(tensors[index]) for index in bucket))
        for index, run in zip(bucket, await_scatter(*pending, parts=ranks.world.size), strict=True):
            runs[index] = run
    return runs


def _all_runs(x: Tensor) -> Tensor:
    return primitives.padded_to(primitives.as_shape(x, (x.size,)), (run_length(x.size) * ranks.world.size,))

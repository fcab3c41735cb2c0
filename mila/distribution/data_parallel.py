"""`DataParallel`, and the setting that turns it on."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from mila import checks
from mila.backend.core import ranks
from mila.graph import meetings
from mila.random import seeds


class DataParallel:
    """Every process that `mpiexec` or `srun` started takes its share of each batch.

    Each holds the whole model and optimizer, unless they `shard` the `"optimizer"`'s state, or the `"weights"` too.
    Without a launcher there is one process, and nothing changes.
    """

    def __init__(
        self,
        device_mesh: object = None,
        devices: Sequence[str] | None = None,
        auto_shard_dataset: bool = True,
        *,
        shard: str | None = None,
    ) -> None:
        from mila.backend import mpi

        checks.unsupported(self, device_mesh=device_mesh, devices=devices)
        checks.one_of(self, "auto_shard_dataset", auto_shard_dataset, (True,))
        self.shard = checks.one_of(self, "shard", shard, (None, "optimizer", "weights"))
        self.world = mpi.join()

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Makes this the distribution inside a `with` block."""
        outer = distribution()
        set_distribution(self)
        try:
            yield
        finally:
            set_distribution(outer)

    def __repr__(self) -> str:
        return f"<DataParallel rank {self.world.rank} of {self.world.size}>"


_current: DataParallel | None = None


def set_distribution(value: DataParallel | None) -> None:
    """Sets how the ranks work together, or with None lets each work alone. Call it before making models or data.

    It gives all ranks the random state of rank 0, in mila, NumPy and Python, so that they shuffle alike.
    """
    global _current
    if not isinstance(value, DataParallel | None):
        raise TypeError(f"`set_distribution` needs a `DataParallel()` or None, but got {value!r}.")
    _current, ranks.world = value, ranks.Ranks() if value is None else value.world
    meetings.mode = value.shard if value is not None and value.world.is_launched else None
    own = seeds.get_state(), np.random.get_state(), random.getstate()
    of_mila, of_numpy, of_python = ranks.world.gather(f"setting the distribution (shard={meetings.mode!r})", own)[0]
    seeds.set_state(of_mila)
    np.random.set_state(of_numpy)
    random.setstate(of_python)


def distribution() -> DataParallel | None:
    """The distribution that is set, if any."""
    return _current


def rank() -> int:
    """The number of this process, from zero."""
    return ranks.world.rank


def size() -> int:
    """How many processes train together."""
    return ranks.world.size

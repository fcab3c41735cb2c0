"""`Samples`: arrays of one shape that are read from files, straight into their places in a batch."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from mila.backend.core import Spec, ceil_div
from mila.data.pipeline.forks import forked
from mila.data.pipeline.pending import Divisible, Indexed, Pending
from mila.data.pipeline.pool import Load, Pool, end_if_unwanted

_LONGEST_RUN, _BYTES_OF_A_RUN = 8, 8 << 20


class Samples(Indexed):
    """`read` gives the array at an index, and changes nothing. `finish` makes an element of arrays and indices."""

    def __init__(
        self,
        read: Callable[[int], NDArray[Any]],
        spec: Spec,
        count: int,
        finish: Callable[[Any, Any], Any],
        workers: int,
    ) -> None:
        super().__init__(lambda index: finish(read(index), index), workers)
        self.spec, self.finish = spec, finish
        self.run = max(1, min(_LONGEST_RUN, _BYTES_OF_A_RUN // spec.nbytes))
        """A task reads so many, since each change of thread costs the GIL about what a photo does."""
        self.fill = forked(partial(_fill, read), Spec((self.run, *spec.shape), spec.dtype), count, workers)

    def batch(self, indices: NDArray[Any]) -> Pending:
        return _Runs(self, indices)


def _fill(read: Callable[[int], NDArray[Any]], out: NDArray[Any], indices: NDArray[Any]) -> None:
    for place, index in enumerate(indices.tolist()):
        end_if_unwanted()
        out[place] = read(index)


class _Runs(Divisible):
    def __init__(self, samples: Samples, indices: NDArray[Any]) -> None:
        self._samples, self.rows, self.workers = samples, indices, samples.workers
        self.tasks = min(ceil_div(len(indices), samples.run), self.workers)

    def __call__(self) -> Any:
        return self._begun(lambda task: task)()

    def start(self, pool: Pool) -> Load:
        return self._begun(partial(pool.submit, self.workers))

    def part(self, rows: slice) -> Self:
        return type(self)(self._samples, self.rows[rows])

    def _begun(self, submit: Callable[[Load], Load]) -> Load:
        samples, indices = self._samples, self.rows
        batch = np.empty((len(indices), *samples.spec.shape), samples.spec.dtype)
        runs = (slice(start, start + samples.run) for start in range(0, len(indices), samples.run))
        waits = [submit(partial(samples.fill, batch[run], indices[run])) for run in runs]

        def whole() -> Any:
            for wait in waits:
                wait()
            return samples.finish(batch, indices)

        return whole

"""Timing steps that are too short for the host to time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from mila.backend.core import Spec

if TYPE_CHECKING:
    from mila.backend.cuda.runtime.context import CudaContext


def time_each(context: CudaContext, steps: Sequence[Callable[[], None]], rounds: int) -> NDArray[Any]:
    """The GPU reads its own clock between the steps of one graph. An empty first step measures what that costs."""
    clock, stamp = context.allocate(Spec((len(steps) + 3,), "int64")), context.kernel("copies.cu", "read_clock")

    def enqueue() -> None:
        for number, step in enumerate([None, None, None, *steps]):
            if step:
                step()
            stamp(1, 1, clock.after(number))

    graph, times = context.record(enqueue), []
    graph.replay(2)
    for _ in range(rounds):
        graph.replay(2)
        times.append(np.diff(context.read(clock))[1:] / 1e9)
    medians = np.median(times, axis=0)
    return np.asarray(medians[1:] - medians[0]).clip(min=0)

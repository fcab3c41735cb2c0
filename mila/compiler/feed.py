"""Data that stays on the device, from which a program gathers its own batches."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mila.backend.core import Buffer, DeviceContext, Spec
from mila.backend.policy import create_operation


class Feed:
    """Arrays with equally many rows. Each batch takes the next rows of the order given to `start`."""

    def __init__(self, context: DeviceContext, arrays: Sequence[NDArray[Any]]) -> None:
        self._context = context
        self._arrays = [context.adopt(array) for array in arrays]
        self._order = context.allocate(Spec((len(arrays[0]),), "int32"))
        self._cursor = context.allocate(Spec((), "int32"))
        self.remaining = 0

    def specs(self, rows: int) -> list[Spec]:
        return [Spec((rows, *array.shape[1:]), array.dtype) for array in self._arrays]

    def start(self, order: NDArray[Any]) -> None:
        """Sets the numbers of the rows to come, at most as many as there are rows."""
        assert 0 <= order.min() <= order.max() < self._order.size
        with self._context.lock:
            self._context.upload(self._order.view(Spec(order.shape, "int32")), order.astype("int32"))
            self._context.upload(self._cursor, np.zeros((), "int32"))
        self.remaining = len(order)

    def enqueue(self, batch: Sequence[Buffer]) -> None:
        operation = create_operation("next_batch", self._context)
        operation.build(self._cursor, self._order, *self._arrays, rows=batch[0].shape[0])
        operation.forward(*batch, self._cursor, self._order, *self._arrays)

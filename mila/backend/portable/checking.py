"""What the kernels of `check` share on every device: a table of runs, so that one launch covers all tensors."""

import numpy as np

from mila.backend.core import Buffer, Operation, Spec
from mila.backend.core.faults import Bounds
from mila.backend.core.operation import Context

VALUES, COUNT, LIMITS, CODE, COLUMNS = range(5)


class TabledCheck(Operation[Context]):
    def build(self, *tensors: Spec, bounds: tuple[Bounds, ...]) -> None:
        self.bounds = bounds
        self.elements = sum(x.size for x in tensors)

    def runs(self, tensors: tuple[Buffer, ...], length: int) -> list[tuple[int, ...]]:
        """A row of the columns above for each `length` elements of each tensor. `LIMITS` holds two float32."""
        rows: list[tuple[int, ...]] = []
        for x, (low, high, fault) in zip(tensors, self.bounds, strict=True):
            limits, code = np.array([low, high], "float32").view("int64").item(), self.context.fault_code(fault)
            rows += [(x.address + 4 * i, min(length, x.size - i), limits, code) for i in range(0, x.size, length)]
        return rows

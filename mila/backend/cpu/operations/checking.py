"""Checks that values lie within bounds, for all tensors in one phase."""

from typing import Any

import numpy as np

from mila.backend.core import Buffer, register
from mila.backend.cpu.codegen.kernel import helper, kernel
from mila.backend.cpu.codegen.pointers import Ints, address_of, compare_and_swap, pointer_to
from mila.backend.cpu.runtime.context import CpuContext
from mila.backend.portable import checking as columns

_RUN = 1 << 12


@helper
def _extremes(bits: Ints, count: int) -> tuple[Any, Any]:
    """The float32 furthest from 0 on each side, NaN included, where there is one. Integer maxima vectorize best."""
    signed, unsigned = np.int32(0), np.uint32(0)
    for i in range(count):
        signed, unsigned = max(signed, bits[i]), max(unsigned, np.uint32(bits[i]))
    return np.int32(signed).view(np.float32), np.uint32(unsigned).view(np.float32)


@kernel
def _check(runs: Ints, fault: Ints, first: int, last: int) -> None:
    for item in range(first, last):
        run = runs + item * columns.COLUMNS
        x, bits = pointer_to("float32", run[columns.VALUES]), pointer_to("int32", run[columns.VALUES])
        limits = pointer_to("float32", address_of(run + columns.LIMITS))
        low, high, count = limits[0], limits[1], run[columns.COUNT]
        positive, negative = _extremes(bits, count)
        if low <= 0 <= positive <= high and low <= negative <= high:
            continue
        for i in range(count):
            if not low <= x[i] <= high:
                if compare_and_swap(fault, 0, 0, run[columns.CODE]):
                    fault[1] = bits[i]
                return


@register("check", "cpu")
class Check(columns.TabledCheck[CpuContext]):
    def forward(self, out: Buffer, *tensors: Buffer) -> None:
        runs, context = self.runs(tensors, _RUN), self.context
        context.keep_alive(tensors)
        context.for_ranges(len(runs), _check, context.table_of(runs), context.fault, nanoseconds=self.elements / 16)

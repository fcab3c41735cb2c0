"""Checks that values lie within bounds, for all tensors in one phase."""

from mila.backend import checking as columns
from mila.backend.buffer import Buffer
from mila.backend.cpu.context import CpuContext
from mila.backend.cpu.kernel import kernel
from mila.backend.cpu.pointers import Ints, address_of, compare_and_swap, pointer_to
from mila.backend.operation import register

_RUN = 1 << 12


@kernel
def _check(runs: Ints, fault: Ints, first: int, last: int) -> None:
    """The first loop has no exit, so that it is vectorized. The second finds the value, if one is bad."""
    for item in range(first, last):
        run = runs + item * columns.COLUMNS
        x, count = pointer_to("float32", run[columns.VALUES]), run[columns.COUNT]
        limits = pointer_to("float32", address_of(run + columns.LIMITS))
        low, high, passes = limits[0], limits[1], True
        for i in range(count):
            passes &= (x[i] >= low) & (x[i] <= high)
        for i in range(0 if passes else count):
            if not low <= x[i] <= high:
                if compare_and_swap(fault, 0, 0, run[columns.CODE]):
                    fault[1] = pointer_to("int32", run[columns.VALUES])[i]
                return


@register("check", "cpu")
class Check(columns.TabledCheck[CpuContext]):
    def forward(self, out: Buffer, *tensors: Buffer) -> None:
        runs, context = self.runs(tensors, _RUN), self.context
        context.keep_alive(tensors)
        context.for_ranges(len(runs), _check, context.table_of(runs), context.fault, nanoseconds=self.elements / 16)

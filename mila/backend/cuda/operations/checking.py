"""Checks that values lie within bounds, for all tensors in one launch."""

from mila.backend.core import Buffer, register
from mila.backend.cuda.runtime.context import CudaContext
from mila.backend.cuda.runtime.kernel import BLOCK, power_of_two
from mila.backend.portable.checking import TabledCheck


@register("check", "cuda")
class Check(TabledCheck[CudaContext]):
    def forward(self, out: Buffer, *tensors: Buffer) -> None:
        if runs := self.runs(tensors, power_of_two(self.elements >> 10, 4 * BLOCK, 64 * BLOCK)):
            kernel = self.context.kernel("checking.cu", "check")
            kernel(len(runs), BLOCK, self.context.table_of(runs), self.context.fault)

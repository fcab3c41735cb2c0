"""Checks that values lie within bounds, for all tensors in one launch."""

from mila.backend.buffer import Buffer
from mila.backend.checking import TabledCheck
from mila.backend.cuda.context import CudaContext
from mila.backend.cuda.kernel import BLOCK, power_of_two
from mila.backend.operation import register


@register("check", "cuda")
class Check(TabledCheck[CudaContext]):
    def forward(self, out: Buffer, *tensors: Buffer) -> None:
        if runs := self.runs(tensors, power_of_two(self.elements >> 10, 4 * BLOCK, 64 * BLOCK)):
            kernel = self.context.kernel("checking.cu", "check")
            kernel(len(runs), BLOCK, self.context.table_of(runs), self.context.fault)

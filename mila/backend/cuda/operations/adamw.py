"""AdamW for all parameters in one launch."""

from typing import Any

from mila.backend.core import register
from mila.backend.cuda.runtime.context import CudaContext
from mila.backend.cuda.runtime.kernel import BLOCK, power_of_two
from mila.backend.portable.adamw import TabledAdamW


@register("adamw", "cuda")
class AdamW(TabledAdamW[CudaContext]):
    def forward(self, *buffers: Any) -> None:
        runs = self.runs(buffers, power_of_two(self.elements >> 13, 4 * BLOCK, 16 * BLOCK))
        kernel = self.context.kernel("adamw.cu", "adamw", "bfloat16" in self.dtypes, self.any_places)
        kernel(len(runs), BLOCK, self.context.table_of(runs), self.scalars(buffers))

"""Layer normalization."""

from typing import Any

from mila.backend.core import Buffer, Operation, Spec, ceil_div, register, round_up
from mila.backend.cuda.operations.reductions import Columns, gradient
from mila.backend.cuda.runtime.context import CudaContext
from mila.backend.cuda.runtime.kernel import WARP, Kernel, pack_width, power_of_two

_FORWARD_ELEMENTS, _BACKWARD_ELEMENTS = 24, 8
"""Of a row, for each thread. With more, its registers spill."""


@register("layer_norm", "cuda")
class LayerNorm(Operation[CudaContext]):
    @classmethod
    def supports(cls, context: CudaContext, *inputs: Any, **settings: Any) -> bool:
        return bool(inputs[0].shape[-1] <= 1024 * _FORWARD_ELEMENTS)

    def build(self, x: Spec, gamma: Spec | None, beta: Spec | None, *, epsilon: float) -> None:
        self.rows, self.width, _ = x.around(-1)
        self.epsilon, self.pack = float(epsilon), pack_width(x, self.width)
        self.statistics = self.saved((self.rows, 2))
        if self.training:
            self.group = min(1024, round_up(ceil_div(self.width, _BACKWARD_ELEMENTS), WARP))
            self.groups = max(1, min(8, 512 // self.group))
            self.blocks = min(2 * self.context.multiprocessors, ceil_div(self.rows, self.groups))
            self.partial = self.scratch((self.blocks, 2 * self.width))
            self.columns = Columns(self, self.partial, self.blocks, 2 * self.width)

    def _kernel(self, function: str, threads: int, *others: int) -> Kernel:
        packs = ceil_div(self.width, self.pack * threads)
        return self.context.kernel("layer_norm.cu", function, self.dtype, self.pack, threads, packs, *others)

    def forward(self, out: Buffer, x: Buffer) -> None:
        threads = power_of_two(ceil_div(self.width, _FORWARD_ELEMENTS), WARP, 1024)
        arguments = out, self.statistics, x, *self.parameters, self.epsilon, self.width
        self._kernel("normalize", threads).for_each(self.rows, *arguments, threads=threads)

    def backward(self, dx: Buffer | None, dout: Buffer, x: Buffer) -> None:
        arguments = dx, dx and dx.addend, self.partial, dout, x, self.statistics, self.parameters[0]
        kernel = self._kernel("normalize_backward", self.group, self.groups)
        kernel(self.blocks, self.groups * self.group, *arguments, self.width, self.rows)
        if any(self.gradients):
            kernel = self.context.kernel("layer_norm.cu", "sum_partials", self.columns.width)
            self.columns.launch(kernel, *map(gradient, self.gradients), self.partial)

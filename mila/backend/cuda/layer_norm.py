"""Layer normalization."""

from typing import Any

from mila.backend.buffer import Buffer, Spec, ceil_div
from mila.backend.cuda.context import CudaContext
from mila.backend.cuda.kernel import BLOCK, WARP, pack_width, power_of_two
from mila.backend.cuda.reductions import Columns, gradient
from mila.backend.operation import Operation, register

_ELEMENTS_PER_THREAD = 24


@register("layer_norm", "cuda")
class LayerNorm(Operation[CudaContext]):
    @classmethod
    def supports(cls, *inputs: Any, **settings: Any) -> bool:
        return bool(inputs[0].shape[-1] <= 1024 * _ELEMENTS_PER_THREAD)

    def build(self, x: Spec, gamma: Spec | None, beta: Spec | None, *, epsilon: float) -> None:
        self.rows, self.width, _ = x.around(-1)
        self.epsilon, pack = float(epsilon), pack_width(x, self.width)
        self.threads = power_of_two(ceil_div(self.width, _ELEMENTS_PER_THREAD), WARP, 1024)
        self.shape = x.dtype, pack, self.threads, ceil_div(self.width, pack * self.threads)
        self.statistics = self.saved((self.rows, 2))
        if self.training:
            self.block = self.threads if self.threads > WARP else BLOCK
            resident = self.context.multiprocessors * max(1, 2 * BLOCK // self.block)
            self.blocks = min(resident, ceil_div(self.rows * self.threads, self.block))
            self.partial = self.scratch((self.blocks, 2 * self.width))
            self.columns = Columns(self, self.partial, *self.partial.shape)

    def forward(self, out: Buffer, x: Buffer) -> None:
        arguments = out, self.statistics, x, *self.parameters, self.epsilon, self.width
        self.context.kernel("layer_norm.cu", "normalize", *self.shape).for_each(
            self.rows, *arguments, threads=self.threads
        )

    def backward(self, dx: Buffer | None, dout: Buffer, x: Buffer) -> None:
        arguments = (
            dx,
            dx and dx.addend,
            self.partial,
            dout,
            x,
            self.statistics,
            self.parameters[0],
            self.width,
            self.rows,
        )
        self.context.kernel("layer_norm.cu", "normalize_backward", *self.shape)(self.blocks, self.block, *arguments)
        if any(self.gradients):
            kernel = self.context.kernel("layer_norm.cu", "sum_partials", self.columns.width)
            self.columns.launch(kernel, *map(gradient, self.gradients), self.partial)

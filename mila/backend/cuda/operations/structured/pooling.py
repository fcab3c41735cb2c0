"""Max and average pooling."""

import math
from typing import Any

from mila.backend.contracts import structured
from mila.backend.core import Buffer, Operation, Spec, register
from mila.backend.cuda.codegen.compiler import instance
from mila.backend.cuda.runtime.context import CudaContext
from mila.backend.cuda.runtime.kernel import pack_width


@register("pool", "cuda")
class Pool(Operation[CudaContext]):
    @classmethod
    def supports(cls, context: CudaContext, *inputs: Any, **settings: Any) -> bool:
        out = structured.pool.infer(*inputs, **settings)
        return bool(math.prod(settings["size"]) < 0xFFFF and max(inputs[0].size, out.size) < 1 << 31)

    def build(self, x: Spec, **settings: Any) -> None:
        out, is_max = self.contract.infer(x, **settings), settings["kind"] == "max"
        befores = [before for before, _ in settings["padding"]]
        absent, steps = 5 - x.ndim, zip(settings["size"], settings["strides"], strict=True)
        axes = [instance("Axis", *each) for each in (*[(1, 1)] * absent, *steps)]
        self.windows = *[(1, 1, 0)] * absent, *zip(x.shape[1:-1], out.shape[1:-1], befores, strict=True), x.shape[-1]
        self.relu, self.width = settings["relu"], pack_width(x, x.shape[-1])
        self.variant = x.dtype, self.width, is_max, instance("Windows", *axes)
        self.winners = self.saved(out.shape, "uint16") if is_max else None

    def forward(self, out: Buffer, x: Buffer) -> None:
        kernel = self.context.kernel("pooling.cu", "pool", *self.variant)
        kernel.for_each(out.size // self.width, out, self.winners, x, self.windows, self.relu)

    def backward(self, dx: Buffer, dout: Buffer) -> None:
        kernel = self.context.kernel("pooling.cu", "pool_backward", *self.variant)
        kernel.for_each(dx.size // self.width, dx, dout, self.winners, self.windows)

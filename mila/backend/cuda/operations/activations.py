"""GELU, the gradients of activations that follow a bias, and softmax."""

import math

from mila.backend.core import Buffer, Operation, Spec, register
from mila.backend.cuda.operations.reductions import Columns, gradient, threads_for_line
from mila.backend.cuda.runtime.context import CudaContext
from mila.backend.cuda.runtime.kernel import pack_width


def gelu_type(approximate: bool) -> str:
    return "Gelu<true>" if approximate else "Gelu<false>"


def activate(context: CudaContext, activation: str, out: Buffer, x: Buffer) -> None:
    width = pack_width(x, x.size)
    context.kernel("activations.cu", "activate", activation, x.dtype, width).for_each(x.size // width, out, x)


class ActivationGradient(Columns):
    def __call__(self, activation: str, dx: Buffer, dbias: Buffer | None, dy: Buffer, kept: Buffer) -> None:
        kernel = self.context.kernel("activations.cu", "activate_backward", activation, dx.dtype, self.width)
        self.launch(kernel, dx, gradient(dbias), dy, kept, sums=dbias is not None)


@register("gelu", "cuda")
class Gelu(Operation[CudaContext]):
    def build(self, x: Spec, *, approximate: bool) -> None:
        self.activation = gelu_type(approximate)
        if self.training:
            cols = math.gcd(x.size, 256)
            self.pull_back = ActivationGradient(self, x, x.size // cols, cols)

    def forward(self, out: Buffer, x: Buffer) -> None:
        activate(self.context, self.activation, out, x)

    def backward(self, dx: Buffer, dout: Buffer, x: Buffer) -> None:
        self.pull_back(self.activation, dx, None, dout, x)


@register("softmax", "cuda")
class Softmax(Operation[CudaContext]):
    def build(self, x: Spec, *, axis: int) -> None:
        outer, self.length, self.inner = x.around(axis)
        self.lines = outer * self.inner
        self.threads = threads_for_line(self.length, self.inner, self.lines)

    def forward(self, out: Buffer, x: Buffer) -> None:
        self._launch("softmax", out, x)

    def backward(self, dx: Buffer, dout: Buffer, out: Buffer) -> None:
        self._launch("softmax_backward", dx, dout, out)

    def _launch(self, function: str, *buffers: Buffer) -> None:
        kernel = self.context.kernel("activations.cu", function, self.dtype, self.threads)
        kernel.for_each(self.lines, *buffers, self.length, self.inner, threads=self.threads)

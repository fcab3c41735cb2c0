"""Matrix products, alone and with a bias and an activation."""

import math
from contextlib import AbstractContextManager, nullcontext

from mila import dtypes
from mila.backend.core import Buffer, Operation, Spec, register
from mila.backend.cuda.operations.indexing import start_from_addend
from mila.backend.cuda.runtime.context import CudaContext
from mila.backend.cuda.runtime.cublas import Matrix, enqueue_product
from mila.backend.portable.activations import ActivationGradient, gelu_kernels
from mila.backend.portable.regions import sum_of_rows

_FILLS_THE_GPU = 1 << 33
"""Multiplications in a product that gains nothing from running beside another."""


@register("matmul", "cuda")
class Matmul(Operation[CudaContext]):
    def build(self, a: Spec, b: Spec, *, transpose_a: bool, transpose_b: bool) -> None:
        self.transposed = transpose_a, transpose_b

    def forward(self, out: Buffer, a: Buffer, b: Buffer) -> None:
        sizes = out.shape[-2], out.shape[-1], a.shape[-2] if self.transposed[0] else a.shape[-1]
        left, right = Matrix(a, a.shape[-1], self.transposed[0]), Matrix(b, b.shape[-1], self.transposed[1])
        if not a.size:
            start_from_addend(self.context, out)
        elif dtypes.is_float(out.dtype):
            enqueue_product(self, out, left, right, sizes, batch=math.prod(out.shape[:-2]))
        else:
            by_a, by_b = ((1, x.cols) if x.transposed else (x.cols, 1) for x in (left, right))
            kernel = self.context.kernel("linear.cu", "multiply", out.dtype)
            kernel.for_each(out.size, out, out.addend, a, by_a, b, by_b, *sizes)


class _Affine(Operation[CudaContext]):
    """The products of `x @ weight + bias` and of its gradients."""

    def measure(self, x: Spec, weight: Spec, transposed: bool = False) -> None:
        self.rows, self.depth, _ = x.around(-1)
        self.cols, self.transposed = weight.shape[0 if transposed else 1], transposed

    def project(self, out: Buffer, x: Buffer, activation: str = "", argument: Buffer | None = None) -> None:
        weight, bias = self.parameters
        operands = Matrix(x, self.depth), Matrix(weight, weight.shape[1], self.transposed)
        sizes = self.rows, self.cols, self.depth
        enqueue_product(self, out, *operands, sizes, bias=bias, activation=activation, argument=argument)

    def beside(self, lane: int) -> AbstractContextManager[None]:
        return self.context.queue.lane(lane) if self.rows * self.cols * self.depth < _FILLS_THE_GPU else nullcontext()

    def pull_back(self, dx: Buffer | None, dout: Buffer, x: Buffer) -> None:
        (weight, _), (dweight, _) = self.parameters, self.gradients
        rows, cols, depth = self.rows, self.cols, self.depth
        if dweight:
            left, right = (dout, x) if self.transposed else (x, dout)
            height, width = weight.shape
            with self.beside(1) if dx else nullcontext():
                enqueue_product(self, dweight, Matrix(left, height, True), Matrix(right, width), (height, width, rows))
        if dx:
            operands = Matrix(dout, cols), Matrix(weight, weight.shape[1], not self.transposed)
            enqueue_product(self, dx, *operands, (rows, depth, cols))
        self.context.queue.join(1, 2)


@register("linear", "cuda")
class Linear(_Affine):
    def build(self, x: Spec, weight: Spec, bias: Spec | None, *, transposed: bool = False) -> None:
        self.measure(x, weight, transposed)
        if self.training and bias:
            self.sum_rows = sum_of_rows(self, self.rows, self.cols, x.dtype)

    def forward(self, out: Buffer, x: Buffer) -> None:
        self.project(out, x)

    def backward(self, dx: Buffer | None, dout: Buffer, x: Buffer) -> None:
        if dbias := self.gradients[1]:
            with self.beside(2):
                self.sum_rows(dbias, dout)
        self.pull_back(dx, dout, x)


@register("matmul_bias_gelu", "cuda")
class MatmulBiasGelu(_Affine):
    def build(self, x: Spec, weight: Spec, bias: Spec | None, *, approximate: bool) -> None:
        self.measure(x, weight)
        self.argument = self.saved((self.rows, self.cols), x.dtype)
        # cuBLASLt's GELU is the tanh form, with a tanh that is good for 16 bits.
        in_epilogue = approximate and x.dtype in dtypes.HALVES and self.cols % 8 == 0
        self.gelu = None if in_epilogue else gelu_kernels(self, self.rows * self.cols, x.dtype, approximate)
        if self.training:
            self.through_gelu = ActivationGradient(self, self.rows, self.cols, x.dtype, gelu=approximate)

    def forward(self, out: Buffer, x: Buffer) -> None:
        if self.gelu:
            self.project(self.argument or out, x)
            self.gelu([out], [self.argument or out])
        else:
            self.project(out, x, "GELU", self.argument)

    def backward(self, dx: Buffer | None, dout: Buffer, x: Buffer) -> None:
        assert self.argument
        self.pull_back(dx, self.through_gelu(self.gradients[1], dout, self.argument), x)


@register("matmul_bias_relu", "cuda")
class MatmulBiasRelu(_Affine):
    def build(self, x: Spec, weight: Spec, bias: Spec | None) -> None:
        self.measure(x, weight)
        if self.training:
            self.through_relu = ActivationGradient(self, self.rows, self.cols, x.dtype)

    def forward(self, out: Buffer, x: Buffer) -> None:
        self.project(out, x, "RELU")

    def backward(self, dx: Buffer | None, dout: Buffer, x: Buffer, out: Buffer) -> None:
        self.pull_back(dx, self.through_relu(self.gradients[1], dout, out), x)

"""Matrix products, alone and with a bias and an activation."""

import math

from mila import dtypes
from mila.backend.core import Buffer, Operation, Spec, register
from mila.backend.cpu.codegen.kernel import kernel
from mila.backend.cpu.codegen.pointers import Pointer, as_element
from mila.backend.cpu.operations.gemm import Target, enqueue_product
from mila.backend.cpu.operations.matrices import Matrix, matrix
from mila.backend.cpu.operations.streaming import Streamed
from mila.backend.cpu.operations.widening import widened
from mila.backend.cpu.runtime.context import CpuContext
from mila.backend.portable.activations import ActivationGradient, gelu_kernels
from mila.backend.portable.regions import sum_of_rows


@kernel
def _multiply_plainly(
    out: Pointer, addend: Pointer, a: Matrix, b: Matrix, sizes: tuple[int, ...], first: int, last: int
) -> None:
    """For float64 and integers. An item is one row of the result."""
    rows, cols, depth = sizes
    for item in range(first, last):
        batch, row = divmod(item, rows)
        left, right = a.data + (batch * rows * depth + row * a.row_step), b.data + batch * depth * cols
        result = out + item * cols
        for col in range(cols):
            result[col] = addend[item * cols + col] if addend else as_element(addend, 0)
        for k in range(depth):
            for col in range(cols):
                result[col] += left[k * a.col_step] * right[k * b.row_step + col * b.col_step]


@register("matmul", "cpu")
@widened
class Matmul(Operation[CpuContext]):
    def build(self, a: Spec, b: Spec, *, transpose_a: bool, transpose_b: bool) -> None:
        self.transposed = transpose_a, transpose_b

    def forward(self, out: Buffer, a: Buffer, b: Buffer) -> None:
        depth = a.shape[-2] if self.transposed[0] else a.shape[-1]
        batch, sizes = math.prod(out.shape[:-2]), (out.shape[-2], out.shape[-1], depth)
        left, right = matrix(a, a.shape[-1], self.transposed[0]), matrix(b, b.shape[-1], self.transposed[1])
        if dtypes.accumulator(out.dtype) == "float32":
            enqueue_product(self.context, out, left, right, sizes, batch=batch)
        else:
            arguments, cost = (out, out.addend, left, right, sizes), out.size * depth / 2
            self.context.for_ranges(batch * out.shape[-2], _multiply_plainly, *arguments, nanoseconds=cost)


class _Affine(Operation[CpuContext]):
    """The products of `x @ weight + bias` and of its gradients."""

    reads_halves = ("weight",)

    def measure(self, x: Spec, weight: Spec, transposed: bool = False) -> None:
        self.rows, self.depth, _ = x.around(-1)
        self.cols, self.transposed = weight.shape[0 if transposed else 1], transposed
        sizes = self.rows, self.cols, self.depth
        self.streamed = Streamed(self, *sizes) if Streamed.suits(*sizes) and not transposed else None

    def project(self, out: Buffer, x: Buffer, relu: bool = False) -> None:
        weight, bias = self.parameters
        if self.streamed:
            self.streamed(Target(out, self.cols, out.addend, bias, relu), x, weight)
        else:
            operands = matrix(x, self.depth), matrix(weight, weight.shape[1], self.transposed)
            enqueue_product(self.context, out, *operands, (self.rows, self.cols, self.depth), bias=bias, relu=relu)

    def pull_back(self, dx: Buffer | None, dout: Buffer, x: Buffer) -> None:
        (weight, _), (dweight, _) = self.parameters, self.gradients
        rows, cols, depth = self.rows, self.cols, self.depth
        if dx:
            operands = matrix(dout, cols), matrix(weight, weight.shape[1], not self.transposed)
            enqueue_product(self.context, dx, *operands, (rows, depth, cols))
        if dweight and self.transposed:
            enqueue_product(self.context, dweight, matrix(dout, cols, True), matrix(x, depth), (cols, depth, rows))
        elif dweight:
            enqueue_product(self.context, dweight, matrix(x, depth, True), matrix(dout, cols), (depth, cols, rows))


@register("linear", "cpu")
@widened
class Linear(_Affine):
    def build(self, x: Spec, weight: Spec, bias: Spec | None, *, transposed: bool = False) -> None:
        self.measure(x, weight, transposed)
        if self.training and bias:
            self.sum_rows = sum_of_rows(self, self.rows, self.cols)

    def forward(self, out: Buffer, x: Buffer) -> None:
        self.project(out, x)

    def backward(self, dx: Buffer | None, dout: Buffer, x: Buffer) -> None:
        if dbias := self.gradients[1]:
            self.sum_rows(dbias, dout)
        self.pull_back(dx, dout, x)


@register("matmul_bias_gelu", "cpu")
@widened
class MatmulBiasGelu(_Affine):
    def build(self, x: Spec, weight: Spec, bias: Spec | None, *, approximate: bool) -> None:
        self.measure(x, weight)
        self.argument = self.saved((self.rows, self.cols))
        self.gelu = gelu_kernels(self, self.rows * self.cols, "float32", approximate)
        if self.training:
            self.through_gelu = ActivationGradient(self, self.rows, self.cols, "float32", gelu=approximate)

    def forward(self, out: Buffer, x: Buffer) -> None:
        self.project(self.argument or out, x)
        self.gelu([out], [self.argument or out])

    def backward(self, dx: Buffer | None, dout: Buffer, x: Buffer) -> None:
        assert self.argument
        self.pull_back(dx, self.through_gelu(self.gradients[1], dout, self.argument), x)


@register("matmul_bias_relu", "cpu")
@widened
class MatmulBiasRelu(_Affine):
    def build(self, x: Spec, weight: Spec, bias: Spec | None) -> None:
        self.measure(x, weight)
        if self.training:
            self.through_relu = ActivationGradient(self, self.rows, self.cols, "float32")

    def forward(self, out: Buffer, x: Buffer) -> None:
        self.project(out, x, relu=True)

    def backward(self, dx: Buffer | None, dout: Buffer, x: Buffer, out: Buffer) -> None:
        self.pull_back(dx, self.through_relu(self.gradients[1], dout, out), x)

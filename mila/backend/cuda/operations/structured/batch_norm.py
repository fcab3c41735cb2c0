"""Batch normalization, and the statistics that it takes."""

from typing import Any

from mila.backend.core import Buffer, Operation, Spec, register
from mila.backend.cuda.operations.reductions import Columns, gradient
from mila.backend.cuda.runtime.context import CudaContext

_FILE = "batch_norm.cu"


@register("moments", "cuda")
class Moments(Operation[CudaContext]):
    def build(self, x: Spec) -> None:
        self.columns = Columns(self, x, *x.around(-1)[:2], sums=2)

    def forward(self, mean: Buffer, variance: Buffer, x: Buffer) -> None:
        self.columns.launch(self.context.kernel(_FILE, "moments", x.dtype, self.columns.width), mean, variance, x)


@register("batch_norm", "cuda")
class BatchNorm(Operation[CudaContext]):
    def build(self, x: Spec, residual: Spec | None, *statistics: Spec | None, epsilon: float, relu: bool) -> None:
        self.epsilon, self.relu = float(epsilon), relu
        self.gate = "OPEN" if not relu else "FROM_OUT" if residual else "FROM_X"
        self.columns = Columns(self, x, *x.around(-1)[:2], sums=2)
        self.means = self.scratch((2, x.shape[-1]))
        self.types = x.dtype, self.columns.width

    def forward(self, out: Buffer, x: Buffer, residual: Buffer | None, mean: Buffer, variance: Buffer) -> None:
        kernel = self.context.kernel(_FILE, "batch_norm", *self.types, residual is not None)
        self.columns.launch(kernel, out, x, residual, (mean, variance, *self.parameters, self.epsilon), self.relu)

    def backward(
        self, dx: Any, dresidual: Any, dout: Buffer, x: Buffer, mean: Buffer, variance: Buffer, out: Buffer
    ) -> None:
        norm, gate = (mean, variance, *self.parameters, self.epsilon), self.gate
        kernel = self.context.kernel(_FILE, "sum_gradients", gate, *self.types)
        self.columns.launch(kernel, self.means, dresidual, *map(gradient, self.gradients), (x, dout, out), norm)
        if dx:
            gate, dout = ("OPEN", dresidual) if dresidual else (gate, dout)
            kernel = self.context.kernel(_FILE, "batch_norm_backward", gate, *self.types)
            self.columns.launch(kernel, dx, self.means, (x, dout, out), norm)

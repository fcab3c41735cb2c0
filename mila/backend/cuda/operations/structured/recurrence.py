"""LSTM and GRU."""

from typing import Any

from mila.backend.core import Buffer, Operation, Spec, register, round_up
from mila.backend.cuda.runtime.context import CudaContext
from mila.backend.cuda.runtime.cublas import Matrix, enqueue_product
from mila.backend.cuda.runtime.kernel import WARP, Kernel
from mila.backend.portable.regions import sum_of_rows

_FILE = "recurrence.cu"
_RESIDENT_THREADS, _IN_REGISTERS = 512, 80
_STATIC_SHARED_BYTES = 8 << 10


class _Recurrence(Operation[CudaContext]):
    cell: str
    kept: int

    def build(self, projected: Spec, *others: Spec | None) -> None:
        self.batch, self.steps, self.width = projected.shape
        self.units = self.width // (4 if self.cell == "Lstm" else 3)
        self.padded, self.threads = round_up(self.units, 16), round_up(self.width, WARP)
        self.shared_bytes = 4 * self.threads * max(0, self.padded - _IN_REGISTERS)
        fits = (
            self.threads <= _RESIDENT_THREADS and self.shared_bytes + _STATIC_SHARED_BYTES <= self.context.shared_bytes
        )
        self.resident = fits and self.batch <= 8 * self.context.multiprocessors
        self.gates = self.saved((self.batch, self.steps, self.kept, self.units))
        if not self.resident:
            self.states, self.products = (
                self.scratch((self.batch, self.units, 2)),
                self.scratch((self.batch, self.width)),
            )
        if self.training:
            self.dproducts = self.scratch(projected.shape, self.dtype)
            self.previous = self.scratch((self.batch, self.steps, self.units), self.dtype)
            self.sum_rows = sum_of_rows(self, self.batch * self.steps, self.width, projected.dtype)

    def _kernel(self, function: str) -> Kernel:
        if self.resident:
            return self.context.kernel(
                _FILE, function, self.cell, self.dtype, self.padded, shared_bytes=self.shared_bytes
            )
        return self.context.kernel(_FILE, function, self.cell, self.dtype)

    def _sequence(self, h: Buffer, c: Buffer | None, mask: Buffer | None, out: Buffer) -> tuple[Any, ...]:
        return h, c, *(*self.parameters, None)[:2], mask, out, self.gates, self.steps, self.units

    def run(self, out: Buffer, last_h: Buffer, last_c: Any, projected: Buffer, h: Buffer, c: Any, mask: Any) -> None:
        sequence, units = self._sequence(h, c, mask, out), self.units
        if self.resident:
            self._kernel("run_resident")(self.batch, self.threads, last_h, last_c, projected, sequence)
            return
        kernel = Matrix(self.parameters[0], self.width)
        for t in range(self.steps):
            previous = Matrix(out.after((t - 1) * units), self.steps * units) if t else Matrix(h, units)
            enqueue_product(self, self.products, previous, kernel, (self.batch, self.width, units))
            self._kernel("run_step").for_each(
                h.size, last_h, last_c, self.states, self.products, projected, sequence, t
            )

    def pull_back(self, targets: tuple[Any, ...], arriving: tuple[Any, ...], sequence: tuple[Any, ...]) -> None:
        """An LSTM's product has the gradient of its projected input."""
        dproducts = (self.cell == "Lstm" and targets[0]) or self.dproducts
        gradients, units, width = (*targets, dproducts, self.previous, *arriving), self.units, self.width
        if self.resident:
            self._kernel("run_resident_backward")(self.batch, self.threads, gradients, sequence)
        else:
            step, kernel = self._kernel("run_step_backward"), Matrix(self.parameters[0], width, True)
            for t in range(self.steps - 1, -2, -1):
                step.for_each(self.batch * units, self.states, self.products, gradients, sequence, t)
                if t >= 0:
                    at_step = Matrix(dproducts.after(t * width), self.steps * width)
                    enqueue_product(self, self.products, at_step, kernel, (self.batch, units, width))
        dkernel, dbias = (*self.gradients, None)[:2]
        if dkernel:
            operands = Matrix(self.previous, units, True), Matrix(dproducts, width)
            enqueue_product(self, dkernel, *operands, (units, width, self.batch * self.steps))
        if dbias:
            self.sum_rows(dbias, dproducts)


@register("lstm", "cuda")
class Lstm(_Recurrence):
    cell, kept = "Lstm", 6

    def forward(self, *buffers: Any) -> None:
        self.run(*buffers)

    def backward(self, *buffers: Any) -> None:
        h, c, mask, out, _, _ = buffers[6:]
        self.pull_back(buffers[:3], buffers[3:6], self._sequence(h, c, mask, out))


@register("gru", "cuda")
class Gru(_Recurrence):
    cell, kept = "Gru", 4

    def forward(self, out: Buffer, last_h: Buffer, projected: Buffer, h: Buffer, mask: Buffer | None) -> None:
        self.run(out, last_h, None, projected, h, None, mask)

    def backward(
        self, dprojected: Any, dh: Any, dout: Any, dlast: Any, h: Buffer, mask: Any, out: Buffer, _: Buffer
    ) -> None:
        self.pull_back((dprojected, dh, None), (dout, dlast, None), self._sequence(h, None, mask, out))

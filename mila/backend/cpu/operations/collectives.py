"""Collectives through MPI. The leading thread sends each bucket as one message, and waits for the answer."""

from typing import Any

from mila.backend.core import Buffer, Operation, Spec, ranks, register
from mila.backend.cpu.runtime.context import CpuContext
from mila.backend.portable.collectives import Rows, move, own_runs, parts_of


@register("all_reduce", "cpu")
class AllReduce(Operation[CpuContext]):
    def build(self, enabled: Spec | None, *tensors: Spec) -> None:
        self.count = len(tensors)
        self.message = self.scratch((sum(tensor.size for tensor in tensors),), tensors[0].dtype)

    def forward(self, *buffers: Any) -> None:
        outputs, (enabled, *inputs) = buffers[: self.count], buffers[self.count :]
        context, world, parts = self.context, ranks.world, parts_of(self.message, inputs)
        message, is_enabled = context.as_array(self.message), enabled is None or context.as_array(enabled)
        move(context, parts, inputs)
        context.call_python(lambda: world.sum(message) if is_enabled else None)
        move(context, outputs, parts)


@register("await_reduce", "cpu")
class AwaitReduce(Operation[CpuContext]):
    def build(self, *tensors: Spec) -> None:
        self.count = len(tensors)

    def forward(self, *buffers: Buffer) -> None:
        move(self.context, buffers[: self.count], buffers[self.count :])


@register("reduce_scatter", "cpu")
class ReduceScatter(Operation[CpuContext]):
    def build(self, *tensors: Spec) -> None:
        self.count, self.world = len(tensors), ranks.world
        self.message = self.scratch((sum(tensor.size for tensor in tensors),), tensors[0].dtype)

    def forward(self, *buffers: Buffer) -> None:
        context, world, rows = self.context, self.world, Rows(self.world, self.message)
        array, sums = context.as_array(rows.message), own_runs(world, buffers[: self.count])
        rows.pack(buffers[self.count :])
        context.call_python(lambda: world.sum_own_row(array))
        move(context, sums, rows.own(sums))


@register("await_scatter", "cpu")
class AwaitScatter(Operation[CpuContext]):
    def build(self, *tensors: Spec, parts: int) -> None:
        self.count, self.world = len(tensors), ranks.world

    def forward(self, *buffers: Buffer) -> None:
        move(self.context, buffers[: self.count], own_runs(self.world, buffers[self.count :]))


@register("all_gather", "cpu")
class AllGather(Operation[CpuContext]):
    def build(self, *runs: Spec, parts: int) -> None:
        self.count, self.world = len(runs), ranks.world
        self.message = self.scratch((parts * sum(run.size for run in runs),), runs[0].dtype)

    def forward(self, *buffers: Buffer) -> None:
        context, world, rows = self.context, self.world, Rows(self.world, self.message)
        array, runs = context.as_array(rows.message), buffers[self.count :]
        move(context, rows.own(runs), runs)
        context.call_python(lambda: world.gather_rows(array))
        rows.unpack(buffers[: self.count])


@register("await_gather", "cpu")
class AwaitGather(AwaitReduce):
    pass

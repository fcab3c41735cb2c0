"""Sums over the ranks, through MPI. The leading thread sends each bucket as one message, and waits for the answer."""

from typing import Any

from mila.backend.core import Buffer, Operation, Spec, ranks, register
from mila.backend.cpu.runtime.context import CpuContext
from mila.backend.portable.collectives import move, parts_of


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

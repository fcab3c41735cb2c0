"""Collectives through the host and MPI. Each bucket is one message, whose answer is awaited at once."""

from collections.abc import Sequence
from typing import Any

from mila.backend.core import Buffer, DeviceContext, Operation, Spec, StridedCopy, ranks
from mila.backend.core.operation import Context
from mila.backend.core.ranks import Ranks


def move(context: DeviceContext, targets: Sequence[Buffer], sources: Sequence[Buffer]) -> None:
    """Copies each source that is not already in its target's memory."""
    pairs = [(to, origin) for to, origin in zip(targets, sources, strict=True) if to.address != origin.address]
    context.copy_strided([StridedCopy((to.size,), to, 0, (1,), origin, 0, (1,)) for to, origin in pairs])


def parts_of(message: Buffer, tensors: Sequence[Spec]) -> list[Buffer]:
    """The place of each tensor in one message that holds them end to end."""
    parts, offset = [], 0
    for tensor in tensors:
        parts.append(message.view(tensor, offset))
        offset += tensor.nbytes
    return parts


def own_runs(world: Ranks, vectors: Sequence[Buffer]) -> list[Buffer]:
    """This rank's part of each vector that consists of one run for each rank."""
    runs = [Spec((vector.size // world.size,), vector.dtype) for vector in vectors]
    return [vector.view(run, world.rank * run.nbytes) for vector, run in zip(vectors, runs, strict=True)]


class Rows:
    """One message for several such vectors. It has a row for each rank, with that rank's runs end to end."""

    def __init__(self, world: Ranks, message: Buffer) -> None:
        self._world, self._context = world, message.context
        self.message = message.view(Spec((world.size, message.size // world.size), message.dtype))

    def own(self, runs: Sequence[Spec]) -> list[Buffer]:
        """The places of this rank's runs."""
        return parts_of(own_runs(self._world, [self.message])[0], runs)

    def pack(self, vectors: Sequence[Buffer]) -> None:
        self._context.copy_strided(self._packing(vectors))

    def unpack(self, vectors: Sequence[Buffer]) -> None:
        self._context.copy_strided(
            [
                StridedCopy(shape, vector, 0, vector_walk, self.message, start, walk)
                for shape, _, start, walk, vector, _, vector_walk in self._packing(vectors)
            ]
        )

    def _packing(self, vectors: Sequence[Buffer]) -> list[StridedCopy]:
        (count, width), start, copies = self.message.shape, 0, []
        for vector in vectors:
            length = vector.size // count
            copies.append(StridedCopy((count, length), self.message, start, (width, 1), vector, 0, (length, 1)))
            start += length
        return copies


class Collective(Operation[Context]):
    def build(self, *inputs: Spec | None, **settings: int) -> None:
        self.results, self.world = self.contract.infer(*inputs, **settings), ranks.world
        self.prepare()

    def prepare(self) -> None:
        self.message = self.scratch((sum(x.size for x in self.results),), self.results[0].dtype)

    def forward(self, *buffers: Any) -> None:
        self.run(buffers[: len(self.results)], buffers[len(self.results) :])

    def run(self, outputs: Sequence[Buffer], inputs: Sequence[Buffer]) -> None:
        raise NotImplementedError


class AllReduce(Collective[Context]):
    def run(self, outputs: Sequence[Buffer], inputs: Sequence[Buffer]) -> None:
        (enabled, *tensors), message = inputs, self.message.view(self.message)
        parts = parts_of(message, tensors)
        move(self.context, parts, tensors)
        self.context.change_on_host(message, self.world.sum, enabled)
        move(self.context, outputs, parts)


class ReduceScatter(Collective[Context]):
    def run(self, outputs: Sequence[Buffer], inputs: Sequence[Buffer]) -> None:
        rows, sums = Rows(self.world, self.message), own_runs(self.world, outputs)
        rows.pack(inputs)
        self.context.change_on_host(rows.message, self.world.sum_own_row)
        move(self.context, sums, rows.own(sums))


class AllGather(Collective[Context]):
    def run(self, outputs: Sequence[Buffer], inputs: Sequence[Buffer]) -> None:
        rows = Rows(self.world, self.message)
        move(self.context, rows.own(inputs), inputs)
        self.context.change_on_host(rows.message, self.world.gather_rows)
        rows.unpack(outputs)


class Await(Collective[Context]):
    def prepare(self) -> None:
        """It sends nothing."""

    def run(self, outputs: Sequence[Buffer], inputs: Sequence[Buffer]) -> None:
        move(self.context, outputs, inputs)


class AwaitScatter(Await[Context]):
    def run(self, outputs: Sequence[Buffer], inputs: Sequence[Buffer]) -> None:
        move(self.context, outputs, own_runs(self.world, inputs))

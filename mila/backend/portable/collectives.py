"""What the collectives of all devices have in common."""

from collections.abc import Sequence

from mila.backend.core import Buffer, DeviceContext, Spec, StridedCopy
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

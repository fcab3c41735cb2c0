"""The rows of a batch that one rank takes."""

from typing import Any, NamedTuple

from mila import tree
from mila.backend.core import ranks
from mila.data.packing import present
from mila.graph.sharing import Share


class Seat(NamedTuple):
    rank: int
    ranks: int

    @staticmethod
    def own() -> "Seat | None":
        """A process that no launcher started shares nothing."""
        world = ranks.world
        return Seat(world.rank, world.size) if world.is_launched else None

    def share_of(self, rows: int) -> Share:
        return Share(self.rank, self.ranks, rows)


def cut(batch: Any, seat: Seat | None) -> tuple[Any, Share | None]:
    """A rank's rows of a whole batch of arrays, and its share."""
    if seat is None:
        return batch, None
    shapes = [array.shape for array in present(batch)]
    if len({shape[:1] for shape in shapes}) > 1 or not shapes[0]:
        raise ValueError(
            f"Ranks share a batch by rows, so its arrays need equally many, but their shapes are {shapes}. "
            "Give each array a row for each sample, or train in one process."
        )
    share = seat.share_of(shapes[0][0])
    return tree.map_structure(lambda array: None if array is None else array[share.rows], batch), share


def require_same(what: str, checksum: int) -> None:
    """Meets the other ranks, whose data must have this checksum too."""
    if ranks.world.least(what, checksum) != checksum:
        raise ValueError(
            f"The ranks' data differ: rank {ranks.world.rank} has other rows than another, or another order. Give "
            "every rank the same data, whole: each takes its own rows of a batch. Do not shard or shuffle by rank, and "
            "give your own random generators one seed for all."
        )

"""The rows of a batch that this rank takes."""

from typing import Any

from mila import tree
from mila.backend.core import ranks
from mila.data.packing import present
from mila.graph.sharing import Share


def share_of(rows: int) -> Share | None:
    """This rank's share of a batch of so many rows. A process that no launcher started shares nothing."""
    world = ranks.world
    return Share(world.rank, world.size, rows) if world.is_launched else None


def cut(batch: Any) -> tuple[Any, Share | None]:
    """This rank's rows of a whole batch of arrays, and its share."""
    if not ranks.world.is_launched:
        return batch, None
    shapes = [array.shape for array in present(batch)]
    if len({shape[:1] for shape in shapes}) > 1 or not shapes[0]:
        raise ValueError(
            f"Ranks share a batch by rows, so its arrays need equally many, but their shapes are {shapes}. "
            "Give each array a row for each sample, or train in one process."
        )
    share = Share(ranks.world.rank, ranks.world.size, shapes[0][0])
    return tree.map_structure(lambda array: None if array is None else array[share.rows], batch), share

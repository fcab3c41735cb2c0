from mila import ops
from mila.graph.tensor import Tensor


def last_not_above(ascending: Tensor, x: Tensor) -> Tensor:
    """The place of the last value that is not above each `x`, or else 0: a binary search, unrolled."""
    position = ops.zeros(x.shape, "int32")
    for bit in reversed(range((len(ascending) - 1).bit_length())):
        further = ops.minimum(position + (1 << bit), len(ascending) - 1)
        position = ops.where(x < ops.take(ascending, further, axis=0), position, further)
    return position

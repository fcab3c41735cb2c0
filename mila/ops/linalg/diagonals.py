"""The diagonals of matrices."""

import numpy as np

from mila.graph import Tensor, TensorLike, public
from mila.ops import reductions
from mila.ops.creation import diagflat
from mila.ops.operands import tensor
from mila.ops.shapes import moveaxis


@public
def diagonal(x: TensorLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The elements `offset` places above the diagonal of two axes, along a new last axis."""
    x = moveaxis(x, (axis1, axis2), (-2, -1))
    rows = np.arange(max(-offset, 0), min(x.shape[-2], x.shape[-1] - offset))
    return x[..., rows, rows + offset]


@public
def diag(x: TensorLike, k: int = 0) -> Tensor:
    """Diagonal `k` of a matrix, or the matrix that has a vector as that diagonal."""
    x = tensor(x)
    if x.ndim not in (1, 2):
        raise ValueError(f"`diag` needs a vector or a matrix, but got shape {x.shape}.")
    return diagonal(x, k) if x.ndim == 2 else diagflat(x, k)


@public
def trace(x: TensorLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The sum of a `diagonal`."""
    return reductions.sum(diagonal(x, offset, axis1, axis2), -1)

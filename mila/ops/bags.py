"""Bags of ids as vectors."""

import math
from typing import Any

from mila import checks
from mila.dtypes import DTypeLike
from mila.graph import Tensor, TensorLike, public
from mila.ops.creation import arange, ones
from mila.ops.indexing import ids_or
from mila.ops.operands import dtype_or_floatx, one_axis, tensor
from mila.ops.segments import segment_sum
from mila.ops.shapes import moveaxis, ravel, reshape

__all__ = ["multi_hot"]


@public
def multi_hot(
    inputs: TensorLike,
    num_classes: int | None = None,
    axis: int = -1,
    dtype: DTypeLike = None,
    sparse: bool = False,
    **kwargs: Any,
) -> Tensor:
    """A 1 for each class that occurs along axis 1, or in a vector. `axis` and other ids are as in `one_hot`.

    `num_tokens` is another name for `num_classes`.
    """
    given = kwargs.pop("num_tokens", None) if num_classes is None else num_classes
    checks.unsupported("multi_hot", sparse=sparse, **kwargs)
    classes = checks.integer("multi_hot", "num_classes", given)
    ids = ids_or(classes, inputs, classes)
    axis = one_axis(axis, ids.ndim + 1)
    pooled = 1 if ids.ndim > 1 else 0
    bags = moveaxis(ids, pooled, -1)
    others, width = bags.shape[:-1], classes + 1  # The last place takes the ids that name no class.
    count = math.prod(others)
    places = reshape(arange(count), (*others, 1)) * width + bags
    sums = segment_sum(ones(places.size, "float32"), ravel(places), count * width)
    found = tensor(reshape(sums, (*others, width))[..., :classes] > 0, dtype_or_floatx(dtype))
    return moveaxis(found, -1, axis - 1 if axis > pooled else axis)

"""How the gain and the shift of a normalization meet its input."""

from collections.abc import Sequence

from mila import dtypes
from mila.graph import Tensor, Variable, as_dtype, as_shape


def along_axes(weight: Variable | None, x: Tensor, axes: Sequence[int]) -> Tensor | None:
    """With its values along these axes of `x`, in the dtype in which `x` is summed."""
    if weight is None:
        return None
    shape = tuple(length if axis in axes or axis - x.ndim in axes else 1 for axis, length in enumerate(x.shape))
    return as_shape(as_dtype(weight.value, dtypes.accumulator(x.dtype)), shape)

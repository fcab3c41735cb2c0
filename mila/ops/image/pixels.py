"""Images as the ops take them, compute on them and give them back."""

from typing import Any

from numpy.typing import NDArray

from mila import config, dtypes
from mila.graph import Tensor, TensorLike
from mila.ops import arithmetic, reductions
from mila.ops.channels import data_format_of, from_last, to_last
from mila.ops.core import saturate_cast
from mila.ops.indexing import take
from mila.ops.operands import tensor


def checked(op: str, images: TensorLike, data_format: str | None, rank: int = 2) -> Tensor:
    """With their channels last. Volumes have a `rank` of 3."""
    x, layout = tensor(images), data_format_of(op, data_format)
    if x.ndim not in (rank + 1, rank + 2):
        raise ValueError(f"{op} takes images of shape {shapes(layout, rank)}, but got shape {x.shape}.")
    return to_last(x, layout, axis=-1 - rank)


def laid_out(x: Tensor, data_format: str | None, rank: int = 2) -> Tensor:
    """Undoes `checked`."""
    return from_last(x, data_format or config.image_data_format(), axis=-1 - rank)


def shapes(data_format: str, rank: int = 2) -> str:
    """Of an image and of a batch, for messages."""
    lengths = "DHW"[-rank:]
    axes = ", ".join("C" + lengths if data_format == "channels_first" else lengths + "C")
    return f"({axes}) or (B, {axes})"


def wide(x: TensorLike) -> Tensor:
    """As floats of at least 32 bits."""
    x = tensor(x)
    return tensor(x, dtypes.promote(x.dtype, "float32"))


def gathered(x: Tensor, indices: NDArray[Any], weights: NDArray[Any], axis: int) -> Tensor:
    """Weighted sums along a negative axis, as wide floats. `indices` and `weights` are (terms, new length)."""
    factors = tensor(weights.reshape(weights.shape + (1,) * (-1 - axis)), dtypes.promote(x.dtype, "float32"))
    return reductions.sum(take(x, indices, axis=axis) * factors, axis=axis - 1)


def float_dtype(x: Tensor) -> str:
    """Of a result that integers cannot hold."""
    return x.dtype if dtypes.is_float(x.dtype) else "float32"


def stored(x: Tensor, dtype: str) -> Tensor:
    """Integer pixels are rounded, and saturate."""
    if not dtypes.is_integer(dtype) or x.dtype == dtype:
        return tensor(x, dtype)
    if dtypes.ITEMSIZE[dtype] >= 4:  # As a float32, its limit would round up and out of the range.
        return saturate_cast(arithmetic.round(x), dtype)
    return tensor(arithmetic.clip(arithmetic.round(x), *map(float, dtypes.limits(dtype))), dtype)

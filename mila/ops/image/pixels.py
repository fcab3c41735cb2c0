"""Images as the ops take them, compute on them and give them back."""

import numpy as np

from mila import dtypes
from mila.graph import Tensor, TensorLike
from mila.ops import arithmetic
from mila.ops.operands import tensor
from mila.ops.structured.geometry import channels_last


def checked(op: str, images: TensorLike, data_format: str | None) -> Tensor:
    channels_last(op, data_format)
    x = tensor(images)
    if x.ndim not in (3, 4):
        raise ValueError(f"{op} takes images of shape (H, W, C) or (B, H, W, C), but got shape {x.shape}.")
    return x


def wide(x: TensorLike) -> Tensor:
    """As floats of at least 32 bits."""
    x = tensor(x)
    return tensor(x, dtypes.promote(x.dtype, "float32"))


def stored(x: Tensor, dtype: str) -> Tensor:
    """Integer pixels are rounded, and saturate."""
    if dtypes.is_integer(dtype) and x.dtype != dtype:
        x = arithmetic.clip(arithmetic.round(x), float(np.iinfo(dtype).min), float(np.iinfo(dtype).max))
    return tensor(x, dtype)

"""The older names of the image helpers in `mila.utils`, and one that has no newer name."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from mila import ops
from mila.graph import TensorLike
from mila.layers import tf_data
from mila.utils import array_to_img, img_to_array, load_img, save_img

__all__ = ["array_to_img", "img_to_array", "load_img", "save_img", "smart_resize"]


def smart_resize(
    x: TensorLike, size: Sequence[int], interpolation: str = "bilinear", data_format: str = "channels_last"
) -> Any:
    """Crops images to the aspect ratio of `size`, (height, width), and resizes them. An array gives an array."""
    if tf_data.is_stand_in(x):
        return tf_data.mapped(partial(smart_resize, size=size, interpolation=interpolation, data_format=data_format), x)
    resized = ops.image.resize(x, size, interpolation, crop_to_aspect_ratio=True, data_format=data_format)
    return np.array(resized) if isinstance(x, np.ndarray) else resized

"""ImageNet's conventions: how pixels are scaled, and what the classes are called."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mila import checks, config, dtypes, ops
from mila.applications.images import published
from mila.graph import Tensor
from mila.graph.operators import Symbolic
from mila.layers import KerasTensor, tf_data
from mila.ops.channels import data_format_of

MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
"""Of red, green and blue, as shares of 255."""
_CAFFE_MEAN = (103.939, 116.779, 123.68)
"""Of blue, green and red."""


def preprocess_input(x: ArrayLike | Tensor | KerasTensor, data_format: str | None = None, mode: str = "caffe") -> Any:
    """RGB pixels from 0 to 255, scaled as a model was trained. `x` is not changed, and a tensor gives a tensor.

    "caffe" gives BGR less ImageNet's mean, "tf" values from -1 to 1, and "torch" standardizes each channel.
    """
    checks.one_of("preprocess_input", "mode", mode, ("caffe", "tf", "torch"))
    data_format = data_format_of("preprocess_input", data_format)
    if tf_data.is_stand_in(x):
        return tf_data.mapped(partial(preprocess_input, data_format=data_format, mode=mode), x)
    return _scaled(_floats(x), mode, is_last=data_format == "channels_last")


def _scaled(x: Any, mode: str, is_last: bool) -> Any:
    if mode == "tf":
        return x / 127.5 - 1.0

    axis = -1
    if not is_last:
        axis = 1 if len(x.shape) > 3 else 0
    if not x.shape or x.shape[axis] not in (3, None):
        raise ValueError(f"preprocess_input needs 3 channels on axis {axis}, but got shape {x.shape}. Convert to RGB.")
    later_axes = 0 if is_last else len(x.shape) - axis - 1

    def per_channel(values: tuple[float, ...]) -> NDArray[Any]:
        return np.array(values, dtypes.NUMPY[str(x.dtype)]).reshape(3, *[1] * later_axes)

    if mode == "torch":
        return (x / 255.0 - per_channel(MEAN)) / per_channel(DEVIATION)
    bgr = np.flip(x, axis) if isinstance(x, np.ndarray) else ops.flip(x, axis)
    return bgr - per_channel(_CAFFE_MEAN)


def _floats(x: Any) -> Any:
    is_tensor = isinstance(x, Tensor | Symbolic)
    x = x if is_tensor else np.asarray(x)
    if "float" in str(x.dtype):
        return x
    return ops.cast(x, config.floatx()) if is_tensor else x.astype(dtypes.NUMPY[config.floatx()])


def decode_predictions(preds: ArrayLike | Tensor, top: int = 5) -> list[list[tuple[str, str, float]]]:
    """For each row of ImageNet's 1000 scores, the `top` best as (WordNet id, name, score). It downloads the names."""
    scores, top = np.asarray(preds), checks.integer("decode_predictions", "top", top)
    if scores.ndim != 2 or scores.shape[1] != 1000:
        raise ValueError(f"decode_predictions needs a batch of scores of shape (N, 1000), but got {scores.shape}.")
    classes = json.loads(Path(published.CLASS_NAMES.fetch()).read_bytes())
    return [[(*classes[str(index)], row[index]) for index in np.argsort(row)[::-1][:top]] for row in scores]

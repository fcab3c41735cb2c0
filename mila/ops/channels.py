"""`data_format`. All kernels take channels last, so the other layout is transposed on the way in and out."""

import inspect
from functools import cache
from typing import Any

from mila import checks, config
from mila.graph import PUBLIC_OPS, Tensor
from mila.ops.shapes import moveaxis


def data_format_of(owner: object, data_format: str | None) -> str:
    """The layout that was asked for, or else the process's."""
    return checks.one_of(owner, "data_format", data_format or config.image_data_format(), config.DATA_FORMATS)


def to_last(x: Tensor, data_format: str, axis: int = 1) -> Tensor:
    """With its channels last. `axis` is where they lie if they come first."""
    return moveaxis(x, axis, -1) if data_format == "channels_first" else x


def from_last(x: Tensor, data_format: str, axis: int = 1) -> Tensor:
    """Undoes `to_last`."""
    return moveaxis(x, -1, axis) if data_format == "channels_first" else x


def images_of(owner: str, x: Tensor, data_format: str | None) -> tuple[Tensor, str]:
    """A batch with its channels last, and the layout to give the result."""
    if not 3 <= x.ndim <= 5:
        raise ValueError(f"{owner} expected a batch axis, 1 to 3 spatial axes and channels, but got shape {x.shape}.")
    layout = data_format_of(owner, data_format)
    return to_last(x, layout), layout


def stating_data_format(op: str, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The arguments of a call that is recorded. It keeps the layout that is set now, as a layer does."""
    place = _place_of_data_format(op)
    if place is None:
        return args, kwargs
    if place < len(args):
        return (*args[:place], data_format_of(op, args[place]), *args[place + 1 :]), kwargs
    return args, kwargs | {"data_format": data_format_of(op, kwargs.get("data_format"))}


@cache
def _place_of_data_format(op: str) -> int | None:
    parameters = inspect.signature(PUBLIC_OPS[op]).parameters if op in PUBLIC_OPS else {}
    follows_setting = "data_format" in parameters and parameters["data_format"].default is None
    return list(parameters).index("data_format") if follows_setting else None

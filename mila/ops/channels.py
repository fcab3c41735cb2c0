"""`data_format`. All kernels take channels last, so the other layout is transposed on the way in and out."""

from mila import checks, config
from mila.graph import Tensor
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

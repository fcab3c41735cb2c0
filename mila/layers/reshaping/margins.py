"""Layers that add or remove margins. Each takes one width for all sides, one for each axis, or a pair for each."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from mila import ops
from mila.graph import Tensor
from mila.layers.layer import Layer
from mila.layers.spatial import Spatial
from mila.ops.structured.geometry import per_axis

__all__ = ["Cropping1D", "Cropping2D", "Cropping3D", "ZeroPadding1D", "ZeroPadding2D", "ZeroPadding3D"]

Margins: TypeAlias = int | Sequence[int | Sequence[int]]


def _pairs(layer: Layer, name: str, margins: Margins, rank: int) -> tuple[tuple[int, ...], ...]:
    """The widths before and after each spatial axis."""
    each: Sequence[Any] = margins if isinstance(margins, Sequence) and rank > 1 else [margins] * rank
    if len(each) != rank:
        raise ValueError(f"{type(layer).__name__} needs `{name}` for {rank} axes, but got {name}={margins}.")
    return tuple(per_axis(layer, name, pair, 2, least=0) for pair in each)


class _ZeroPadding(Spatial):
    def __init__(self, padding: Margins = 1, data_format: str | None = None, **kwargs: Any) -> None:
        super().__init__(data_format, **kwargs)
        pairs = _pairs(self, "padding", padding, self.rank)
        self.padding: Margins = pairs if self.rank > 1 else pairs[0]

    def _call_last(self, x: Tensor) -> Tensor:
        return ops.pad(x, ((0, 0), *_pairs(self, "padding", self.padding, self.rank), (0, 0)))


class ZeroPadding1D(_ZeroPadding):
    """Adds steps of zeros before and after each sequence."""

    rank = 1


class ZeroPadding2D(_ZeroPadding):
    """Adds rows and columns of zeros around each image."""

    rank = 2


class ZeroPadding3D(_ZeroPadding):
    """Adds zeros around each volume."""

    rank = 3


class _Cropping(Spatial):
    def __init__(self, cropping: Margins, data_format: str | None, /, **kwargs: Any) -> None:
        super().__init__(data_format, **kwargs)
        pairs = _pairs(self, "cropping", cropping, self.rank)
        self.cropping: Margins = pairs if self.rank > 1 else pairs[0]

    def _call_last(self, x: Tensor) -> Tensor:
        pairs, lengths = _pairs(self, "cropping", self.cropping, self.rank), x.shape[1:-1]
        kept = [slice(start, length - end) for (start, end), length in zip(pairs, lengths, strict=True)]
        if any(part.start >= part.stop for part in kept):
            raise ValueError(f"{self._owner} would leave nothing of lengths {lengths} by cutting {pairs}. Crop less.")
        return x[:, *kept]


class Cropping1D(_Cropping):
    """Drops steps from the start and the end of each sequence."""

    rank = 1

    def __init__(self, cropping: Margins = 1, **kwargs: Any) -> None:
        super().__init__(cropping, "channels_last", **kwargs)


class Cropping2D(_Cropping):
    """Drops rows and columns from the edges of each image."""

    rank = 2

    def __init__(self, cropping: Margins = 0, data_format: str | None = None, **kwargs: Any) -> None:
        super().__init__(cropping, data_format, **kwargs)


class Cropping3D(_Cropping):
    """Drops slices from the faces of each volume."""

    rank = 3

    def __init__(self, cropping: Margins = 1, data_format: str | None = None, **kwargs: Any) -> None:
        super().__init__(cropping, data_format, **kwargs)

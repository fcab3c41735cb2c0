"""Layers that add or remove margins. Each takes one width for all sides, one for each axis, or a pair for each."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from mila import ops
from mila.graph import Tensor
from mila.layers.layer import InputSpec, Layer
from mila.ops.structured.geometry import channels_last, per_axis

__all__ = ["Cropping1D", "Cropping2D", "Cropping3D", "ZeroPadding1D", "ZeroPadding2D", "ZeroPadding3D"]

Margins: TypeAlias = int | Sequence[int | Sequence[int]]


def _pairs(layer: Layer, name: str, margins: Margins, rank: int) -> tuple[tuple[int, ...], ...]:
    """The widths before and after each spatial axis."""
    each: Sequence[Any] = margins if isinstance(margins, Sequence) and rank > 1 else [margins] * rank
    if len(each) != rank:
        raise ValueError(f"{type(layer).__name__} needs `{name}` for {rank} axes, but got {name}={margins}.")
    return tuple(per_axis(layer, name, pair, 2, least=0) for pair in each)


class _ZeroPadding(Layer):
    _rank: int

    def __init__(self, padding: Margins = 1, data_format: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        pairs = _pairs(self, "padding", padding, self._rank)
        self.padding: Margins = pairs if self._rank > 1 else pairs[0]
        self.data_format = channels_last(self, data_format)
        self.input_spec = InputSpec(ndim=self._rank + 2)

    def call(self, inputs: Tensor) -> Tensor:
        return ops.pad(inputs, ((0, 0), *_pairs(self, "padding", self.padding, self._rank), (0, 0)))


class ZeroPadding1D(_ZeroPadding):
    """Adds steps of zeros before and after each sequence."""

    _rank = 1


class ZeroPadding2D(_ZeroPadding):
    """Adds rows and columns of zeros around each image."""

    _rank = 2


class ZeroPadding3D(_ZeroPadding):
    """Adds zeros around each volume."""

    _rank = 3


class _Cropping(Layer):
    _rank: int

    def __init__(self, cropping: Margins, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        pairs = _pairs(self, "cropping", cropping, self._rank)
        self.cropping: Margins = pairs if self._rank > 1 else pairs[0]
        self.input_spec = InputSpec(ndim=self._rank + 2)

    def call(self, inputs: Tensor) -> Tensor:
        pairs = _pairs(self, "cropping", self.cropping, self._rank)
        kept = [slice(start, length - end) for (start, end), length in zip(pairs, inputs.shape[1:], strict=False)]
        if any(part.start >= part.stop for part in kept):
            raise ValueError(
                f"{self._owner} would leave nothing of shape {inputs.shape} with cropping={self.cropping}. Crop less."
            )
        return inputs[:, *kept]


class Cropping1D(_Cropping):
    """Drops steps from the start and the end of each sequence."""

    _rank = 1

    def __init__(self, cropping: Margins = 1, **kwargs: Any) -> None:
        super().__init__(cropping, **kwargs)


class Cropping2D(_Cropping):
    """Drops rows and columns from the edges of each image."""

    _rank = 2

    def __init__(self, cropping: Margins = 0, data_format: str | None = None, **kwargs: Any) -> None:
        super().__init__(cropping, **kwargs)
        self.data_format = channels_last(self, data_format)


class Cropping3D(_Cropping):
    """Drops slices from the faces of each volume."""

    _rank = 3

    def __init__(self, cropping: Margins = 1, data_format: str | None = None, **kwargs: Any) -> None:
        super().__init__(cropping, **kwargs)
        self.data_format = channels_last(self, data_format)

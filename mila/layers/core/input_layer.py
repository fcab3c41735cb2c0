"""Where a functional model starts."""

from collections.abc import Sequence
from typing import Any

from mila import checks, config, dtypes
from mila.layers.layer import Layer
from mila.layers.symbolic import Call, KerasTensor

__all__ = ["Input", "InputLayer"]


class InputLayer(Layer):
    """The source of one symbolic input. `Input` makes one and returns its `output`."""

    def __init__(
        self,
        shape: Sequence[int | None] | None = None,
        batch_size: int | None = None,
        dtype: dtypes.DTypeLike = None,
        sparse: bool | None = None,
        ragged: bool | None = None,
        batch_shape: Sequence[int | None] | None = None,
        input_tensor: KerasTensor | None = None,
        optional: bool = False,
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        shape = kwargs.pop("input_shape", shape)
        super().__init__(name=name, **kwargs)
        checks.unsupported("Input", sparse=sparse, ragged=ragged, tensor=input_tensor)
        if (shape is None) == (batch_shape is None) or not (batch_shape is None or batch_size is None):
            raise ValueError("Input needs either `shape`, with or without `batch_size`, or else `batch_shape`.")
        given: Any = batch_shape if shape is None else shape
        if not isinstance(given, list | tuple):
            raise ValueError(f"Input needs `shape` to be a tuple such as (32,) or (None, 8), but got {given!r}.")
        sizes = given if shape is None else (batch_size, *given)
        self.batch_shape = tuple(None if n is None else checks.integer("Input", "shape", n, least=0) for n in sizes)
        self.optional = optional
        self.built = True
        self._tensor = KerasTensor(self.batch_shape, config.floatx() if dtype is None else dtype, self.name)
        Call(self, (), {}, self._tensor)

    @property
    def dtype(self) -> str:
        """The dtype of the input."""
        return self._tensor.dtype

    def get_config(self) -> dict[str, Any]:
        optional = {"optional": True} if self.optional else {}
        return {"batch_shape": self.batch_shape, "dtype": self.dtype, "sparse": False, "name": self.name, **optional}


def Input(
    shape: Sequence[int | None] | None = None,
    batch_size: int | None = None,
    dtype: dtypes.DTypeLike = None,
    sparse: bool | None = None,
    ragged: bool | None = None,
    batch_shape: Sequence[int | None] | None = None,
    name: str | None = None,
    tensor: KerasTensor | None = None,
    optional: bool = False,
) -> KerasTensor:
    """A symbolic input of a model. `shape` leaves out the batch axis, and has None for a size that varies."""
    return InputLayer(shape, batch_size, dtype, sparse, ragged, batch_shape, tensor, optional, name)._tensor

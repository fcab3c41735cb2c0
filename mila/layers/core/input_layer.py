"""Where a functional model starts."""

from collections.abc import Sequence
from typing import Any

from mila import checks, config, dtypes
from mila.layers.layer import Layer
from mila.layers.symbolic import Call, KerasTensor
from mila.tree import lists_to_tuples

__all__ = ["Input", "InputLayer"]


class InputLayer(Layer):
    """The source of one symbolic input. `Input` makes one and returns its `output`.

    Given an `input_tensor`, it becomes the source of that, which then no longer depends on what made it.
    """

    sparse = ragged = False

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
        shape, batch_shape = kwargs.pop("input_shape", shape), kwargs.pop("batch_input_shape", batch_shape)
        super().__init__(name=name, **kwargs)
        checks.unsupported("Input", sparse=sparse, ragged=ragged)
        if input_tensor is not None:
            stated = {"shape": shape, "batch_size": batch_size, "batch_shape": batch_shape, "dtype": dtype}
            _require_described(input_tensor, stated)
            shape, batch_size, batch_shape = None, None, input_tensor.shape
        if (shape is None) == (batch_shape is None) or (batch_shape is not None and batch_size is not None):
            raise ValueError("Input needs either `shape`, with or without `batch_size`, or else `batch_shape`.")
        given: Any = batch_shape if shape is None else shape
        if not isinstance(given, list | tuple):
            raise ValueError(f"Input needs `shape` to be a tuple such as (32,) or (None, 8), but got {given!r}.")
        sizes = given if shape is None else (batch_size, *given)
        self.batch_shape = tuple(None if n is None else checks.integer("Input", "shape", n, least=0) for n in sizes)
        self.optional = optional
        self.built = True
        dtype = config.floatx() if dtype is None else dtype
        self._tensor = KerasTensor(self.batch_shape, dtype, self.name) if input_tensor is None else input_tensor
        Call(self, (), {}, self._tensor)

    @property
    def dtype(self) -> str:
        """The dtype of the input."""
        return self._tensor.dtype

    def call(self) -> None:
        """It computes nothing. A model puts its input in the place of the `output`."""

    def get_config(self) -> dict[str, Any]:
        optional = {"optional": True} if self.optional else {}
        return {"batch_shape": self.batch_shape, "dtype": self.dtype, "sparse": False, "name": self.name, **optional}


def _require_described(tensor: object, stated: dict[str, Any]) -> None:
    if not isinstance(tensor, KerasTensor):
        raise ValueError(f"Input needs `tensor` to be a KerasTensor, but got a {type(tensor).__name__}.")
    shape = tensor.shape
    actual = {"shape": shape[1:], "batch_size": next(iter(shape), None), "batch_shape": shape, "dtype": tensor.dtype}
    for name, value in stated.items():
        if value is None:
            continue
        wanted = dtypes.standardize(value) if name == "dtype" else lists_to_tuples(value)
        if wanted != actual[name]:
            raise ValueError(f"Input got {name}={value!r}, but a tensor with {actual[name]!r}. Leave `{name}` out.")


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

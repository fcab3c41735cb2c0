"""Python's operators for tensors and variables, and the table of public ops that they stand for."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import wraps
from typing import TYPE_CHECKING, Any, ParamSpec, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mila import dtypes, tree
from mila.graph.scope import scope

if TYPE_CHECKING:
    from mila.graph.tensor import Tensor

P = ParamSpec("P")
R = TypeVar("R")

PUBLIC_OPS: dict[str, Callable[..., Any]] = {}


def public(function: Callable[P, R]) -> Callable[P, R]:
    """Declares an op that users call. Given a functional model's symbolic tensors, it records itself in that model."""

    @wraps(function)
    def op(*args: P.args, **kwargs: P.kwargs) -> R:
        for argument in (*args, *kwargs.values()):
            if isinstance(argument, _MAY_BE_SYMBOLIC):
                for leaf in tree.flatten(argument):
                    if isinstance(leaf, Symbolic):
                        recorded: R = leaf.record_op(function.__name__, args, kwargs)
                        return recorded
        return function(*args, **kwargs)

    assert function.__name__ not in PUBLIC_OPS
    PUBLIC_OPS[function.__name__] = op
    return op


def _unary(name: str) -> Callable[[Any], Tensor]:
    return lambda self: PUBLIC_OPS[name](self)


def _binary(name: str) -> Callable[[Any, Any], Tensor]:
    return lambda self, other: PUBLIC_OPS[name](self, other)


def _both_ways(name: str) -> tuple[Callable[[Any, Any], Tensor], Callable[[Any, Any], Tensor]]:
    return _binary(name), lambda self, other: PUBLIC_OPS[name](other, self)


def _equality(name: str) -> Callable[[Any, Any], Tensor]:
    return lambda self, other: NotImplemented if other is None or isinstance(other, str) else _binary(name)(self, other)


def _is_integer(x: Any) -> bool:
    return type(x) is int or dtypes.is_integer(str(getattr(x, "dtype", "")))


def _on_bits(name: str, reflected: bool = False) -> Callable[..., Tensor]:
    """Bitwise for integers, and else logical. As in Keras, it is always logical on a symbolic tensor."""

    def method(self: Any, *others: Any) -> Tensor:
        operands = (*others, self) if reflected else (self, *others)
        is_bitwise = not any(isinstance(x, Symbolic) for x in operands) and any(map(_is_integer, operands))
        result: Tensor = PUBLIC_OPS[f"bitwise_{name}" if is_bitwise else f"logical_{name}"](*operands)
        return result

    return method


def _method(name: str) -> Callable[..., Any]:
    return lambda self, /, *args, **kwargs: PUBLIC_OPS[name](self, *args, **kwargs)


def _spread_method(name: str) -> Callable[..., Any]:
    """Takes its integers one by one or as a sequence."""
    return lambda self, *sizes: PUBLIC_OPS[name](self, *((sizes,) if len(sizes) > 1 else sizes))


class Operators:
    """Arithmetic, comparison and indexing. `==` is elementwise, so look for one in a set or dict, never in a list."""

    shape: tuple[Any, ...]
    __array_priority__ = 100

    __add__, __radd__ = _both_ways("add")
    __sub__, __rsub__ = _both_ways("subtract")
    __mul__, __rmul__ = _both_ways("multiply")
    __truediv__, __rtruediv__ = _both_ways("divide")
    __floordiv__, __rfloordiv__ = _both_ways("floor_divide")
    __mod__, __rmod__ = _both_ways("mod")
    __pow__, __rpow__ = _both_ways("power")
    __matmul__, __rmatmul__ = _both_ways("matmul")
    __and__, __rand__ = _on_bits("and"), _on_bits("and", reflected=True)
    __or__, __ror__ = _on_bits("or"), _on_bits("or", reflected=True)
    __xor__, __rxor__ = _on_bits("xor"), _on_bits("xor", reflected=True)
    __lshift__, __rlshift__ = _both_ways("left_shift")
    __rshift__, __rrshift__ = _both_ways("right_shift")
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")
    __eq__, __ne__ = _equality("equal"), _equality("not_equal")  # type: ignore[assignment]
    __neg__, __abs__, __invert__ = _unary("negative"), _unary("absolute"), _on_bits("not")
    __getitem__ = _binary("get_item")
    __hash__ = object.__hash__

    # The methods that the tensors of Keras's backends share with NumPy's arrays.
    reshape, transpose = _spread_method("reshape"), _spread_method("transpose")
    astype, squeeze, flatten, swapaxes = _method("cast"), _method("squeeze"), _method("ravel"), _method("swapaxes")
    sum, mean, std, var = _method("sum"), _method("mean"), _method("std"), _method("var")
    max, min, argmax, argmin = _method("max"), _method("min"), _method("argmax"), _method("argmin")
    any, all, clip, round = _method("any"), _method("all"), _method("clip"), _method("round")

    @property
    def ndim(self) -> int:
        return len(self.shape)

    T = property(_unary("transpose"))

    def __len__(self) -> int:
        if not self.shape or self.shape[0] is None:
            raise TypeError(f"A tensor of shape {self.shape} has no length.")
        if scope.on_length:
            scope.on_length(sys._getframe(1).f_globals)
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Any]:
        return iter([self[index] for index in range(len(self))])


TensorLike: TypeAlias = Operators | int | float | ArrayLike | Sequence["TensorLike"]
"""A tensor, a variable, a symbolic tensor, an array, a number, or nested lists of these."""


class Symbolic(Operators):
    """A stand-in whose ops are recorded as calls rather than traced."""

    def record_op(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError


_MAY_BE_SYMBOLIC = Symbolic, list, tuple, dict


class Number(Operators):
    """A Python number whose value only the program will know. Like any, it takes the dtype of the tensors it meets."""

    shape = ()
    exact: Tensor
    example: int | float
    """One that promotes in the same way."""
    dtype: str


class Readable(Operators):
    """Conversions to Python and NumPy values, which wait for the device."""

    def numpy(self) -> NDArray[Any]:
        raise NotImplementedError

    def item(self) -> Any:
        return self.numpy().item()

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        """NumPy's functions work on a copy and give arrays, rather than call the methods of the same names."""
        if function.__name__ not in ("shape", "ndim", "size"):
            args, kwargs = tree.map_structure(lambda x: x.numpy() if isinstance(x, Readable) else x, (args, kwargs))
        return function.__wrapped__(*args, **kwargs)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if copy is False:
            raise ValueError("NumPy needs a copy of a variable, or of a tensor on a GPU. Leave out `copy=False`.")
        return np.asarray(self.numpy(), dtype)

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        return operator.index(self.numpy())

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.item(), digits)

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

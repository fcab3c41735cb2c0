"""Sums and products of integers keep Keras's dtypes, and raise where those would wrap around."""

from collections.abc import Callable

from mila import dtypes
from mila.graph import Tensor, faults
from mila.graph.scope import scope
from mila.ops.operands import tensor


def unwrapped(name: str, function: Callable[..., Tensor], *operands: Tensor) -> Tensor:
    """`function(*operands)`. If that gives integers, the same work in float64 shows whether they were too narrow."""
    result = function(*operands)
    if dtypes.is_integer(result.dtype):
        _require_room(name, function(*(tensor(x, "float64") for x in operands)), result.dtype)
    return result


def narrowed(name: str, result: Tensor, dtype: str) -> Tensor:
    """The result of an op that worked in a wider dtype than it gives."""
    if dtypes.is_integer(dtype) and result.dtype != dtype:
        _require_room(name, tensor(result, "float64"), dtype)
    return tensor(result, dtype)


def _require_room(name: str, values: Tensor, dtype: str) -> None:
    who = f"{scope.owner}: " if scope.owner else ""
    least, most = dtypes.limits(dtype)
    message = f"{who}`{name}` gives <value>, which {dtype} cannot hold. Cast to a wider integer or to a float first."
    if values.size:
        faults.require((values >= float(least)) & (values <= float(most)), message, values)

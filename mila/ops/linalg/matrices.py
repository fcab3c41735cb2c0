"""What the functions of matrices share: their arguments, their way to the host, and their failures."""

from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mila.backend.core import Spec
from mila.graph import Tensor, TensorLike, faults
from mila.graph.host_ops import HostOp
from mila.graph.scope import scope
from mila.ops import reductions
from mila.ops.creation import eye
from mila.ops.logic import isfinite
from mila.ops.operands import floats, tensor, widened
from mila.ops.shapes import broadcast_to, swapaxes

Array: TypeAlias = NDArray[Any]
Arrays: TypeAlias = tuple[Array, ...]


def checked(name: str, x: TensorLike, square: bool = False) -> Tensor:
    """An op's argument, if it is a matrix or a stack of them."""
    x = tensor(x)
    if x.ndim < 2 or (square and x.shape[-2] != x.shape[-1]):
        kind = "square matrices" if square else "matrices"
        raise ValueError(f"`{name}` needs {kind} in the last two axes, but got shape {x.shape}.")
    return x


def operand(name: str, x: TensorLike, square: bool = False) -> Tensor:
    return widened(floats(checked(name, x, square)))


def transposed(x: Tensor) -> Tensor:
    return swapaxes(x, -1, -2)


def symmetric_part(x: Tensor) -> Tensor:
    return x / 2 + transposed(x) / 2


def identity_like(x: Tensor) -> Tensor:
    return broadcast_to(eye(x.shape[-1], dtype=x.dtype), x.shape)


def stacked(x: Spec, *shape: int, dtype: str | None = None) -> Spec:
    """A result of this shape for each matrix of `x`."""
    return Spec((*x.shape[:-2], *shape), dtype or x.dtype)


def matrix_op(shapes: Callable[..., tuple[Spec, ...]]) -> Callable[[Callable[..., Arrays]], HostOp]:
    """Declares a host op by its function of float64 stacks. A matrix that is not finite, or for which that raises
    `LinAlgError`, has NaN for its results.
    """

    def declare(function: Callable[..., Arrays]) -> HostOp:
        @wraps(function)
        def compute(*stacks: Array, **settings: Any) -> Arrays:
            stacks = tuple(x.astype("float64", copy=False) for x in stacks)
            are_finite = np.isfinite(stacks[0]).all((-2, -1))
            if are_finite.all():
                with suppress(np.linalg.LinAlgError):
                    return function(*stacks, **settings)
            specs = shapes(*(Spec(x.shape, "float64") for x in stacks), **settings)
            results = tuple(np.full(spec.shape, np.nan if spec.dtype == "float64" else 0) for spec in specs)
            for place in map(tuple, np.argwhere(are_finite)):
                with suppress(np.linalg.LinAlgError):
                    for result, found in zip(results, function(*(x[place] for x in stacks), **settings), strict=True):
                        result[place] = found
            return results

        op = HostOp(compute, shapes)
        op.matrixwise = True
        return op

    return declare


def require(name: str, holds: Tensor, complaint: str, value: Tensor | None = None) -> None:
    """Checks values, and names the op and the layer that called it."""
    who = f"`{name}` in {scope.owner}" if scope.owner else f"`{name}`"
    faults.require(holds, f"{who} {complaint}", value)


def are_finite(x: Tensor) -> Tensor:
    return reductions.all(isfinite(x), (-2, -1))


def leading_columns(name: str, gradient: Tensor, count: int, fix: str) -> Tensor:
    """The others of an orthogonal factor only complete its basis, in any of many ways, so none may have a gradient."""
    if gradient.shape[-1] > count:
        require(name, gradient[..., count:] == 0, f"has no gradient for the vectors that only complete a basis. {fix}")
    return gradient[..., :count]

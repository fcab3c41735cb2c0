"""`x @ weight + bias` and its gradients, as three products of 8-bit floats."""

from collections.abc import Callable
from typing import Any

from mila import dtypes
from mila.backend.contracts import fused
from mila.backend.contracts.float8 import E4M3, E5M2, SIDE
from mila.backend.core import DeviceContext, Spec, round_up
from mila.backend.core.contract import Contract
from mila.graph import primitives
from mila.graph.eager import context_of
from mila.graph.float8.encoding import Matrix
from mila.graph.float8.ledger import note
from mila.graph.op import Gradients, Single
from mila.graph.primitives import as_dtype, as_matrix, as_shape, cropped_to, padded_to
from mila.graph.scope import is_recorded, scope
from mila.graph.tensor import Node, Tensor


def require_support(context: DeviceContext, owner: str | None) -> None:
    if not context.supports("float8"):
        raise ValueError(
            f"{owner or 'A product'} cannot multiply in float8 on {context.name} ({context.describe()}), which has no "
            f"FP8 units: they need compute capability 8.9 or later. Use the `mixed_{context.half}` policy without "
            "`quantize`, or the CPU, which emulates the rounding."
        )


def multiply(x: Tensor, weight: Tensor, bias: Tensor | None, in_floats: Callable[..., Tensor]) -> Tensor:
    """`x @ weight + bias`, in 8 bits if the weight has a ledger. A product of two weights is a penalty, and is not."""
    if weight.ledger is None or x.ledger is not None or not (x.size and weight.size):
        return in_floats(x, weight, bias)
    accounts = weight.ledger.accounts
    if is_recorded() or not accounts:
        ledgers = (weight.ledger,) if accounts and _is_top_level() else ()
        return linear(x, weight, bias, ledgers=ledgers, share=scope.share)
    return linear(x, weight, bias, *(account.scale.read() for account in accounts[:2]))


def _is_top_level() -> bool:
    """A loop's or a branch's gradient can write no variable."""
    return scope.condition is None and not (scope.trace and scope.trace.lineage)


def _float8_linear(x: Spec, weight: Spec, bias: Spec | None, *units: Spec, transposed: bool = False, **_: Any) -> Any:
    return fused.linear.infer(x, weight, bias, transposed=transposed)


def _operands(x: Tensor, weight: Tensor, units: tuple[Tensor, ...]) -> tuple[Matrix, Matrix]:
    of_x, of_weight = units or (None, None)
    whole = padded_to(weight, tuple(round_up(length, SIDE) for length in weight.shape))
    return Matrix(x, E4M3, of_x), Matrix(whole, E4M3, of_weight)


def _forward(
    x: Tensor, weight: Tensor, bias: Tensor | None, *units: Tensor, transposed: bool = False, **_: Any
) -> Tensor:
    require_support(context_of([x, weight]), scope.owner)
    inputs, weights = _operands(x, weight, units)
    width = weight.shape[0 if transposed else 1]
    offset = None if bias is None else padded_to(bias, (round_up(width, SIDE),))
    y = inputs.rows().times(weights.rows() if transposed else weights.columns(), x.dtype, offset)
    return cropped_to(y, (*x.shape[:-1], width))


def _pull_back(node: Node, arriving: list[Any], wanted: list[bool], _: object) -> Gradients:
    """It encodes the forward operands again, which a program finds to be common subexpressions."""
    (dy,), (x, weight, _bias, *units) = arriving, node.inputs
    transposed, wide = node.settings.get("transposed", False), dtypes.accumulator(x.dtype)
    dbias = primitives.reduce_axes(as_dtype(as_matrix(dy), wide), "sum", (0,)) if wanted[2] else None
    if is_recorded():
        return *_in_floats(dy, x, weight, transposed), dbias, *[None] * len(units)
    (inputs, weights), gradients = _operands(x, weight, tuple(units)), Matrix(dy, E5M2)
    dx = dweight = None
    if wanted[1]:
        of_gradients, of_inputs = gradients.columns(), inputs.columns()
        left, right = (of_gradients, of_inputs) if transposed else (of_inputs, of_gradients)
        dweight = cropped_to(left.times(right, wide), weight.shape)
        if (ledgers := node.settings.get("ledgers")) and _is_top_level():
            note(inputs.peak(), weights.peak(), gradients.peak(), ledgers=ledgers, share=node.settings["share"])
    if wanted[0]:  # It comes last, so that its reader finds it in the cache.
        dx = cropped_to(gradients.rows().times(weights.columns() if transposed else weights.rows(), x.dtype), x.shape)
    return dx, dweight, dbias, *[None] * len(units)


def _in_floats(dy: Tensor, x: Tensor, weight: Tensor, transposed: bool) -> tuple[Tensor, Tensor]:
    """For a second derivative, which could not pass through codes."""
    left, right = map(as_matrix, (dy, x) if transposed else (x, dy))
    dx = primitives.matmul(as_matrix(dy), weight, transpose_a=False, transpose_b=not transposed)
    return as_shape(dx, x.shape), primitives.matmul(left, right, transpose_a=True, transpose_b=False)


linear = Single(Contract(_float8_linear), _forward, name="float8_linear")
"""`fused.linear`. It may also take the units of the scales of `x` and of the weight.

Its gradient enters the operands' peaks in the `ledgers`, for the whole batch if a `share` is given.
"""
linear.pull_back = _pull_back

"""Checks of tensors' values, made on the device.

Eagerly, one that fails raises `ValueError` at once. A program in which one fails changes no variable, and its caller
raises. In a branch of `cond` that is not taken they all pass. `<value>` in a message becomes the offending value.
"""

from collections.abc import Iterable

import numpy as np

from mila.backend.contracts import primitives as contracts
from mila.backend.core import DeviceContext, Spec
from mila.backend.core.faults import Bounds, Fault, NotFiniteError
from mila.graph import elementwise
from mila.graph.elementwise import scalar
from mila.graph.op import Op
from mila.graph.scope import scope, scoped
from mila.graph.tensor import Node, Tensor

LARGEST = float(np.finfo("float32").max)
_NO_OFFENCE = 2.0**-113
"""Stands in the place of each value for which a condition holds."""


class _Check(Op):
    def has_effect(self, node: Node) -> bool:
        return True


check = _Check(contracts.check)


def require(holds: Tensor, message: str, value: Tensor | None = None) -> None:
    """All of the booleans must be true. `value` broadcasts against them."""
    with scoped(tapes=()):
        offence = scalar(0, "float32") if value is None else _as_float32(value)
        offences = elementwise.where(holds, scalar(_NO_OFFENCE, "float32"), offence)
    require_within(offences, _NO_OFFENCE, _NO_OFFENCE, message)


def require_within(x: Tensor, low: float, high: float, message: str) -> None:
    """All values must lie from `low` to `high`, which NaN does not."""
    require_bounds([(x, Bounds(low, high, Fault(message, is_float=True)))])


def require_finite(named: Iterable[tuple[str, Tensor]], limit: float = LARGEST) -> None:
    """No value may be NaN or exceed `limit` in size. A program checks all of these at once, before it writes."""
    faults = [(x, Fault(f"{name} is <value>.", is_float=True, kind=NotFiniteError)) for name, x in named]
    require_bounds([(x, Bounds(-limit, limit, fault)) for x, fault in faults])


def flag_on(context: DeviceContext) -> Tensor:
    """The code of the fault so far, or 0."""
    code = Spec((), "int64")
    return Tensor(code, context.fault.view(code))


def is_flag(x: Tensor) -> bool:
    return x.buffer is not None and x.buffer.address == x.buffer.context.fault.address


def require_bounds(checked: list[tuple[Tensor, Bounds]]) -> None:
    def counted(x: Tensor, bounds: Bounds) -> Tensor:
        if scope.condition is None:
            return _as_float32(x)
        return elementwise.where(scope.condition, _as_float32(x), scalar(bounds.low, "float32"))

    if checked:
        with scoped(tapes=()):
            check(*(counted(x, bounds) for x, bounds in checked), bounds=tuple(bounds for _, bounds in checked))


def _as_float32(x: Tensor) -> Tensor:
    return x if x.dtype == "float32" else elementwise.cast(x, dtype="float32")

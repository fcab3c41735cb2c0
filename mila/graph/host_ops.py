"""Ops that NumPy computes, on every device. A program pauses for each, as it does for `numpy_function`."""

from collections.abc import Callable
from typing import Any

from mila.backend.contracts import custom as contracts
from mila.backend.core import Spec
from mila.graph.op import Op
from mila.graph.tensor import Tensor


class HostOp(Op):
    """Its results are a tuple. Its rule gets the setting `function` besides those of the call."""

    def __init__(self, compute: Callable[..., tuple[Any, ...]], shapes: Callable[..., tuple[Spec, ...]]) -> None:
        super().__init__(contracts.host_op, name=compute.__name__.lstrip("_"))
        self._function = contracts.HostFunction(compute, shapes)

    def __call__(self, *inputs: Tensor | None, **settings: Any) -> tuple[Tensor, ...]:
        results: tuple[Tensor, ...] = self.apply(inputs, settings | {"function": self._function})
        return results


def host_op(shapes: Callable[..., tuple[Spec, ...]]) -> Callable[[Callable[..., tuple[Any, ...]]], HostOp]:
    """Declares one by its function of arrays, which must take any values without raising."""
    return lambda compute: HostOp(compute, shapes)

"""Training without `apply`: each weight is registered once, with the variable that will hold its gradient."""

from collections.abc import Callable
from functools import partial

from mila import dtypes, ops
from mila.compiler.function import jit
from mila.graph import Variable
from mila.optimizers import stepping
from mila.optimizers.optimizer import Optimizer


class Pairs:
    """`step` and `zero_grad` are compiled for the pairs that there are."""

    def __init__(self) -> None:
        self._gradients: dict[Variable, Variable] = {}
        self.step: Callable[[], None] = partial(_refuse, "step")
        self.zero_grad: Callable[[], None] = partial(_refuse, "zero_grad")

    def add(self, optimizer: Optimizer, variable: Variable, gradient: Variable) -> None:
        for name, value in (("variable", variable), ("gradient", gradient)):
            if not isinstance(value, Variable) or not dtypes.is_float(value.spec.dtype):
                raise ValueError(f"AdamW needs `{name}` to be a float Variable, but got {name}={value!r}.")
        _require_same(variable, "shape", variable.shape, gradient.shape)
        _require_same(variable, "dtype", variable.spec.dtype, gradient.spec.dtype)
        if variable.context is not None and gradient.context is not None:
            _require_same(variable, "device", variable.context.name, gradient.context.name)
        stepping.cover(optimizer, [variable])
        self._optimizer = optimizer
        self._gradients[variable] = gradient
        self.step, self.zero_grad = jit(self._apply), jit(self._zero)

    def _apply(self) -> None:
        self._optimizer.apply(self._gradients.values(), self._gradients)

    def _zero(self) -> None:
        for gradient in self._gradients.values():
            gradient.assign(ops.zeros_like(gradient))


def _require_same(variable: Variable, what: str, expected: object, got: object) -> None:
    if got != expected:
        raise ValueError(f"AdamW needs a gradient of {what} {expected} for '{variable.path}', but got {got}.")


def _refuse(method: str) -> None:
    raise RuntimeError(f"AdamW has no parameters. Call `add_parameter(variable, gradient)` before `{method}`.")

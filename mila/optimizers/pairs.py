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
        devices = [None if x.context is None else x.context.name for x in (variable, gradient)]
        for what, (expected, got) in {
            "shape": (variable.shape, gradient.shape),
            "dtype": (variable.spec.dtype, gradient.spec.dtype),
            "device": (devices[0] or devices[1], devices[1] or devices[0]),
        }.items():
            if got != expected:
                raise ValueError(f"AdamW needs a gradient of {what} {expected} for '{variable.path}', but got {got}.")
        stepping.cover(optimizer, [variable])
        self._optimizer, self._gradients[variable] = optimizer, gradient
        self.step, self.zero_grad = jit(self._apply), jit(self._zero)

    def _apply(self) -> None:
        self._optimizer.apply(self._gradients.values(), self._gradients)

    def _zero(self) -> None:
        for gradient in self._gradients.values():
            gradient.assign(ops.zeros_like(gradient))


def _refuse(method: str) -> None:
    raise RuntimeError(f"AdamW has no parameters. Call `add_parameter(variable, gradient)` before `{method}`.")

"""`StatelessScope`: other values in the places of variables, for code that passes its state around."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self, TypeVar

from mila.graph.operators import PUBLIC_OPS, TensorLike
from mila.graph.scope import scope
from mila.graph.tensor import Tensor
from mila.graph.variable import Variable

T = TypeVar("T")


class StatelessScope:
    """Inside the block, variables have the values of `state_mapping`, and assigning one leaves it as it is outside.

        with mila.StatelessScope([(variable, value)]) as state:
            variable.assign_add(1)
        state.get_current_value(variable)

    With `collect_losses`, the terms of `add_loss` go to its `losses`. Variables are always initialized.
    """

    def __init__(
        self,
        state_mapping: Iterable[tuple[Variable, TensorLike]] | None = None,
        collect_losses: bool = False,
        initialize_variables: bool = True,
    ) -> None:
        self.collect_losses = collect_losses
        self.losses: list[Tensor] = []
        self.values: dict[Variable, Tensor] = {}
        self._given = [(variable, _value_for(variable, value)) for variable, value in state_mapping or ()]

    def __enter__(self) -> Self:
        self.trace, self._outer = scope.trace, scope.stateless
        scope.stateless = self
        try:
            while self._given:
                variable, value = self._given.pop(0)
                variable.substitute(value)
        except BaseException:
            scope.stateless = self._outer
            raise
        return self

    def __exit__(self, *_: object) -> None:
        scope.stateless = self._outer

    def get_current_value(self, variable: Variable) -> Tensor | None:
        """The value that it was given or last assigned here, or None."""
        return self.values.get(variable)

    def seen(self, variable: Variable) -> Tensor | None:
        """Its value here or in the scopes around. A loop's body has versions of its own, which start from those."""
        if self.trace is not scope.trace:
            return None
        if variable in self.values or self._outer is None:
            return self.values.get(variable)
        return self._outer.seen(variable)


def _value_for(variable: Variable, value: TensorLike) -> Tensor:
    if not isinstance(variable, Variable):
        raise ValueError(f"StatelessScope needs pairs of a variable and its value, but got {variable!r} as the first.")
    tensor: Tensor = PUBLIC_OPS["convert_to_tensor"](value, variable.spec.dtype)
    if tensor.shape != variable.shape:
        raise ValueError(f"Variable '{variable.path}' has shape {variable.shape}, but was given shape {tensor.shape}.")
    return tensor


def run_with(
    owner: str, function: Callable[[], T], **groups: tuple[Sequence[Variable], Sequence[Any]]
) -> tuple[T, list[list[Any]]]:
    """Calls the function with each group's values in the places of its variables. Also gives their values after it."""
    for name, (variables, values) in groups.items():
        if len(variables) != len(values):
            raise ValueError(f"{owner} has {len(variables)} `{name}`, but got {len(values)} values for them.")
    pairs = [list(zip(*group, strict=True)) for group in groups.values()]
    with StatelessScope(pair for group in pairs for pair in group) as state:
        result = function()
    return result, [[state.values.get(variable, given) for variable, given in group] for group in pairs]

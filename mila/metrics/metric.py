"""`Metric`: a statistic that is kept in variables and updated batch by batch."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from mila import config, dtype_policies, dtypes, initializers, naming, tree
from mila.dtype_policies import PolicyLike
from mila.graph import Tensor, TensorLike, Variable, stateless
from mila.registry.configurable import Configurable

T = TypeVar("T")


class Metric(Configurable):
    """The base of all metrics. A subclass makes its variables with `add_variable`, changes them in `update_state`,
    and computes `result` from them, all in ops.
    """

    _direction: str | None = None
    """Whether `"up"` or `"down"` is better, for callbacks that watch it."""

    def __init__(self, dtype: PolicyLike = None, name: str | None = None) -> None:
        self.name = name or naming.unique(type(self).__name__)
        self.dtype = dtype_policies.get(dtype or dtypes.accumulator(config.floatx())).compute_dtype
        self._variables: tuple[Variable, ...] = ()

    def add_variable(
        self,
        shape: Sequence[int] = (),
        initializer: initializers.InitializerLike = "zeros",
        dtype: dtypes.DTypeLike = None,
        aggregation: str = "sum",
        name: str | None = None,
    ) -> Variable:
        """Adds a variable to the metric's state."""
        variable = Variable(
            initializers.get(initializer) or 0,
            tuple(shape),
            dtype or dtypes.accumulator(config.floatx()),
            trainable=False,
            autocast=False,
            aggregation=aggregation,
            name=name,
        )
        variable.path = f"{self.name.replace('/', '>')}/{variable.name}"
        self._variables += (variable,)
        return variable

    def add_weight(
        self,
        shape: Sequence[int] = (),
        initializer: initializers.InitializerLike = None,
        dtype: dtypes.DTypeLike = None,
        name: str | None = None,
    ) -> Variable:
        """Another name for `add_variable`."""
        return self.add_variable(shape, initializer, dtype, name=name)

    def _add_sum(self, name: str, shape: Sequence[int] = ()) -> Variable:
        """A running sum. In float32, a long one would drift, and a count would stop at 2²⁴."""
        return self.add_variable(shape, dtype="float64", name=name)

    def _held(self, kind: type[T]) -> list[T]:
        """It reads them as attributes, so that a program which resets them sees when there are more."""
        return [x for name in list(vars(self)) for x in tree.flatten(getattr(self, name)) if isinstance(x, kind)]

    @property
    def variables(self) -> list[Variable]:
        """Its own variables, then those of the metrics in its attributes."""
        nested = [variable for metric in self._held(Metric) for variable in metric.variables]
        return list(dict.fromkeys([*self._held(Variable), *nested]))

    def update_state(self, *args: Any, **kwargs: Any) -> None:
        """Takes in one batch."""
        raise NotImplementedError(f"{type(self).__name__} needs an `update_state(y_true, y_pred, sample_weight=None)`.")

    def result(self) -> Tensor | dict[str, Tensor]:
        """The value for all batches since the last reset."""
        raise NotImplementedError(f"{type(self).__name__} needs a `result()` that gives its value.")

    def reset_state(self) -> None:
        """Sets all variables to zero. `fit` does so before each epoch."""
        for variable in self.variables:
            variable.assign(np.zeros(variable.shape, dtypes.NUMPY[variable.dtype]))

    def stateless_update_state(self, metric_variables: Sequence[TensorLike], *args: Any, **kwargs: Any) -> list[Tensor]:
        """The values that `update_state` would give its variables, had they these. They stay as they are."""
        return self._run_with(metric_variables, lambda: self.update_state(*args, **kwargs))[1]

    def stateless_result(self, metric_variables: Sequence[TensorLike]) -> Tensor | dict[str, Tensor]:
        """Its `result`, had its variables these values."""
        return self._run_with(metric_variables, self.result)[0]

    def stateless_reset_state(self) -> list[Tensor]:
        """The values that `reset_state` would give its variables."""
        return self._run_with(self.variables, self.reset_state)[1]

    def _run_with(self, values: Sequence[TensorLike], function: Callable[[], T]) -> tuple[T, list[Tensor]]:
        result, (state,) = stateless.run_with(naming.owner(self), function, metric_variables=(self.variables, values))
        return result, state

    def __call__(self, *args: Any, **kwargs: Any) -> Tensor | dict[str, Tensor]:
        self.update_state(*args, **kwargs)
        return self.result()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} name={self.name}>"

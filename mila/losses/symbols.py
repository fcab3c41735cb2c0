"""Losses and metrics of a functional model's symbolic tensors."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec

from mila.graph import Tensor
from mila.graph.operators import Symbolic
from mila.registry.recording import recordable

P = ParamSpec("P")


def recorded_whole(function: Callable[P, Tensor]) -> Callable[P, Tensor]:
    """`recordable`, for a function that looks at its inputs' values or at the ops that gave them. Symbols show
    neither, so on those it becomes one layer of the model.
    """

    @recordable
    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> Tensor:
        for x in (*args, *kwargs.values()):
            if isinstance(x, Symbolic):
                result: Tensor = x.record_op("whole", (call, *args), kwargs)
                return result
        return function(*args, **kwargs)

    return call

"""Users' own code in a program: their kernels, and their Python functions."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, TypeVar

from numpy.typing import NDArray

from mila.backend.core import Ints, Spec
from mila.backend.core.contract import contract

T = TypeVar("T")
Computed: TypeAlias = T | Callable[..., T]
"""A value, or a function that gives it. That takes the inputs' `Spec`s, and the settings that it names."""
Results: TypeAlias = tuple[tuple[Ints, str], ...]
"""The shape and dtype of each output."""


@dataclass(frozen=True, eq=False)
class CpuKernel:
    """`function(*outputs, *inputs, *settings, first, last)` does a part of `items`, by default the rows of an output."""

    function: Callable[..., None]
    items: Computed[int] | None = None


@dataclass(frozen=True, eq=False)
class CudaKernel:
    """`name(*outputs, *inputs, *settings, *sizes)`. By default it has a thread for each element of an output."""

    source: str
    name: Computed[str]
    grid: Computed[int | Ints] | None = None
    block: Computed[int | Ints] = 256
    sizes: Computed[int | Ints] | None = None
    shared_bytes: Computed[int] = 0


KERNELS: dict[str, Callable[..., CpuKernel | CudaKernel]] = {"cpu": CpuKernel, "cuda": CudaKernel}


class CustomCall(NamedTuple):
    """One use of a user's op."""

    name: str
    body: Callable[..., Any]
    rule: Callable[..., Any] | None
    kernels: tuple[tuple[str, Any], ...]
    settings: tuple[tuple[str, float], ...]
    results: Results

    @property
    def outputs(self) -> tuple[Spec, ...]:
        return tuple(Spec(*result) for result in self.results)

    def kernel_on(self, device: str) -> Any:
        return dict(self.kernels).get(device)

    def resolve(self, value: Computed[T] | None, inputs: tuple[Spec, ...], default: T | None = None) -> Any:
        if not callable(value):
            return default if value is None else value
        try:
            named = inspect.signature(value).parameters
            return value(*inputs, **{name: number for name, number in self.settings if name in named})
        except Exception as error:
            error.add_note(f"In an argument of `{self.name}.kernel`, for the inputs {inputs}.")
            raise


@contract(checks=True)
def custom_op(*inputs: Spec, call: CustomCall) -> tuple[Spec, ...]:
    """An exception in a kernel is a fault."""
    return call.outputs


@contract()
def numpy_function(
    enabled: Spec | None, *inputs: Spec, function: Callable[..., list[NDArray[Any]]], results: Results, **_: Any
) -> tuple[Spec, ...]:
    """Gives zeros, and makes no call, if `enabled` is false or there is a fault. The last output means nothing."""
    return (*(Spec(*result) for result in results), Spec((), "bool"))

"""Code in a program that no device brings with it: users' kernels, and Python functions."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, TypeVar

from mila.backend.core import Ints, Spec
from mila.backend.core.contract import contract

T = TypeVar("T")
Computed: TypeAlias = T | Callable[..., T]
"""A value, or a function that gives it. That takes the inputs' `Spec`s, and the settings that it names."""
Results: TypeAlias = tuple[tuple[Ints, str], ...]
"""The shape and dtype of each output."""


@dataclass(frozen=True, eq=False)
class CpuKernel:
    """`function(*outputs, *inputs, *settings, first, last)` does some `items`, by default rows of an output."""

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


@dataclass(frozen=True, eq=False)
class HostCall:
    """One use of a user's function of NumPy arrays."""

    name: str
    function: Callable[..., Any]
    results: Results
    gradient: Callable[..., Any] | None = None


class HostFunction(NamedTuple):
    """One of mila's own functions of NumPy arrays, and its shape rule. Each gives a tuple."""

    compute: Callable[..., tuple[Any, ...]]
    shapes: Callable[..., tuple[Spec, ...]]


@contract(checks=True)
def custom_op(*inputs: Spec, call: CustomCall) -> tuple[Spec, ...]:
    """An exception in a kernel is a fault."""
    return call.outputs


@contract(pauses=True, checks=True)
def numpy_function(previous: Spec | None, enabled: Spec | None, *inputs: Spec, call: HostCall) -> tuple[Spec, ...]:
    """Gives zeros, and makes no call, if `enabled` is false or the caller's work has met a fault.

    Its last output has no value. The next host call takes it as `previous`, so that no pass can swap the two.
    """
    return *(Spec(*result) for result in call.results), Spec((), "bool")


@contract(pauses=True)
def host_op(*inputs: Spec, function: HostFunction, **settings: Any) -> tuple[Spec, ...]:
    """It has no effect, and takes any values without raising, so passes may move, merge and drop it."""
    return function.shapes(*inputs, **settings)

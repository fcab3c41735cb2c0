"""A user's raw kernel. All that could be wrong with its launch is found when it is built."""

import math
from functools import partial
from typing import Any

import numpy as np
from cupy.cuda import driver

from mila import dtypes
from mila.backend.contracts.custom import CustomCall
from mila.backend.core import Buffer, Ints, Operation, Spec, ceil_div, register
from mila.backend.cuda.codegen import custom
from mila.backend.cuda.codegen.custom import Parameter
from mila.backend.cuda.runtime.context import CudaContext

_LARGEST_GRID, _LARGEST_BLOCK = (2**31 - 1, 65535, 65535), (1024, 1024, 64)


@register("custom_op", "cuda")
class Custom(Operation[CudaContext]):
    @classmethod
    def supports(cls, context: CudaContext, *inputs: Spec, call: CustomCall) -> bool:
        if call.kernel_on("cuda") is None:
            return False
        arrays = zip(_parameters(context, call, inputs), (*call.outputs, *inputs), strict=False)
        return all(parameter.dtype == x.dtype for parameter, x in arrays)

    def build(self, *inputs: Spec, call: CustomCall) -> None:
        kernel, context = call.kernel_on("cuda"), self.context
        self.block = _extent(call, "block", call.resolve(kernel.block, inputs), _LARGEST_BLOCK)
        covering = ceil_div(call.outputs[0].size, math.prod(self.block))
        self.grid = _extent(call, "grid", call.resolve(kernel.grid, inputs, covering), _LARGEST_GRID)
        numbers = _numbers(call, inputs)
        parameters = _parameters(context, call, inputs)[len(call.results) + len(inputs) :]
        self.numbers = [_converted(call, *each) for each in zip(numbers, parameters, strict=True)]
        self.shared_bytes = call.resolve(kernel.shared_bytes, inputs)
        if self.shared_bytes not in range(context.shared_bytes + 1):
            raise _refusal(call, f"can have {context.shared_bytes} `shared_bytes`, but got {self.shared_bytes!r}.")

        context.activate()
        source, name = custom.standalone(kernel.source), call.resolve(kernel.name, inputs)
        self.function = context.compiled(source, name, *custom.options(), shared_bytes=self.shared_bytes).loaded()
        most = driver.funcGetAttribute(driver.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, self.function.ptr)
        if math.prod(self.block) > most:
            raise _refusal(call, f"can have {most} threads in a block, but got block={self.block}.")

    def forward(self, *buffers: Buffer) -> None:
        arguments = (*(np.int64(buffer.address) for buffer in buffers), *self.numbers)
        launch = partial(self.function, self.grid, self.block, arguments, self.shared_bytes)
        self.context.queue.keep_alive(buffers)
        self.context.queue.enqueue(launch)


def _parameters(context: CudaContext, call: CustomCall, inputs: tuple[Spec, ...]) -> tuple[Parameter, ...]:
    """Those of the kernel, which must be a pointer for each array and then the numbers."""
    kernel = call.kernel_on("cuda")
    name = call.resolve(kernel.name, inputs)
    try:
        found = custom.parameters_of(kernel.source, name, context.architecture)
    except RuntimeError as error:
        log = str(error).partition("\n")[2] or error
        raise _refusal(call, f"does not compile, or its source has no `__global__ void {name}`:\n{log}") from None
    arrays, numbers = (*call.outputs, *inputs), _numbers(call, inputs)
    if [x.is_pointer for x in found] != [True] * len(arrays) + [False] * len(numbers):
        raise _refusal(
            call,
            f"takes {list(found)}, but gets pointers to its outputs and inputs {list(arrays)}, and then the numbers "
            f"{numbers}. Those are its settings and its `sizes`, by default the size of the first output.",
        )
    if any(x.dtype is None for x in found):
        raise _refusal(call, f"takes {list(found)}. In the place of `?`, use a plain number type or a pointer to one.")
    return found


def _numbers(call: CustomCall, inputs: tuple[Spec, ...]) -> list[float]:
    sizes = call.resolve(call.kernel_on("cuda").sizes, inputs, call.outputs[0].size)
    return [*(number for _, number in call.settings), *_as_tuple(sizes)]


def _converted(call: CustomCall, number: float, parameter: Parameter) -> Any:
    dtype = str(parameter.dtype)
    with np.errstate(invalid="ignore"):
        converted = np.array(number).astype(dtypes.NUMPY.get(dtype, dtype))
    if not dtypes.is_float(dtype) and converted.item() != number:
        raise _refusal(call, f"gets the number {number} for a parameter of type {dtype}, which cannot hold it.")
    return converted.reshape(1).view(f"V{converted.itemsize}")


def _extent(call: CustomCall, what: str, value: Any, limits: Ints) -> Ints:
    extent = _as_tuple(value)
    fits = (isinstance(n, int | np.integer) and 1 <= n <= limit for n, limit in zip(extent, limits, strict=False))
    if not (1 <= len(extent) <= 3 and all(fits)):
        raise _refusal(call, f"needs `{what}` to be one to three integers from 1 to {limits}, but got {value!r}.")
    return tuple(map(int, extent))


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, list | tuple) else (value,)


def _refusal(call: CustomCall, complaint: str) -> ValueError:
    return ValueError(f"The CUDA kernel of `{call.name}` {complaint}")

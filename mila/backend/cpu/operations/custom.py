"""A user's Numba kernel, as a phase of the task table."""

from functools import lru_cache
from numbers import Integral
from typing import Any

from numba.core.errors import NumbaError

from mila.backend.contracts.custom import CpuKernel, CustomCall
from mila.backend.core import Buffer, Operation, Spec, register
from mila.backend.core.faults import Fault
from mila.backend.cpu.codegen import custom
from mila.backend.cpu.runtime.context import CpuContext

_NANOSECONDS_PER_ELEMENT = 2


@lru_cache(maxsize=256)
def _entry(kernel: CpuKernel, kinds: tuple[Any, ...]) -> Any:
    """A function that is registered again is compiled again, with the globals that it has by then."""
    return custom.compile_entry(kernel.function, kinds)


@register("custom_op", "cpu")
class Custom(Operation[CpuContext]):
    @classmethod
    def supports(cls, context: CpuContext, *inputs: Spec, call: CustomCall) -> bool:
        kernel = call.kernel_on("cpu")
        return kernel is not None and custom.takes(kernel.function, (*call.outputs, *inputs))

    def build(self, *inputs: Spec, call: CustomCall) -> None:
        kernel, outputs = call.kernel_on("cpu"), call.outputs
        self.who = f"The CPU kernel of `{call.name}`"
        self.numbers = [number for _, number in call.settings]
        self.items = call.resolve(kernel.items, inputs, default=outputs[0].shape[0] if outputs[0].ndim else 1)
        if not isinstance(self.items, Integral) or self.items < 1:
            raise ValueError(f"{self.who} needs `items` to be a positive integer, but got {self.items!r}.")
        try:
            self.entry = _entry(kernel, custom.kinds_of(outputs, inputs, self.numbers))
        except (NumbaError, TypeError) as error:
            raise ValueError(
                f"{self.who} does not compile. It gets the outputs {list(outputs)}, the read-only inputs "
                f"{list(inputs)}, the settings {[name for name, _ in call.settings]}, `first` and `last`.\n{error}"
            ) from None

    def forward(self, *buffers: Buffer) -> None:
        context, who = self.context, self.who

        def report(error: Exception) -> None:
            if not (fault := context.as_array(context.fault))[0]:
                fault[0] = context.fault_code(Fault(f"{who} raised {error!r}."))

        arguments: list[Any] = [*map(context.as_array, buffers), *self.numbers]
        words = [id(report), *(word for argument in arguments for word in custom.words_of(argument))]
        nanoseconds = _NANOSECONDS_PER_ELEMENT * sum(buffer.size for buffer in buffers)
        context.enqueue(int(self.items), self.entry.address, words, (buffers, report, self.entry), nanoseconds)

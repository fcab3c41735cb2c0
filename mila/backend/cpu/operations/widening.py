"""Lets an operation whose kernels are float32 take 16-bit tensors, rounding where a GPU does: once, at its outputs."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from mila import dtypes
from mila.backend.core import ALIGNMENT, Buffer, Operation, Spec, round_up
from mila.backend.cpu.runtime.context import CpuContext
from mila.backend.portable.regions import enqueue_function

Class = TypeVar("Class", bound=type[Operation[CpuContext]])


def _room(spec: Spec) -> int:
    return round_up(4 * spec.size, ALIGNMENT)


def widened(cls: Class) -> Class:
    """A class decorator, to go below `@register`. Inputs that the class names in `reads_halves` stay as they are."""
    base: Any = cls
    spared = getattr(cls, "reads_halves", ())

    class Widened(base):  # type: ignore[misc]
        parameters: Sequence[Any]

        def build(self, *inputs: Spec | None, **settings: Any) -> None:
            super().build(*inputs, **settings)
            result = self.contract.infer(*inputs, **settings)
            outputs = result if isinstance(result, tuple) else (result,)
            self._outputs = len(outputs)
            named = zip(self.contract.inputs, inputs, strict=False)
            converted = [x for name, x in named if name not in spared]
            room = sum(_room(x) for x in (*converted, *outputs) if x and x.dtype in dtypes.HALVES)
            with_gradients = 2 * room if self.training else room
            self._wide_copies = self.scratch((with_gradients,), "uint8") if room else None

        def forward(self, *buffers: Buffer | None) -> None:
            self._in_float32(super().forward, buffers, self._outputs, self.contract.inputs)

        def backward(self, *buffers: Buffer | None) -> None:
            read = (*self.contract.backward_reads, *self.contract.parameters)
            self._in_float32(super().backward, buffers, len(self.contract.differentiates), read)

        def _in_float32(
            self, run: Callable[..., None], buffers: Sequence[Any], written: int, names: Sequence[str]
        ) -> None:
            """`names` are those of the last buffers, and of the parameters."""
            if self._wide_copies is None:
                return run(*buffers)
            bound, wide, offset = self.parameters, [*buffers, *self.parameters], 0
            kept = [index for index, name in enumerate(names, len(wide) - len(names)) if name in spared]
            for index, buffer in enumerate(wide):
                if buffer and buffer.dtype in dtypes.HALVES and index not in kept:
                    copy = self._wide_copies.view(Spec(buffer.shape, "float32"), offset)
                    offset += _room(buffer)
                    if source := buffer.addend if index < written else buffer:
                        enqueue_function("cast", copy, source)
                    wide[index] = copy.adding(copy) if buffer.addend else copy
            self.parameters = wide[len(buffers) :]
            run(*wide[: len(buffers)])
            self.parameters = bound
            for buffer, copy in zip(buffers[:written], wide, strict=False):
                if buffer is not copy:
                    enqueue_function("cast", buffer, copy)
            return None

    Widened.__name__ = Widened.__qualname__ = cls.__name__
    return cast(Class, Widened)

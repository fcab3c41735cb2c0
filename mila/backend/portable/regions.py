"""Runs regions on any device: as an operation of their own, and as a part of others."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from mila.backend.core import Buffer, DeviceContext, Operation, Spec
from mila.backend.core.context import Launch
from mila.backend.regions import Builder, Region, Span
from mila.backend.regions.region import Expression
from mila.backend.regions.stages import in_two_stages


class _Stage(NamedTuple):
    launch: Launch
    parts: int


@lru_cache(maxsize=64)
def _stages(context: DeviceContext, region: Region, outputs: int, inputs: int) -> tuple[list[_Stage], list[Spec]]:
    """One stage, or two with partial results between them. Column sums are final only in a single part."""
    for dtype in {instruction.dtype for instruction in region.code}:
        context.require(dtype)
    whole = context.launch_of(region)
    if whole.parts == 1 or not region.column:
        return [_Stage(whole, whole.parts)], []
    first, partials, second = in_two_stages(region, whole.parts, outputs, inputs)
    last = context.launch_of(second)
    return [_Stage(context.launch_of(first), whole.parts), _Stage(last, 1 if second.column else last.parts)], partials


class Kernels:
    """Those of a region with so many outputs and inputs. Their scratch space is the operation's."""

    def __init__(self, operation: Operation[Any], region: Region, outputs: int, inputs: int) -> None:
        self._stages, partials = _stages(operation.context, region, outputs, inputs)
        self._partials = [operation.scratch(spec.shape, spec.dtype) for spec in partials]
        nbytes = max(launch.scratch_bytes for launch, _ in self._stages)
        self._scratch = operation.scratch((nbytes,), "uint8") if nbytes else None

    def prepare(self) -> None:
        for launch, _ in self._stages:
            launch.prepare()

    def __call__(self, outputs: Sequence[Buffer], inputs: Sequence[Buffer]) -> None:
        for launch, parts in self._stages:
            launch.enqueue([*outputs, *self._partials], [*inputs, *self._partials], parts, self._scratch)


class RegionOperation(Operation[DeviceContext]):
    def build(self, *inputs: Spec, region: Region, outputs: tuple[Spec, ...], continued: object) -> None:
        self.outputs = len(outputs)
        if region.size:
            self.kernels = Kernels(self, region, len(outputs), len(inputs))
            self.kernels.prepare()

    def forward(self, *buffers: Buffer) -> None:
        self.kernels(buffers[: self.outputs], buffers[self.outputs :])


class WithRowSums:
    """A region that can also sum one of its values down the columns, into float32 and honouring an addend."""

    def __init__(
        self, operation: Operation[Any], code: Builder, value: int, cols: int, outputs: int, inputs: int
    ) -> None:
        span = Span(cols, code.size // cols)
        results, regions = span.results(code.size), [code.region()]
        total = code.reduce("sum", "float32", span, value) if span.length > 1 else value
        for adds in (False, True):
            variant = code.copy()
            more = variant.apply("add", "float32", total, variant.load(inputs, "float32", results)) if adds else total
            variant.store(outputs, more, results)
            regions.append(variant.region())
        self._without_sums = Kernels(operation, regions[0], outputs, inputs) if outputs else None
        self._storing, self._adding = (Kernels(operation, region, outputs + 1, inputs + 1) for region in regions[1:])

    def __call__(self, outputs: Sequence[Buffer], inputs: Sequence[Buffer], sums: Buffer | None) -> None:
        if sums:
            kernels = self._adding if sums.addend else self._storing
            kernels([*outputs, sums], [*inputs, sums.addend or sums])
        elif self._without_sums:
            self._without_sums(outputs, inputs)


def sum_of_rows(
    operation: Operation[Any], rows: int, cols: int, dtype: str = "float32"
) -> Callable[[Buffer, Buffer], None]:
    """A function `(out, x)` that does only that, for a matrix."""
    code = Builder(rows * cols)
    kernels = WithRowSums(operation, code, Expression.loaded(code, 0, dtype).number, cols, outputs=0, inputs=1)
    return lambda out, x: kernels([], [x], out)


def enqueue_function(function: str, out: Buffer, *operands: Buffer) -> None:
    """An elementwise function of buffers of one size."""
    if out.size:
        code = Builder(out.size)
        code.store(0, code.apply(function, out.dtype, *(code.load(n, x.dtype) for n, x in enumerate(operands))))
        enqueue_map(code.region(), [out], operands)


def enqueue_map(region: Region, outputs: Sequence[Buffer], inputs: Sequence[Buffer]) -> None:
    """A region that needs no scratch space, and so no operation."""
    (stage,), _ = _stages(outputs[0].context, region, len(outputs), len(inputs))
    stage.launch.enqueue(outputs, inputs, stage.parts, None)

"""Elementwise chains, each compiled into one kernel. Its source depends on which axes broadcast, and not on sizes."""

import math
from functools import cache

from mila.backend.contracts.primitives import Link
from mila.backend.core import Buffer, Operation, Spec, register, strides
from mila.backend.cuda.codegen.compiler import C_TYPES
from mila.backend.cuda.runtime.context import CudaContext
from mila.backend.cuda.runtime.kernel import pack_width

_Input = tuple[str, tuple[bool, ...]]
"""A dtype, and along which axes the input varies."""


@cache
def _source(inputs: tuple[_Input, ...], steps: tuple[Link, ...], results: strides.Ints, rank: int, width: int) -> str:
    """A thread loads `width` elements of every input before it stores any, so an output may overwrite an input."""
    types = [C_TYPES[dtype] for dtype in (*(dtype for dtype, _ in inputs), *(step.dtype for step in steps))]
    outputs = [len(inputs) + index for index in results]
    parameters = [f"{types[n]}* out{n}" for n in outputs] + [f"const {types[n]}* in{n}" for n in range(len(inputs))]
    parameters += [f"i64 length{axis}" for axis in range(1, rank)]
    lines = ["if (thread_number() >= packs) return;", f"Index start = thread_number() * {width}, at0 = start;"]
    for axis in range(rank - 1, 0, -1):
        lines += [f"Index at{axis} = at0 % Index(length{axis});", f"at0 /= Index(length{axis});"]
    body = []
    for n, (_, varies) in enumerate(inputs):
        offset = "0"
        for axis in (axis for axis in range(rank) if varies[axis]):
            offset = f"({offset}) * Index(length{axis}) + at{axis}" if axis else "at0"
        lines.append(
            f"auto pack{n} = load<{width if varies[-1] else 1}>(in{n} + {'start' if all(varies) else offset});"
        )
        body.append(f"Wide<{types[n]}> v{n} = pack{n}[{'i' if varies[-1] else 0}];")
    for n, step in enumerate(steps, len(inputs)):
        value = f"step::{step.function}({', '.join(f'v{operand}' for operand in step.operands)})"
        body.append(f"Wide<{types[n]}> v{n} = {types[n]}({value if step.operands else 'start + i'});")
    lines += [f"Pack<Wide<{types[n]}>, {width}> pack{n};" for n in outputs]
    lines += [f"UNROLLED for (int i = 0; i < {width}; i++) {{", *body, *(f"pack{n}[i] = v{n};" for n in outputs), "}"]
    lines += [f"store(out{n} + start, pack{n});" for n in outputs]
    signature = f"template <class Index> __global__ void chain({', '.join(parameters)}, i64 packs) {{"
    return "\n".join(['#include "elementwise.cu"', signature, *lines, "}"])


@register("elementwise", "cuda")
class Elementwise(Operation[CudaContext]):
    def build(self, *inputs: Spec, shape: strides.Ints, steps: tuple[Link, ...], results: strides.Ints) -> None:
        walks = [strides.contiguous(shape), *(strides.broadcast(x.shape, shape) for x in inputs)]
        self.lengths, (_, *walks) = strides.collapse(shape, walks)
        size = math.prod(shape)
        widest = max(
            [x.itemsize for x in inputs if x.size == size] + [Spec((), steps[i].dtype).itemsize for i in results]
        )
        width = min(8, 16 // widest)
        width = 1 if self.lengths[-1] % width or size < 1 << 14 else width
        described = tuple((x.dtype, tuple(map(bool, walk))) for x, walk in zip(inputs, walks, strict=True))
        source = _source(described, steps, results, len(self.lengths), width)
        # Without fused multiply-adds, a chain rounds exactly as its steps would alone.
        self.kernel = self.context.compiled(source, f"chain<{'u32' if size < 1 << 31 else 'i64'}>", "--fmad=false")
        self.packs = size // width

    def forward(self, *buffers: Buffer) -> None:
        self.kernel.for_each(self.packs, *buffers, *self.lengths[1:])


def add(context: CudaContext, out: Buffer, x: Buffer, y: Buffer) -> None:
    width = pack_width(x, x.size)
    context.kernel("elementwise.cu", "residual", x.dtype, width).for_each(x.size // width, out, x, y)


@register("residual", "cuda")
class Residual(Operation[CudaContext]):
    def build(self, x: Spec, y: Spec) -> None:
        """There is nothing to choose."""

    def forward(self, out: Buffer, x: Buffer, y: Buffer) -> None:
        add(self.context, out, x, y)

    def backward(self, dx: Buffer | None, dy: Buffer | None, dout: Buffer) -> None:
        for gradient in filter(None, (dx, dy)):
            self.context.copy(gradient, dout)

"""Elementwise chains, interpreted a block at a time so that values between steps stay in the cache.

A fixed set of small loops serves every chain, so a new model or an eager call has nothing to compile.
"""

import math
from typing import Any

from mila.backend.contracts.primitives import Link
from mila.backend.core import Buffer, Operation, Spec, ceil_div, register, round_up, strides
from mila.backend.cpu.codegen.kernel import kernel
from mila.backend.cpu.codegen.pointers import Ints, Pointer, address_of, call, stack
from mila.backend.cpu.operations.functions import loop_for
from mila.backend.cpu.runtime import copies
from mila.backend.cpu.runtime.context import CpuContext

_BLOCK = 1024
_WORDS = 5
_INSTRUCTION = 2 + 2 * _WORDS


@kernel
def _interpret(
    code: Ints, length: int, registers: Pointer, room: int, size: int, first: int, last: int, thread: int
) -> None:
    """An instruction is an entry point, whether it is the same for every block, and (word, item size) pairs.

    A word with an item size is an offset into this thread's registers, and is moved so that index `start` falls there.
    """
    words, own = stack("int64", _WORDS), address_of(registers) + thread * room
    for block in range(first, last):
        start = block * _BLOCK
        for position in range(0, length, _INSTRUCTION):
            if block == first or not code[position + 1]:
                for i in range(_WORDS):
                    word, itemsize = code[position + 2 + 2 * i], code[position + 3 + 2 * i]
                    words[i] = own + word - start * itemsize if itemsize else word
                call(code[position], words, start, min(start + _BLOCK, size), thread)


class _Register(Buffer):
    """Room for one block of a value. Its address is an offset."""


@register("elementwise", "cpu")
class Elementwise(Operation[CpuContext]):
    def build(self, *inputs: Spec, shape: strides.Ints, steps: tuple[Link, ...], results: strides.Ints) -> None:
        self.shape, self.size, self.steps, self.results = shape, math.prod(shape), steps, results
        self.registers: list[Buffer] = []
        self.room = 0
        for dtype in [x.dtype for x in inputs] + [step.dtype for step in steps]:
            self.registers.append(_Register((min(self.size, _BLOCK),), dtype, self.context, self.room))
            self.room += round_up(self.registers[-1].nbytes, 64) + 64
        self.memory = self.scratch((self.context.threads, self.room), "uint8")

    def forward(self, *buffers: Buffer) -> None:
        outputs, inputs = dict(zip(self.results, buffers, strict=False)), buffers[len(self.results) :]
        values, code, walks, late = list(self.registers), [], [], []
        for number, x in enumerate(inputs):
            if x.size == self.size:
                values[number] = x
            else:
                walk = copies.describe_walk(
                    self.shape, strides.contiguous(self.shape), strides.broadcast(x.shape, self.shape)
                )
                walks.append(self.context.table_of(walk))
                code += _instruction(copies.copy_strided, _bits(values[number]), _bits(x), walks[-1], once=x.size == 1)
        last_read = {operand: index for index, step in enumerate(self.steps) for operand in step.operands}
        for index, step in enumerate(self.steps):
            number, out = len(inputs) + index, outputs.get(index)
            if out and any(x.address == out.address and last_read[i] >= index for i, x in enumerate(inputs)):
                late += _instruction(copies.copy_run, _bits(out), _bits(values[number]))
            elif out:
                values[number] = out
            operands = [values[operand] for operand in step.operands]
            code += _instruction(*loop_for(step.function, step.dtype, len(operands)), values[number], *operands)
        table = self.context.table_of(code + late)
        self.context.keep_alive(walks, buffers)
        arguments = table, table.size, self.memory, self.room, self.size
        cost = self.size * (0.1 * table.size / _INSTRUCTION + 0.1 * len(buffers))
        self.context.for_ranges(ceil_div(self.size, _BLOCK), _interpret, *arguments, nanoseconds=cost)


def _bits(buffer: Buffer) -> Buffer:
    bits = copies.as_bits(buffer)
    return type(buffer)(bits.shape, bits.dtype, bits.context, bits.address, bits.owner)


def _instruction(function: kernel, *arguments: Any, once: bool = False) -> list[int]:
    entry, words = function.prepare(*arguments)
    instruction = [entry, int(once)]
    for word, argument in zip(words, arguments, strict=True):
        instruction += [word, argument.itemsize if isinstance(argument, _Register) else 0]
    return instruction + [0] * (_INSTRUCTION - len(instruction))


def convert(context: CpuContext, out: Buffer, x: Buffer) -> None:
    """Enqueues a cast."""
    context.for_ranges(x.size, *loop_for("cast", out.dtype, 1), out, x, nanoseconds=x.size / 4)


@register("residual", "cpu")
class Residual(Operation[CpuContext]):
    def build(self, x: Spec, y: Spec) -> None:
        self.add = loop_for("add", x.dtype, 2)

    def forward(self, out: Buffer, x: Buffer, y: Buffer) -> None:
        self.context.for_ranges(x.size, *self.add, out, x, y, nanoseconds=x.size / 4)

    def backward(self, dx: Buffer | None, dy: Buffer | None, dout: Buffer) -> None:
        for gradient in filter(None, (dx, dy)):
            self.context.copy(gradient, dout)

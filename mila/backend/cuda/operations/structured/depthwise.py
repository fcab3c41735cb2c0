"""Convolutions of each channel with a filter of its own, which memory bounds and matrix units cannot help."""

import math
from contextlib import nullcontext
from typing import Any, NamedTuple

from mila.backend.core import Buffer, Operation, Spec, ceil_div, round_up
from mila.backend.cuda.codegen.compiler import instance
from mila.backend.cuda.runtime.context import CudaContext
from mila.backend.cuda.runtime.kernel import WARP, power_of_two

_FILE = "depthwise.cu"
_THREADS = 128
_REGISTERS = 142
"""What a thread has for its numbers. Addresses and counters take the rest."""
_PACK_BYTES = 4
_COLUMNS, _FEWEST_COLUMNS = 7, 4
_TAIL_THREADS = 1 << 15
"""About half of the threads that a GPU runs at once, which is how many idle while a kernel's last tiles end."""
_LANES = 32
"""The most threads that a block of the kernel's gradient lays along the channels."""
_PARTS = 256


class _Axis(NamedTuple):
    """Tap `t` of output `a` reads input `(a * down + t - before) / up`, where that is whole."""

    inputs: int
    outputs: int
    size: int
    before: int
    down: int
    up: int = 1

    def transposed(self) -> "_Axis":
        return _Axis(self.outputs, self.inputs, self.size, self.size - 1 - self.before, self.up, self.down)

    @property
    def held(self) -> int:
        """How many outputs an input adds to."""
        return max(ceil_div(self.size, self.down), self.up)

    def inputs_of(self, outputs: int) -> int:
        return ceil_div((outputs - 1) * self.down + self.size, self.up)

    def taps(self) -> str:
        return instance("Taps", self.size, self.down, self.up, -self.before % self.up)

    def cut(self, most: int) -> "_Cut":
        each = round_up(_evenly(self.outputs, most), self.up)
        return _Cut(self.inputs, self.outputs, -self.before // self.up, each, ceil_div(self.outputs, each))


class _Cut(NamedTuple):
    inputs: int
    outputs: int
    origin: int
    each: int
    tiles: int


class _Walk:
    """How threads share a convolution: each takes `pack` channels of a tile."""

    def __init__(self, y: _Axis, x: _Axis, samples: int, channels: int, dtype: str, pack: int, columns: int) -> None:
        self.pack, self.packs, across = pack, channels // pack, x.cut(columns)
        # Short tiles repeat the rows that they share, and tall ones end unevenly. This height minimises the sum.
        rows = samples * y.outputs * across.tiles * self.packs
        height = math.sqrt(y.held * y.up * rows / _TAIL_THREADS)
        down = y.cut(ceil_div(y.outputs, max(round(y.outputs / height), 1)))
        self.tiles = samples * down.tiles * across.tiles
        self.parameters = dtype, pack, y.taps(), x.taps(), across.each
        self.tiling = down, across, channels, self.tiles


def _evenly(count: int, most: int) -> int:
    """The size of the fewest equal shares, of at most `most`, that cover `count`."""
    return ceil_div(count, ceil_div(count, most))


def _walk(y: _Axis, x: _Axis, image: Spec) -> _Walk | None:
    """The one with the most channels and then columns that a thread's registers hold, if there is one."""
    samples, channels = image.shape[0] if image.ndim == 4 else 1, image.shape[-1]
    packs = [pack for pack in (2, 1) if channels % pack == 0 and pack * image.itemsize <= _PACK_BYTES]
    widest = round_up(ceil_div(_COLUMNS, x.down), x.up)
    for pack in packs:
        for columns in range(widest, min(widest, _FEWEST_COLUMNS) - 1, -x.up):
            incoming = y.down * x.inputs_of(columns) * ceil_div(pack * image.itemsize, 4)
            if pack * (y.size * x.size + y.held * columns) + 2 * incoming <= _REGISTERS:
                return _Walk(y, x, samples, channels, image.dtype, pack, columns)
    return None


def _walks(x: Spec, kernel: Spec, out: Spec, settings: dict[str, Any]) -> list[_Walk | None]:
    """Those of the convolution and of its input gradient. A batch of sequences is one image, with a row for each."""
    befores = [before for before, _ in settings["padding"]]
    axes = list(map(_Axis, x.shape[1:-1], out.shape[1:-1], kernel.shape[:-2], befores, settings["strides"]))
    rows, columns = axes if x.ndim == 4 else (_Axis(x.shape[0], x.shape[0], size=1, before=0, down=1), *axes)
    return [_walk(rows, columns, x), _walk(rows.transposed(), columns.transposed(), x)]


def takes(x: Spec, kernel: Spec, out: Spec, settings: dict[str, Any]) -> bool:
    return (
        kernel.shape[-2:] == (1, x.shape[-1])
        and x.ndim <= 4
        and x.itemsize <= 4
        and set(settings["dilation"]) == {1}
        and max(settings["strides"]) <= 2
        and all(0 < size < 1 << 31 for size in (x.size, out.size))
        and all(_walks(x, kernel, out, settings))
    )


class Depthwise:
    def __init__(
        self, operation: Operation[CudaContext], x: Spec, kernel: Spec, out: Spec, settings: dict[str, Any]
    ) -> None:
        walk, walk_back = _walks(x, kernel, out, settings)
        assert walk and walk_back
        self.context, self.walk, self.walk_back = operation.context, walk, walk_back
        if operation.training:
            lanes = min(round_up(_evenly(walk.packs, _LANES), 8), walk.packs)  # Eight lanes read a whole sector.
            depth = _THREADS // lanes
            parts = _evenly(ceil_div(walk.tiles, depth), _PARTS)
            self.grid, self.block = (ceil_div(walk.packs, lanes), parts), (lanes, depth)
            self.parts = operation.scratch((parts, kernel.size))

    def _convolve(self, walk: _Walk, out: Buffer, x: Buffer, taps: Buffer, step: int, bias: Buffer | None) -> None:
        convolve = self.context.kernel(_FILE, "depthwise", *walk.parameters, out.addend is not None)
        convolve(
            ceil_div(walk.tiles * walk.packs, _THREADS), _THREADS, out, out.addend, x, taps, step, bias, walk.tiling
        )

    def forward(self, out: Buffer, x: Buffer, kernel: Buffer, bias: Buffer | None) -> None:
        self._convolve(self.walk, out, x, kernel, x.shape[-1], bias)

    def backward(self, dx: Buffer | None, dkernel: Buffer | None, dout: Buffer, x: Buffer, kernel: Buffer) -> None:
        if dkernel:
            with self.context.queue.lane(1) if dx else nullcontext():
                find_parts = self.context.kernel(_FILE, "depthwise_parts", *self.walk.parameters)
                find_parts(self.grid, self.block, self.parts, dout, x, self.walk.tiling)
                count, size = self.parts.shape
                block = WARP, power_of_two(count // 8, 1, WARP)
                add_parts = self.context.kernel(_FILE, "add_parts")
                add_parts(ceil_div(size, WARP), block, dkernel, dkernel.addend, self.parts, count, size)
        if dx:
            channels = x.shape[-1]
            self._convolve(self.walk_back, dx, dout, kernel.after(kernel.size - channels), -channels, None)
        self.context.queue.join(1)

"""A compiled kernel, and how Python values become its arguments."""

import struct
from concurrent.futures import Future
from typing import Any

import cupy
import numpy as np

from mila import tree
from mila.backend.core import Buffer, Spec, ceil_div
from mila.backend.cuda.runtime.queue import Queue

WARP = 32
BLOCK = 256
_DEFAULT_SHARED_BYTES = 48 << 10
Extent = int | tuple[int, ...]


class Kernel:
    """A buffer or None is passed as a pointer, an integer as `i64`, a float as `float` and a tuple as a struct."""

    def __init__(self, queue: Queue, code: Future[tuple[str, bytes]], shared_bytes: int) -> None:
        self._queue, self._code, self._shared_bytes = queue, code, shared_bytes
        self._function: Any = None

    def loaded(self) -> Any:
        """CuPy's function, once the compiler has finished. The kernel's GPU must be the current one."""
        if self._function is None:
            (symbol, cubin), module = self._code.result(), cupy.cuda.Module()
            module.load(cubin)
            function = module.get_function(symbol)
            if self._shared_bytes > _DEFAULT_SHARED_BYTES:
                limit = cupy.cuda.driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                cupy.cuda.driver.funcSetAttribute(function.ptr, limit, self._shared_bytes)
            self._function = function
        return self._function

    def __call__(self, grid: Extent, block: Extent, *arguments: Any) -> None:
        """Enqueues a launch, unless the grid is empty."""
        grid, block = (extent if isinstance(extent, tuple) else (extent,) for extent in (grid, block))
        if all(grid):
            values = tuple(map(_argument, arguments))
            self._queue.keep_alive(arguments)
            self._queue.enqueue(lambda stream: self.loaded()(grid, block, values, self._shared_bytes, stream))

    def for_each(self, items: int, *arguments: Any, threads: int = 1) -> None:
        """So many threads for each item: a part of a warp, or a block. The kernel's last argument is `items`."""
        block = threads if threads > WARP else BLOCK
        self(ceil_div(items * threads, block), block, *arguments, items)


def _argument(value: Any) -> Any:
    if isinstance(value, tuple):
        fields = list(map(_number, tree.flatten(value)))
        packed = struct.pack("".join(["f" if isinstance(x, float) else "q" for x in fields]) + "0q", *fields)
        return np.frombuffer(packed, f"V{len(packed)}")
    return np.float32(value) if isinstance(value, float) else np.int64(_number(value))


def _number(value: Buffer | float | None) -> float:
    if isinstance(value, Buffer):
        return value.address
    return 0 if value is None else value


def pack_width(x: Spec, *lengths: int) -> int:
    """How many elements of `x` a thread moves at once: 16 bytes' worth if that divides these lengths, else one."""
    width = 16 // x.itemsize
    return 1 if any(length % width for length in lengths) else width


def unit_of(*byte_counts: int) -> tuple[str, int]:
    """The widest type, and its size, in which so many bytes can be copied."""
    size = next(size for size in (16, 8, 4, 2, 1) if not any(count % size for count in byte_counts))
    return {16: "uint4", 8: "u64", 4: "u32", 2: "u16", 1: "u8"}[size], size


def power_of_two(at_least: int, low: int, high: int) -> int:
    return max(low, min(high, 1 << (at_least - 1).bit_length()))

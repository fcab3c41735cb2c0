"""Shapes, and the contiguous device memory that has one."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from mila import dtypes

if TYPE_CHECKING:
    from mila.backend.core.context import DeviceContext

ALIGNMENT = 256


class Spec:
    """A shape and a dtype."""

    def __init__(self, shape: tuple[int, ...], dtype: str) -> None:
        self.shape = shape
        self.dtype = dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return dtypes.ITEMSIZE[self.dtype]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * dtypes.ITEMSIZE[self.dtype]

    def around(self, axis: int, stop: int | None = None) -> tuple[int, int, int]:
        """The numbers of elements before, along and after an axis, or the axes from `axis` up to `stop`."""
        axis %= self.ndim
        stop = axis + 1 if stop is None else stop
        return math.prod(self.shape[:axis]), math.prod(self.shape[axis:stop]), math.prod(self.shape[stop:])

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


class Buffer(Spec):
    """Row-major elements at a device address, which is a multiple of `ALIGNMENT`. `owner` keeps them alive.

    An operation that writes to a buffer with an `addend` stores its result plus that addend.
    """

    def __init__(
        self, shape: tuple[int, ...], dtype: str, context: DeviceContext, address: int = 0, owner: object = None
    ) -> None:
        self.shape, self.dtype, self.context, self.address = shape, dtype, context, address
        self.owner: Any = owner
        self.addend: Buffer | None = None

    def view(self, spec: Spec, offset: int = 0) -> Buffer:
        """The same memory from `offset` bytes on, seen as `spec`."""
        assert offset + spec.nbytes <= self.nbytes
        return Buffer(spec.shape, spec.dtype, self.context, self.address + offset, self.owner)

    def after(self, elements: int) -> Buffer:
        """The elements from this one on. It has no alignment, so it is only for handing to a kernel."""
        return self.view(Spec((self.size - elements,), self.dtype), elements * self.itemsize)

    def adding(self, addend: Buffer | None) -> Buffer:
        """This buffer as the target of `result + addend`. The addend may be the buffer itself."""
        target = self.view(self)
        target.addend = addend
        return target

    def place(self, memory: Buffer) -> None:
        """Gives an address to a buffer that was declared without one."""
        assert self.nbytes <= memory.nbytes
        self.address, self.owner = memory.address, memory.owner


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)

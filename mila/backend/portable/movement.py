"""Operations that only move elements. Each is a list of strided copies, so one class serves every device."""

from collections.abc import Iterator, Sequence

from mila.backend.core import Buffer, DeviceContext, Ints, Operation, Spec, StridedCopy
from mila.backend.core.strides import contiguous, window


class _Rearrangement(Operation[DeviceContext]):
    """Fills its output by one strided walk over its input."""

    offset = 0
    walk: Ints

    def forward(self, out: Buffer, x: Buffer) -> None:
        self.context.copy_strided([StridedCopy(out.shape, out, 0, contiguous(out.shape), x, self.offset, self.walk)])


class Copy(_Rearrangement):
    def build(self, x: Spec) -> None:
        self.walk = contiguous(x.shape)


class Reinterpret(Operation[DeviceContext]):
    def build(self, x: Spec, *, dtype: str) -> None:
        """A plain copy has nothing to decide."""

    def forward(self, out: Buffer, x: Buffer) -> None:
        self.context.copy(out, x.view(Spec(out.shape, out.dtype)))


class Transpose(_Rearrangement):
    def build(self, x: Spec, *, axes: Ints) -> None:
        self.walk = tuple(contiguous(x.shape)[axis] for axis in axes)


class Window(_Rearrangement):
    def build(self, x: Spec, *, starts: Ints, steps: Ints, shape: Ints) -> None:
        self.offset, self.walk = window(x.shape, starts, steps)


class Pad(Operation[DeviceContext]):
    def build(self, x: Spec, *, starts: Ints, steps: Ints, shape: Ints) -> None:
        self.offset, self.walk = window(shape, starts, steps)

    def forward(self, out: Buffer, x: Buffer) -> None:
        self.context.clear(out)
        self.context.copy_strided([StridedCopy(x.shape, out, self.offset, self.walk, x, 0, contiguous(x.shape))])


class Concatenate(Operation[DeviceContext]):
    def build(self, *parts: Spec, axis: int) -> None:
        self.axis = axis

    def forward(self, out: Buffer, *parts: Buffer) -> None:
        whole = contiguous(out.shape)
        places = _places(parts, self.axis, whole)
        self.context.copy_strided([StridedCopy(p.shape, out, at, whole, p, 0, contiguous(p.shape)) for p, at in places])


class Split(Operation[DeviceContext]):
    def build(self, x: Spec, *, axis: int, sizes: Ints) -> None:
        self.axis = axis

    def forward(self, *buffers: Buffer) -> None:
        *parts, x = buffers
        whole = contiguous(x.shape)
        places = _places(parts, self.axis, whole)
        self.context.copy_strided([StridedCopy(p.shape, p, 0, contiguous(p.shape), x, at, whole) for p, at in places])


def _places(parts: Sequence[Buffer], axis: int, whole: Ints) -> Iterator[tuple[Buffer, int]]:
    offset = 0
    for part in parts:
        yield part, offset
        offset += part.shape[axis] * whole[axis]

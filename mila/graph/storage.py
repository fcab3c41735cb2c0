"""Where a variable's value lies, and the eager reads that borrow that memory."""

from __future__ import annotations

import gc
import weakref
from collections.abc import Callable, Container
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mila import dtypes
from mila.backend.core import Buffer, DeviceContext, Spec, strides
from mila.graph.tensor import Tensor

COLLECTING_EVERY = 1 << 29
_placed_bytes = 0
_lent: weakref.WeakValueDictionary[Storage, Tensor] = weakref.WeakValueDictionary()


class Storage:
    """On the host until it is first used, and from then on at a fixed address on that device."""

    _held: NDArray[Any] | Buffer | Callable[[], NDArray[Any]]

    def __init__(self, first: NDArray[Any] | Buffer | Callable[[], NDArray[Any]], spec: Spec | None = None) -> None:
        """A function in place of the first value needs a `spec`. It is called only if that value is ever read."""
        self._held = first if callable(first) or isinstance(first, Buffer) else np.array(first, order="C")
        self.spec = spec or Spec(self._place.shape, dtypes.standardize(self._place.dtype))

    @property
    def _place(self) -> NDArray[Any] | Buffer:
        if callable(self._held):
            self._held = np.array(self._held(), order="C")
        return self._held

    @property
    def is_blank(self) -> bool:
        """Whether its first value is still to be made."""
        return callable(self._held)

    @property
    def context(self) -> DeviceContext | None:
        return self._held.context if isinstance(self._held, Buffer) else None

    def buffer(self, preferred: DeviceContext) -> Buffer:
        """Its memory, which goes to the preferred device if it is on none yet."""
        with preferred.lock:
            if not isinstance(place := self._place, Buffer):
                buffer = self._allocated(preferred)
                preferred.upload(buffer, place)
                self._held = place = buffer
            return place

    def place(self, preferred: DeviceContext) -> None:
        """Puts it on the preferred device if it is on none yet."""
        self.buffer(preferred)

    def _allocated(self, context: DeviceContext) -> Buffer:
        context.require(self.spec.dtype)
        _free_dropped_models(self.spec.nbytes)
        return context.allocate(self.spec)

    def numpy(self) -> NDArray[Any]:
        return self._place.context.download(self._place) if isinstance(self._place, Buffer) else self._place.copy()

    def store(self, value: NDArray[Any] | Tensor) -> None:
        if isinstance(value, Tensor) and (value.context is None or value.context.is_private):
            self.store(value.numpy())
        elif isinstance(value, Tensor):
            context = self.context or value.context
            assert context is not None
            with context.lock:
                self.recall()
                context.copy(self.buffer(context), value.buffer_on(context))
        elif isinstance(self._held, Buffer):
            with self._held.context.lock:
                self.recall()
                self._held.context.upload(self._held, value.astype(dtypes.NUMPY[self.spec.dtype], copy=False))
        else:
            self.recall()
            self._held = np.array(value, dtypes.NUMPY[self.spec.dtype], order="C")

    def store_block(self, preferred: DeviceContext, corner: tuple[int, ...], block: NDArray[Any]) -> None:
        """The block may be a transposed view, which the device then transposes."""
        order = np.argsort(block.strides)[::-1]
        dense = np.ascontiguousarray(block.transpose(order), dtypes.NUMPY[self.spec.dtype])
        walk = tuple(strides.contiguous(dense.shape)[axis] for axis in np.argsort(order))
        offset, target_walk = strides.window(self.spec.shape, corner, (1,) * block.ndim)
        context = self.context or preferred
        with context.lock:
            self.recall()
            if self.is_blank:
                self._held = self._allocated(context)
            target, source = self.buffer(context), context.adopt(dense)
            context.copy_strided([strides.StridedCopy(block.shape, target, offset, target_walk, source, 0, walk)])

    def lend(self) -> Tensor:
        """A tensor in this memory. It gets a copy of its own only if it outlives the next change."""
        tensor = _lent.get(self)
        if tensor is None:
            tensor = Tensor(self.spec, self._place) if isinstance(self._place, Buffer) else Tensor.of(self._place)
            _lent[self] = tensor
        return tensor

    def recall(self) -> None:
        """Gives the tensor that it has lent memory of its own."""
        tensor = _lent.pop(self, None)
        if tensor is not None and (shared := tensor.buffer) is not None and tensor.host is None:
            with shared.context.lock:
                tensor.buffer = shared.context.allocate(tensor.spec)
                shared.context.copy(tensor.buffer, shared)

    def __reduce__(self) -> tuple[Any, ...]:
        return Storage, (self.numpy(),)


def recall(variables: Container[object] | None = None) -> None:
    """Recalls what these variables, or all but a dataset's counters, have lent, before a program changes them."""
    if _lent:
        for reference in _lent.valuerefs():  # A dataset's workers may be adding to it.
            if (tensor := reference()) is not None:
                is_a_workers = tensor.context is not None and tensor.context.is_private
                is_meant = not is_a_workers if variables is None else tensor.variable in variables
                if is_meant:
                    reference.key.recall()


def _free_dropped_models(nbytes: int) -> None:
    """A model is a cycle of objects, and Python's collector goes by their number, however large their weights are."""
    global _placed_bytes
    _placed_bytes += nbytes
    if _placed_bytes >= COLLECTING_EVERY:
        _placed_bytes = 0
        gc.collect()

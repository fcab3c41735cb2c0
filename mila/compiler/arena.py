"""The working memory that all programs on a device share. It lasts as long as one of them does."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING

from mila.backend.core import Buffer, DeviceContext, Spec
from mila.compiler import remedies

if TYPE_CHECKING:
    from mila.compiler.program import Program

_arenas: weakref.WeakValueDictionary[DeviceContext, Arena] = weakref.WeakValueDictionary()


class Arena:
    def __init__(self, context: DeviceContext) -> None:
        self.context = context
        self._memory: Buffer | None = None
        self._tenants: weakref.WeakSet[Program] = weakref.WeakSet()

    @staticmethod
    def of(context: DeviceContext) -> Arena:
        return _arenas.setdefault(context, Arena(context))

    def admit(self, program: Program, nbytes: int) -> Buffer:
        """Memory of at least this size. Growing it evicts the other programs, which record again when next run."""
        if self._memory is None or self._memory.nbytes < nbytes:
            self.context.synchronize()
            is_creeping = self._memory is not None and nbytes < 2 * self._memory.nbytes
            self._memory = None
            while self._tenants:
                self._tenants.pop().evict()
            spare = self._spare(nbytes) if is_creeping else 0
            try:
                self._memory = self.context.allocate(Spec((nbytes + spare,), "uint8"))
            except MemoryError:
                raise MemoryError(
                    f"This step needs {nbytes / 2**30:.2f} GiB of working memory on {self.context.name}, beside the "
                    f"weights, and that much is not free. {remedies.advice(program.graph, program.plan)}"
                ) from None
        self._tenants.add(program)
        return self._memory

    def _spare(self, nbytes: int) -> int:
        """Room for lengths that go on growing, if the device has much more than that."""
        free = self.context.free_bytes()
        return nbytes // 4 if free is None or free > 2 * nbytes else 0

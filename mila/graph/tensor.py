"""`Tensor`, an immutable value, and `Node`, one use of an op."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mila import dtypes
from mila.backend.core import Buffer, DeviceContext, Operation, Spec
from mila.graph.operators import Readable
from mila.graph.padding import Padding
from mila.graph.scope import eager_context
from mila.graph.sites import FORWARD, Site

if TYPE_CHECKING:
    from mila.graph.binding import Binding
    from mila.graph.float8.ledger import Ledger
    from mila.graph.op import Op
    from mila.graph.trace import Trace
    from mila.graph.variable import Variable

SMALL = 1 << 16
"""Constants of up to this many elements stay on the host too, where passes can look at them."""


class NoValueError(TypeError):
    """Python asked for the value of a traced tensor."""


class Activation(NamedTuple):
    """A sigmoid or softmax, from whose argument a loss is more accurate."""

    name: str
    argument: Tensor
    axis: int = -1
    in_order: bool = True
    """Its values have at most been cast and reshaped since, and not sliced or moved."""

    def after(self, op: str) -> Activation:
        return self if op in ("cast", "reshape") else self._replace(in_order=False)


class Tensor(Readable):
    """An immutable array on a device. While a function is traced, a stand-in with only a shape and a dtype."""

    trace: Trace | None = None
    node: Node | None = None
    """In a trace, the node that gives it. Inputs and variables have none."""
    variable: Variable | None = None
    """The variable that it is a version of."""
    host: NDArray[Any] | None = None
    buffer: Buffer | None = None
    base: Tensor | None = None
    """The tensor whose memory it shares."""
    activation: Activation | None = None
    """The sigmoid or softmax whose values these are."""
    padding: Padding | None = None
    ledger: Ledger | None = None
    """That of the weight which it is, or was cast or rearranged from, if products with that are in 8-bit floats."""
    unrounded: Callable[[], Tensor] | None = None
    """Gives its values as they would be without a layer's automatic cast."""

    def __init__(self, spec: Spec, buffer: Buffer | None = None) -> None:
        self.spec = spec
        self.shape: tuple[int, ...] = spec.shape
        self.dtype = spec.dtype
        self.buffer = buffer

    @classmethod
    def of(cls, array: NDArray[Any]) -> Tensor:
        """A constant with a copy of an array's values."""
        tensor = cls(Spec(array.shape, dtypes.standardize(array.dtype)))
        if array.size <= SMALL:
            tensor.host = np.array(array, dtypes.NUMPY[tensor.dtype], order="C")
        else:
            tensor.buffer = eager_context().from_numpy(array)
        return tensor

    @property
    def _keras_mask(self) -> Any:
        return None if self.padding is None else self.padding.mask

    @_keras_mask.setter
    def _keras_mask(self, mask: Any) -> None:
        self.padding = None if mask is None else Padding.of(self, mask)

    @_keras_mask.deleter
    def _keras_mask(self) -> None:
        self.padding = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def context(self) -> DeviceContext | None:
        """Where it is. Small constants are wherever they are needed."""
        if self.base is not None:
            return self.base.context
        return None if self.host is not None or self.buffer is None else self.buffer.context

    def share(self, other: Tensor) -> None:
        """Takes its value from the first elements of another tensor."""
        if other.host is not None:
            self.host = other.host.ravel()[: self.size].reshape(self.shape)
        else:
            self.base = other if other.base is None else other.base

    def buffer_on(self, context: DeviceContext) -> Buffer:
        if self.base is not None:
            return self.base.buffer_on(context).view(self.spec)
        if self.buffer is not None and self.buffer.context is context:
            return self.buffer
        buffer = context.from_numpy(self.numpy())
        if self.host is not None:
            self.buffer = buffer
        return buffer

    def numpy(self) -> NDArray[Any]:
        """A copy on the host."""
        if self.trace is not None:
            if (known := self.trace.evaluate(self)) is not None:
                return known.numpy()
            raise NoValueError(
                f"{self} has no value, because the function that made it is traced once and replayed. Python cannot "
                "branch on it or convert it: use `ops.where` or `ops.cond`, or debug with `run_eagerly=True`."
            )
        if self.host is not None:
            return self.host.copy()
        assert self.context is not None
        return self.context.download(self.buffer_on(self.context))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        """Where the values are in the host's memory, they come read-only and without a copy."""
        if not copy and self.trace is None and (self.context is None or not self.context.is_asynchronous):
            memory = self._memory() if self.host is None else self.host.view()
            memory.flags.writeable = False
            return np.asarray(memory, dtype, copy=copy)
        return super().__array__(dtype, copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self._memory().__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._memory().__dlpack_device__()

    def _memory(self) -> Any:
        """Its values as an array of its device's library, in memory that no variable will change."""
        if self.trace is not None:
            return self.numpy()
        context, root = self.context or eager_context(), self if self.base is None else self.base
        with context.lock:
            if root.variable is not None:
                root.variable.recall()
            context.raise_fault()
            return context.as_array(self.buffer_on(context))

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensor.of, (self.numpy(),)

    def __repr__(self) -> str:
        if self.trace is not None:
            return f"<traced Tensor shape={self.shape}, dtype={self.dtype}>"
        return f"Tensor({np.array2string(self.numpy(), separator=', ', prefix='Tensor(')}, dtype={self.dtype})"


@dataclass(eq=False, slots=True)
class Node:
    """One use of an op. Any input or output may be None."""

    op: Op
    inputs: tuple[Any, ...]
    settings: dict[str, Any]
    outputs: tuple[Any, ...]
    owner: str | None = None
    tapes: tuple[object, ...] = ()
    """The labels of the tapes that recorded it."""
    binding: Binding[Any] | None = None
    """The layer's binding that made it, which says what class of operation runs it."""
    training: bool = False
    """Its operation's `backward` may follow."""
    saved: tuple[Tensor, ...] = ()
    """Further results, for the backward node: one for each `saved` that its operation declares."""
    addends: tuple[Tensor | None, ...] = ()
    """For each output, a tensor that the operation adds to it."""
    site: Site = FORWARD
    read_counts: Counter[int] | None = None
    overwritable: list[list[int]] | None = None
    """These two are for the planner, which asks about each output of a finished node."""

    def on(self, inputs: Iterable[Tensor | None]) -> Node:
        """The same use of its op, on other inputs of the same shapes. It has results of its own."""
        outputs, saved = blanks(self.outputs), self.saved and blanks(self.saved)
        return Node(self.op, tuple(inputs), self.settings, outputs, self.owner, (), self.binding, self.training, saved)

    @property
    def replaced_class(self) -> type[Operation[Any]] | None:
        """The class that its binding has in the place of the registered one. No pass may rewrite such a node."""
        return None if self.binding is None else self.binding.replaced_class

    @property
    def reads(self) -> list[Tensor]:
        return [tensor for tensor in self.inputs + self.addends if tensor is not None]

    @property
    def results(self) -> list[Tensor]:
        return [tensor for tensor in self.outputs + self.saved if tensor is not None]

    @property
    def specs(self) -> list[Any]:
        return [None if tensor is None else tensor.spec for tensor in self.inputs]


def blanks(tensors: Iterable[Tensor | None]) -> tuple[Any, ...]:
    """New tensors of the same shapes and dtypes, which have no values yet."""
    return tuple([None if x is None else Tensor(x.spec) for x in tensors])

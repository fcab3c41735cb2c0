"""`Variable`: a value that lasts, at a fixed address on one device."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.typing import NDArray

from mila import dtypes, naming
from mila.ambient import setting
from mila.backend.core import Buffer, DeviceContext, Spec
from mila.backend.policy import get_context
from mila.graph import changes, elementwise, faults, primitives, sharding, sharing
from mila.graph.arrays import host_array
from mila.graph.float8.ledger import Ledger
from mila.graph.operators import PUBLIC_OPS, Readable, TensorLike
from mila.graph.scope import eagerly, scope
from mila.graph.storage import Storage
from mila.graph.tensor import Tensor
from mila.introspection import watching
from mila.registry import allowance, is_own

if TYPE_CHECKING:
    from mila.graph.shards import Shard

_LARGEST_HALVES = {"float16": 65504.0, "bfloat16": 3.389e38}
_waiting: ContextVar[dict[Variable, DeviceContext] | None] = ContextVar("blank variables", default=None)


class Variable(Readable):
    """A mutable tensor. It stays on the host until it is first used, and from then on stays on that device.

    `initializer` is the first value, or a function of `shape` and `dtype` that gives it, or memory to take as
    it is. With `autocast`, a layer's `call` sees a float variable in the layer's compute dtype.
    """

    FOLLOWED = ("trainable", "regularizer", "constraint", "ledger", "shard")
    """The attributes that a program which reads it depends on."""
    regularizer: Any = None
    constraint: Any = None
    master: Variable | None = None
    """For a 16-bit weight, the float32 value that an optimizer updates, and whose narrow copy this is."""
    ledger: Ledger | None = None
    """With one, layers' products with its `value` are in 8-bit floats."""
    shard: Shard | None = None
    """If the ranks have divided it among themselves, this rank's run."""
    is_retired = False
    """Whether its layer has put another weight in its place."""
    caller: object = None
    """The mark of the layer whose call built the layer that it belongs to."""

    def __init__(
        self,
        initializer: Callable[..., TensorLike] | TensorLike | Buffer,
        shape: tuple[int, ...] | None = None,
        dtype: dtypes.DTypeLike = None,
        trainable: bool = True,
        autocast: bool = True,
        aggregation: str = "none",
        name: str | None = None,
    ) -> None:
        self.name = name or naming.unique("variable")
        self.path = naming.prefix.get() + self.name
        if "/" in self.name:
            raise ValueError(f"A variable's name cannot contain '/', but got name={name!r}.")
        if shape is not None and not all(isinstance(length, int | np.integer) and length >= 0 for length in shape):
            raise ValueError(f"Variable '{self.name}' needs a fully known shape, but got shape={shape}.")
        if shape is not None:
            wanted = Spec(tuple(map(int, shape)), dtypes.standardize(dtype or "float32"))
            allowance.reserve(wanted.nbytes, scope.owner or f"variable '{self.name}'")
        if callable(initializer) and shape is None:
            raise ValueError(f"Variable '{self.name}' needs a `shape` to call its initializer with.")
        first = partial(_first_value, initializer, shape, dtype)
        if (waiting := _waiting.get()) is not None and callable(initializer) and is_own(initializer) and dtype:
            self._storage = Storage(first, wanted)
            waiting[self] = get_context()
        else:
            self._storage = Storage(initializer if isinstance(initializer, Buffer) else first())
        self.spec = self._storage.spec
        self.shape: tuple[int, ...] = self.spec.shape
        self.trainable = trainable
        self.autocast = autocast and dtypes.is_float(self.spec.dtype)
        self.aggregation = aggregation
        self.narrow: Variable | None = None
        """Under mixed precision, the 16-bit copy that programs read. Every change keeps it fresh."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "overwrite_with_gradient" and value:
            raise ValueError("`overwrite_with_gradient` is not supported. Call `assign` in a `train_step` of your own.")
        super().__setattr__(name, value)
        if name in self.FOLLOWED:
            watching.note_assignment(name)

    @property
    def dtype(self) -> str:
        return (self.autocast and scope.autocast) or self.spec.dtype

    @property
    def size(self) -> int:
        return self.spec.size

    @property
    def parameter_count(self) -> int:
        """How many of a model's parameters it stands for. Only for a quantized weight is that not its size."""
        return self.size

    @property
    def context(self) -> DeviceContext | None:
        return self._storage.context

    @property
    def value(self) -> Tensor:
        """The current value, which later changes leave alone."""
        is_only_read = self.shard is not None and self.ledger is None and scope.trace is None and not scope.tapes
        if is_only_read and self.narrow is not None and self.narrow.dtype == self.dtype:
            return self.narrow.read()  # It may be whole on this rank.
        return primitives.as_dtype(self.operand(), self.dtype)

    def operand(self) -> Tensor:
        """`read`, for what may go on to be a factor of a product. Outside a layer's call, that is always exact."""
        return self.read() if self.ledger is None or scope.autocast is None else self.ledger.marked(self.read())

    @property
    def is_blank(self) -> bool:
        """Whether its initializer waits, as within `initializers_waiting`."""
        return self._storage.is_blank

    def keep_narrow_copy(self, dtype: str) -> None:
        self.narrow = Variable(lambda *_, **__: self.numpy(), self.shape, dtype, False, False, name=self.name)

    def retire(self) -> None:
        """If its initializer waits, it goes on waiting."""
        self.is_retired = True
        for variable in (self, self.narrow):
            if variable is not None:
                (_waiting.get() or {}).pop(variable, None)

    def place(self, context: DeviceContext) -> None:
        """Puts it on this device if it is on none yet."""
        self._storage.place(context)

    def buffer_on(self, context: DeviceContext) -> Buffer:
        """Its memory. The first call puts it on a device."""
        buffer = self._storage.buffer(context)
        if buffer.context is not context:
            raise ValueError(
                f"Variable '{self.path}' is on {buffer.context.name}, but is needed on {context.name}. "
                "Build all parts of a model under one device policy, or move it by saving and loading it."
            )
        return buffer

    def read(self) -> Tensor:
        """The current version, in the dtype that it is stored in."""
        if scope.stateless is not None and (substitute := scope.stateless.seen(self)) is not None:
            return substitute
        if scope.trace is not None:
            return scope.trace.read(self)
        tensor = self._storage.lend()
        tensor.variable = self
        return tensor

    def commit(self, value: Tensor | NDArray[Any]) -> None:
        """Makes `value` the current version, whatever branch this is, and leaves the narrow copy to the caller."""
        assert value.shape == self.shape
        if scope.stateless is not None and scope.stateless.trace is scope.trace:
            scope.stateless.values[self] = PUBLIC_OPS["convert_to_tensor"](value, self.spec.dtype)
            return
        if isinstance(value, Tensor):
            value = primitives.as_dtype(value, self.spec.dtype)
            if scope.trace is not None:
                scope.trace.write(self, value)
                if self.shard is not None and not scope.trace.lineage:  # A loop commits again when it ends.
                    self.shard.commit(sharding.run_of(value))
                return
        changes.announce([self])
        self._storage.store(value)

    def substitute(self, value: Tensor) -> None:
        """Within a `StatelessScope`, puts this value in its place, and in those of its other copies."""
        for variable in (self.master, self, self.narrow):
            if variable is not None:
                variable.commit(value)

    def accepted(self, value: Any) -> NDArray[Any]:
        """A value from the host that has its shape, as an array that `assign` will not refuse."""
        return host_array(value, self.spec.dtype)

    def assign(self, value: TensorLike) -> Variable:
        """Sets the value. In a traced function, later reads see it, and it is stored when the function ends."""
        if self.master is not None:
            self.master.assign(value)
            return self
        from_host = scope.trace is None and not isinstance(value, Readable)
        convert: Callable[..., Any] = host_array if from_host else PUBLIC_OPS["convert_to_tensor"]
        new = convert(value, self.spec.dtype)
        if new.shape != self.shape:
            raise ValueError(f"Variable '{self.path}' has shape {self.shape}, but was assigned shape {new.shape}.")
        sharing.note_change(self)
        if scope.condition is not None:
            new = elementwise.where(scope.condition, new, self.read())
        if scope.trains and self._stays_finite:
            self._require_finite(Tensor.of(new) if from_host else new)
        self.commit(new)
        if self.narrow is not None:
            self.narrow.commit(new)
        return self

    def assign_block(self, corner: tuple[int, ...], block: NDArray[Any], context: DeviceContext) -> None:
        """Sets the part that starts at `corner`. A blank variable goes to `context`, and must be set all over."""
        changes.announce([self])
        self._storage.store_block(context, corner, block)
        if self.narrow is not None:
            self.narrow.assign_block(corner, block, context)

    def _require_finite(self, value: Tensor) -> None:
        narrowest = self if self.narrow is None else self.narrow
        limit = _LARGEST_HALVES.get(narrowest.spec.dtype, faults.LARGEST)
        faults.require_finite([(f"The new value of '{self.path}'", value)], limit)

    @cached_property
    def _stays_finite(self) -> bool:
        """A metric's sums may be NaN in a sound run, and a running extreme may start out infinite."""
        if self.shard is not None:
            return self.shard._stays_finite
        return (
            dtypes.is_float(self.spec.dtype)
            and self.aggregation != "sum"
            and bool(np.isfinite(self._storage.numpy()).all())
        )

    def assign_add(self, value: TensorLike) -> Variable:
        """Adds to the value."""
        return self.assign(self.read() + value)

    def assign_sub(self, value: TensorLike) -> Variable:
        """Subtracts from the value."""
        return self.assign(self.read() - value)

    def numpy(self) -> NDArray[Any]:
        """A copy on the host. In a traced function, this is an error."""
        if scope.trace is not None or (scope.stateless is not None and scope.stateless.seen(self) is not None):
            return self.read().numpy()
        return self._storage.numpy()

    def recall(self) -> None:
        """Gives its eager read its own memory."""
        self._storage.recall()

    def __repr__(self) -> str:
        return f"<Variable path={self.path}, shape={self.shape}, dtype={self.spec.dtype}>"


def _first_value(initializer: Any, shape: tuple[int, ...] | None, dtype: dtypes.DTypeLike) -> NDArray[Any]:
    if callable(initializer):
        with eagerly():
            initializer = initializer(tuple(shape or ()), dtype=dtype)
    value = host_array(initializer, dtype)
    return value if shape is None else np.broadcast_to(value, shape)


@contextmanager
def initializers_waiting() -> Iterator[None]:
    """For a model that is about to be loaded. Only a variable that is read, or is still blank at the end, is drawn.

    A user's initializer runs at once, since what it reads may change.
    """
    made: dict[Variable, DeviceContext] = {}
    with setting(_waiting, made):
        yield
    for variable, context in made.items():
        variable.place(context)


@overload
def value_of(x: Variable | Tensor) -> Tensor: ...
@overload
def value_of(x: Variable | Tensor | None) -> Tensor | None: ...
def value_of(x: Variable | Tensor | None) -> Tensor | None:
    return x.value if isinstance(x, Variable) else x


def context_for(variables: list[Variable]) -> DeviceContext:
    """The device of the first of these that has one, else the policy's."""
    return next((variable.context for variable in variables if variable.context is not None), None) or get_context()

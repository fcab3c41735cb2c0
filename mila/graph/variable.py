"""`Variable`: a value that lasts, at a fixed address on one device."""

from __future__ import annotations

import gc
import weakref
from collections.abc import Container
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mila import allowance, dtypes, naming, watching
from mila.backend.core.buffer import Buffer, Spec
from mila.backend.core.context import DeviceContext
from mila.backend.policy import get_context
from mila.graph import elementwise, faults, primitives
from mila.graph.arrays import host_array
from mila.graph.operators import PUBLIC_OPS, Readable
from mila.graph.scope import eagerly, scope
from mila.graph.tensor import Tensor

COLLECTING_EVERY = 1 << 29
_LARGEST_HALVES = {"float16": 65504.0, "bfloat16": 3.389e38}
_placed_bytes = 0
_lent: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
"""Eager reads share the variable's memory, and get a copy of their own only if they outlive its next change."""


class Variable(Readable):
    """A mutable tensor. It stays on the host until it is first used, and from then on stays on that device.

    `initializer` is the first value, or a function of `shape` and `dtype` that gives it. With `autocast`, a layer's
    `call` sees a float variable in the layer's compute dtype.
    """

    FOLLOWED = ("trainable", "regularizer", "constraint")
    """The attributes that a program which reads it depends on."""
    regularizer: Any = None
    constraint: Any = None
    master: Variable | None = None
    """For a 16-bit weight, the float32 value that an optimizer updates, and whose narrow copy this is."""

    def __init__(
        self,
        initializer: Any,
        shape: tuple[int, ...] | None = None,
        dtype: dtypes.DTypeLike = None,
        trainable: bool = True,
        autocast: bool = True,
        aggregation: str = "none",
        name: str | None = None,
    ) -> None:
        self.name = self.path = name or naming.unique("variable")
        if "/" in self.name:
            raise ValueError(f"A variable's name cannot contain '/', but got name={name!r}.")
        if shape is not None and not all(isinstance(length, int | np.integer) and length >= 0 for length in shape):
            raise ValueError(f"Variable '{self.name}' needs a fully known shape, but got shape={shape}.")
        if shape is not None:
            wanted = Spec(tuple(map(int, shape)), dtypes.standardize(dtype or "float32"))
            allowance.reserve(wanted.nbytes, scope.owner or f"variable '{self.name}'")
        if callable(initializer):
            if shape is None:
                raise ValueError(f"Variable '{self.name}' needs a `shape` to call its initializer with.")
            with eagerly():
                initializer = initializer(tuple(shape), dtype=dtype)
        value = host_array(initializer, dtype)
        self._host: NDArray[Any] | None = np.array(value if shape is None else np.broadcast_to(value, shape), order="C")
        self._buffer: Buffer | None = None
        self.spec = Spec(self._host.shape, dtypes.standardize(value.dtype))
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
    def context(self) -> DeviceContext | None:
        return None if self._buffer is None else self._buffer.context

    @property
    def value(self) -> Tensor:
        """The current value, which later changes leave alone."""
        return primitives.as_dtype(self.read(), self.dtype)

    def keep_narrow_copy(self, dtype: str) -> None:
        self.narrow = Variable(self.numpy(), dtype=dtype, trainable=False, autocast=False, name=self.name)

    def buffer_on(self, context: DeviceContext) -> Buffer:
        """Its memory. The first call puts it on a device."""
        with context.lock:
            if self._buffer is None:
                assert self._host is not None
                if not context.supports(self.spec.dtype):
                    raise ValueError(f"{context.name} cannot compute in {self.spec.dtype}. Use float16 or float32.")
                _free_dropped_models(self.spec.nbytes)
                self._buffer, self._host = context.from_numpy(self._host), None
        if self._buffer.context is not context:
            raise ValueError(
                f"Variable '{self.path}' is on {self._buffer.context.name}, but is needed on {context.name}. "
                "Build all parts of a model under one device policy, or move it by saving and loading it."
            )
        return self._buffer

    def read(self) -> Tensor:
        """The current version, in the dtype that it is stored in."""
        if scope.trace is not None:
            return scope.trace.read(self)
        tensor = _lent.get(id(self))
        if tensor is None:
            tensor = Tensor(self.spec, self._buffer) if self._host is None else Tensor.of(self._host)
            tensor.variable = self
            _lent[id(self)] = tensor
        return tensor

    def commit(self, value: Tensor) -> None:
        """Makes `value` the current version, whatever branch this is, and leaves the narrow copy to the caller."""
        assert (value.shape, value.dtype) == (self.shape, self.spec.dtype)
        if scope.trace is not None:
            scope.trace.write(self, value)
        elif value.context is None:
            self._store(value.numpy())
        else:
            context = self.context or value.context
            with context.lock:
                recall({self})
                context.copy(self.buffer_on(context), value.buffer_on(context))

    def _store(self, array: NDArray[Any]) -> None:
        if self._buffer is None:
            _lent.pop(id(self), None)
            self._host = np.array(array, dtypes.NUMPY[self.spec.dtype], order="C")
        else:
            with self._buffer.context.lock:
                recall({self})
                self._buffer.context.upload(self._buffer, array.astype(dtypes.NUMPY[self.spec.dtype], copy=False))

    def assign(self, value: Any) -> Variable:
        """Sets the value. In a traced function, later reads see it, and it is stored when the function ends."""
        if self.master is not None:
            self.master.assign(value)
            return self
        from_host = scope.trace is None and not isinstance(value, Readable)
        convert = host_array if from_host else PUBLIC_OPS["convert_to_tensor"]
        value = convert(value, self.spec.dtype)
        if value.shape != self.shape:
            raise ValueError(f"Variable '{self.path}' has shape {self.shape}, but was assigned shape {value.shape}.")
        if scope.share is not None:
            scope.changed.setdefault(self, self.read())
        if scope.condition is not None:
            value = elementwise.where(scope.condition, value, self.read())
        if scope.trains and self._stays_finite:
            self._require_finite(Tensor.of(value) if from_host else value)
        for variable in (self,) if self.narrow is None else (self, self.narrow):
            if from_host:
                variable._store(value)
            else:
                variable.commit(primitives.as_dtype(value, variable.spec.dtype))
        return self

    def _require_finite(self, value: Tensor) -> None:
        narrowest = self if self.narrow is None else self.narrow
        limit = _LARGEST_HALVES.get(narrowest.spec.dtype, faults.LARGEST)
        faults.require_finite([(f"The new value of '{self.path}'", value)], limit)

    @cached_property
    def _stays_finite(self) -> bool:
        """A metric's sums may be NaN in a sound run, and a running extreme may start out infinite."""
        return (
            dtypes.is_float(self.spec.dtype) and self.aggregation != "sum" and bool(np.isfinite(self._stored()).all())
        )

    def assign_add(self, value: Any) -> Variable:
        return self.assign(self.read() + value)

    def assign_sub(self, value: Any) -> Variable:
        return self.assign(self.read() - value)

    def numpy(self) -> NDArray[Any]:
        """A copy on the host. In a traced function, this is an error."""
        if scope.trace is not None:
            return self.read().numpy()
        return self._stored()

    def recall(self) -> None:
        """Gives its eager read its own memory."""
        recall({self})

    def _stored(self) -> NDArray[Any]:
        if self._buffer is not None:
            return self._buffer.context.download(self._buffer)
        assert self._host is not None
        return self._host.copy()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_host": self._stored(), "_buffer": None}

    def __repr__(self) -> str:
        return f"<Variable path={self.path}, shape={self.shape}, dtype={self.spec.dtype}>"


def _free_dropped_models(nbytes: int) -> None:
    """A model is a cycle of objects, and Python's collector goes by their number, however large their weights are."""
    global _placed_bytes
    _placed_bytes += nbytes
    if _placed_bytes >= COLLECTING_EVERY:
        _placed_bytes = 0
        gc.collect()


def recall(variables: Container[Variable] | None = None) -> None:
    """Gives the eager reads of these variables, or of all, their own memory, before the variables change."""
    for key, tensor in list(_lent.items()) if _lent else ():
        if variables is None or tensor.variable in variables:
            _lent.pop(key, None)
            if tensor.host is None and tensor.buffer is not None:
                shared, context = tensor.buffer, tensor.buffer.context
                with context.lock:
                    tensor.buffer = context.allocate(tensor.spec)
                    context.copy(tensor.buffer, shared)


def context_for(variables: list[Variable]) -> DeviceContext:
    """The device of the first of these that has one, else the policy's."""
    return next((variable.context for variable in variables if variable.context is not None), None) or get_context()

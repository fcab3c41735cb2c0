"""The weights of a quantized layer, as Keras has them. They take no memory: each converts to and from the panels."""

from typing import Any, Self

import numpy as np

from mila.backend.core import Spec, ceil_div
from mila.graph import Tensor, TensorLike, Variable, host_array
from mila.graph.arrays import numbers
from mila.graph.scope import scope
from mila.quantizers import panels
from mila.quantizers.integers import Integers
from mila.quantizers.rounding import Array


def is_computing() -> bool:
    """Whether a weight that is read now is read to compute with, and not to be looked at."""
    return scope.trace is not None or bool(scope.tapes) or scope.owner is not None


class View(Variable):
    """It lies where its part of the `integers` does, and never trains."""

    parameter_count = 0

    def __init__(self, integers: Integers, path: str) -> None:
        self.integers, self.path, self.name = integers, path, path.rpartition("/")[2]
        self._storage = self._part._storage
        self.spec = self._spec()
        self.shape = self.spec.shape
        self.autocast, self.aggregation, self.narrow = False, "none", None

    @property
    def _part(self) -> Variable:
        raise NotImplementedError

    def _spec(self) -> Spec:
        raise NotImplementedError

    def _shown(self) -> Array:
        raise NotImplementedError

    def _take(self, array: Array) -> None:
        raise NotImplementedError

    def _fault_of(self, array: Array) -> str | None:
        """What it needs, if these values are not that."""
        return None

    @property
    def trainable(self) -> bool:
        return False

    @trainable.setter
    def trainable(self, value: bool) -> None:
        """Codes have no gradient."""

    def retire(self) -> None:
        self._part.retire()

    def read(self) -> Tensor:
        if is_computing():
            raise ValueError(
                f"'{self.path}' is a part of a quantized weight, and cannot be computed with. Read its layer's "
                "`kernel` or `embeddings` in `call`, which gives floats there."
            )
        return Tensor.of(self.numpy())

    def numpy(self) -> Array:
        return np.ascontiguousarray(self._shown())

    def accepted(self, value: Any) -> Array:
        if self.spec.dtype == "int8" and numbers(value).dtype.kind not in "iu":
            raise ValueError(f"'{self.path}' is quantized, and takes only integers. Set floats before `quantize`.")
        array = host_array(value, self.spec.dtype)
        fault = self._fault_of(array) if array.shape == self.shape else f"the shape {self.shape}, not {array.shape}"
        if fault:
            raise ValueError(f"'{self.path}' is quantized as {self.integers.config.policy_mode}, and needs {fault}.")
        return array

    def assign(self, value: TensorLike) -> Self:
        if scope.trace is not None:
            raise ValueError(f"'{self.path}' is quantized, and cannot be assigned in a traced function.")
        self._take(self.accepted(value))
        return self

    def substitute(self, value: Tensor) -> None:
        self.assign(value)


class Unpacked(View):
    """The signed codes, in the shape of the floats."""

    _part = property(lambda self: self.integers.codes)

    def _spec(self) -> Spec:
        return Spec(self.integers.axes.shape, "int8")

    def _shown(self) -> Array:
        axes, coding, held = self.integers.axes, self.integers.coding, self._part.numpy()
        codes = np.empty((axes.columns, axes.depth), "uint8")
        for columns, place in axes.runs():
            codes[columns] = panels.unpacked(held[place], coding)[: len(codes[columns])] - coding.middle
        shown: Array = axes.as_weight(codes.view("int8").T)
        return shown

    def _take(self, array: Array) -> None:
        axes, coding = self.integers.axes, self.integers.coding
        codes, held = axes.as_matrix(array).T.view("uint8"), np.empty(self._part.shape, "uint8")
        for columns, place in axes.runs():
            held[place] = panels.packed(codes[columns] + coding.middle, coding)
        self._part.assign(held)

    def _fault_of(self, array: Array) -> str | None:
        return _out_of_range(array, self.integers.coding.middle)


class Codes(Unpacked):
    """The weight that stands for the kernel or table. With 4 bits, a byte holds two neighbours of the last axis."""

    _paired_axis = 1

    @property
    def parameter_count(self) -> int:  # type: ignore[override]
        return self.integers.axes.depth * self.integers.axes.columns

    @property
    def _matrix_shape(self) -> tuple[int, int]:
        axes = self.integers.axes
        return (axes.columns, axes.depth) if axes.is_table else (axes.depth, axes.columns)

    def _spec(self) -> Spec:
        if self.integers.config.bits == 8:
            return super()._spec()
        shape = list(self._matrix_shape)
        shape[self._paired_axis] = ceil_div(shape[self._paired_axis], 2)
        return Spec(tuple(shape), "int8")

    def _shown(self) -> Array:
        if self.integers.config.bits == 8:
            return super()._shown()
        codes = super()._shown().reshape(self._matrix_shape).swapaxes(self._paired_axis, 1)
        codes = np.pad(codes, [(0, 0), (0, codes.shape[1] % 2)])
        low, high = codes[:, ::2] & 0x0F, codes[:, 1::2] << 4
        return (low | high).swapaxes(self._paired_axis, 1)

    def _take(self, array: Array) -> None:
        if self.integers.config.bits == 4:
            axis, pairs = self._paired_axis, array.swapaxes(self._paired_axis, 1)
            low, high = (pairs << 4) >> 4, pairs >> 4  # Each with its sign.
            codes = np.stack([low, high], axis=-1).reshape(len(pairs), -1)
            array = codes[:, : self._matrix_shape[axis]].swapaxes(axis, 1).reshape(self.integers.axes.shape)
        super()._take(array)

    def _fault_of(self, array: Array) -> str | None:
        return None


class CodesInColumns(Codes):
    """With 4 bits, a byte holds two neighbours of the first axis, as in Keras's `reverse_embeddings`."""

    _paired_axis = 0


class Scales(View):
    _part = property(lambda self: self.integers.scales)

    def _spec(self) -> Spec:
        axes, coding = self.integers.axes, self.integers.coding
        by_group = (axes.columns, coding.groups) if axes.is_table else (coding.groups, axes.columns)
        return Spec(by_group if coding.group else axes.scale_shape, "float32")

    def _shown(self) -> Array:
        values = panels.from_panels(self._part.numpy(), self.integers.axes.columns)
        return (values if self.integers.axes.is_table else values.T).reshape(self.shape)

    def _take(self, array: Array) -> None:
        axes = self.integers.axes
        values = array.reshape(axes.columns, -1) if axes.is_table else array.reshape(-1, axes.columns).T
        self._part.assign(panels.in_panels(values, fill=1))

    def _fault_of(self, array: Array) -> str | None:
        if not np.isfinite(array).all():
            return "finite scales"
        return None if self.integers.coding.group or array.all() else "scales other than zero, since they divide"


class Zeros(Scales):
    _part = property(lambda self: self.integers.zeros)

    def _spec(self) -> Spec:
        return Spec(super()._spec().shape, "int8")

    def _shown(self) -> Array:
        return (super()._shown() - self.integers.coding.middle).view("int8")

    def _take(self, array: Array) -> None:
        super()._take(array.view("uint8") + self.integers.coding.middle)

    def _fault_of(self, array: Array) -> str | None:
        return _out_of_range(array, self.integers.coding.middle)


class FloatZeros(Zeros):
    """As Keras has them in `reverse_embeddings_zero`."""

    def _spec(self) -> Spec:
        return Spec(super()._spec().shape, "float32")

    def _shown(self) -> Array:
        return super()._shown().astype("float32")

    def _take(self, array: Array) -> None:
        super()._take(array.astype("int8"))

    def _fault_of(self, array: Array) -> str | None:
        return super()._fault_of(array) if np.array_equal(array, np.rint(array)) else "whole zero points"


class Groups(View):
    """The group of each place in a column. Keras stores it, though it follows from the block size."""

    _part = property(lambda self: self.integers.zeros)

    def _spec(self) -> Spec:
        return Spec((self.integers.axes.depth,), "float32")

    def _shown(self) -> Array:
        return (np.arange(self.size) // self.integers.coding.group).astype("float32")

    def _take(self, array: Array) -> None:
        pass

    def _fault_of(self, array: Array) -> str | None:
        return None if np.array_equal(array, self._shown()) else "the groups of that block size"


def as_floats(weight: Variable) -> Spec:
    """What a weight is, or was before it was quantized."""
    return Spec(weight.integers.axes.shape, weight.integers.dtype) if isinstance(weight, Codes) else weight.spec


def _out_of_range(array: Array, middle: int) -> str | None:
    return None if -middle <= int(array.min()) and int(array.max()) < middle else f"values in [{-middle}, {middle})"

"""A form says how a matrix is held, and computes with it. A layer says only which axes of its weight are the rows."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from mila import dtypes, ops
from mila.backend.contracts.fused import ID_ADVICE
from mila.graph import Tensor, Variable, as_dtype, as_shape, primitives, value_of
from mila.graph.float8.linear import multiply
from mila.graph.scope import scope
from mila.ops import fused
from mila.quantizers.integers import Integers
from mila.quantizers.views import Codes


class Form(Protocol):
    def product(self, x: Tensor, bias: Variable | None, summed: int = 1) -> Tensor:
        """Sums over the last `summed` axes of `x` and the first ones of the weight."""

    def transposed_product(self, x: Tensor) -> Tensor:
        """(..., columns) -> (..., rows)."""

    def rows(self, ids: Tensor, **wording: str) -> Tensor:
        """`wording` is for the error about an id that has no row."""

    def dense(self) -> Tensor:
        """The whole weight as floats, not yet rounded to a compute dtype."""


@dataclass(frozen=True, eq=False)
class Plain:
    """An array of floats. A layer passes its binding in the place of the op."""

    weight: Variable | Tensor
    linear: Callable[..., Tensor] = fused.linear
    gather: Callable[..., Tensor] = primitives.gather

    def product(self, x: Tensor, bias: Variable | None, summed: int = 1) -> Tensor:
        x, weight, offset = as_dtype(x, self.weight.dtype), value_of(self.weight), value_of(bias)
        if weight.ndim == 2 and summed == 1:
            return multiply(x, weight, offset, self.linear)
        kept, new = x.shape[:-summed], weight.shape[summed:]
        rows, columns = math.prod(weight.shape[:summed]), math.prod(new)
        offset = None if offset is None else as_shape(offset, (columns,))
        x, weight = as_shape(x, (*kept, rows)), as_shape(weight, (rows, columns))
        return as_shape(multiply(x, weight, offset, self.linear), kept + new)

    def transposed_product(self, x: Tensor) -> Tensor:
        return ops.matmul(x, ops.transpose(self.weight))

    def rows(self, ids: Tensor, **wording: Any) -> Tensor:
        return self.gather(value_of(self.weight), ids, axis=0, **wording)

    def dense(self) -> Tensor:
        return self.weight.read() if isinstance(self.weight, Variable) else self.weight


@dataclass(frozen=True, eq=False)
class Scaled:
    """Integer codes and their scales. A table has each of its rows in a column of the matrix."""

    integers: Integers
    linear: Callable[..., Tensor] = fused.scaled_linear
    columns: Callable[..., Tensor] = fused.scaled_columns

    def product(self, x: Tensor, bias: Variable | None, summed: int = 1) -> Tensor:
        axes, offset, kept = self.integers.axes, value_of(bias), x.shape[:-summed]
        offset = None if offset is None else as_shape(offset, (axes.columns,))
        return as_shape(self._product(as_shape(x, (*kept, axes.depth)), offset), kept + axes.shape[summed:])

    def transposed_product(self, x: Tensor) -> Tensor:
        return self._product(x, None)

    def rows(self, ids: Tensor, **wording: str) -> Tensor:
        return self._columns(ids, scope.autocast or self.integers.dtype, **wording)

    def dense(self) -> Tensor:
        axes, wide = self.integers.axes, dtypes.accumulator(self.integers.dtype)
        columns = self._columns(ops.arange(axes.columns), wide, what="ids", advice=ID_ADVICE)
        weight: Tensor = columns if axes.is_table else axes.as_weight(columns.T)
        return weight

    def rounded(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        """The inputs of a product that sums over these axes, as the config wants them. Gradients pass as they are."""
        if (quantizer := self.integers.config.activation_quantizer) is None:
            return x
        wide = as_dtype(x, dtypes.accumulator(x.dtype))
        fixed = primitives.stop_gradient(wide)
        codes, scales = quantizer(fixed, axes)
        return as_dtype(as_dtype(codes, wide.dtype) / scales + (wide - fixed), x.dtype)

    def _product(self, x: Tensor, bias: Tensor | None) -> Tensor:
        x = self.rounded(as_dtype(x, scope.autocast or self.integers.dtype), [-1])
        return self.linear(x, *self._values(), bias, coding=self.integers.coding)

    def _columns(self, ids: Tensor, dtype: str, **wording: str) -> Tensor:
        return self.columns(ids, *self._values(), coding=self.integers.coding, dtype=dtype, **wording)

    def _values(self) -> tuple[Tensor, Tensor, Tensor | None]:
        return self.integers.codes.value, self.integers.scales.value, value_of(self.integers.zeros)


def form_of(weight: Variable) -> Form:
    return Scaled(weight.integers) if isinstance(weight, Codes) else Plain(weight)


@dataclass(frozen=True, eq=False)
class LowRank:
    """`base + scale * a @ b`, where `a` has all axes of the weight but the last, and `b` has that.

    Only `dense` computes the sum, whose gradient is as large as the weight.
    """

    base: Form
    a: Variable
    b: Variable
    scale: float

    def product(self, x: Tensor, bias: Variable | None, summed: int = 1) -> Tensor:
        return self.base.product(x, bias, summed) + self._widened(Plain(self.a).product(x, None, summed))

    def transposed_product(self, x: Tensor) -> Tensor:
        narrow = Plain(self.b).transposed_product(x) * self.scale
        return self.base.transposed_product(x) + Plain(self.a).transposed_product(narrow)

    def rows(self, ids: Tensor, **wording: str) -> Tensor:
        return self.base.rows(ids, **wording) + self._widened(Plain(self.a).rows(ids, **wording))

    def dense(self) -> Tensor:
        change = ops.matmul(self.a.read(), self.b.read()) * self.scale
        return as_dtype(self.base.dense(), change.dtype) + change

    def _widened(self, narrow: Tensor) -> Tensor:
        return Plain(self.b).product(narrow * self.scale, None)

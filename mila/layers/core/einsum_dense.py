"""A dense layer over any axes."""

import math
import re
from collections.abc import Sequence
from typing import Any

from mila import activations, initializers, ops
from mila.activations import ActivationLike
from mila.graph import Tensor, as_dtype, value_of
from mila.initializers import Filler, InitializerLike
from mila.layers.bindings import bound
from mila.layers.core.activation import activated
from mila.layers.layer import ConstraintLike, InputSpec, RegularizerLike, Shape
from mila.layers.lora.adaptable import Matrix
from mila.layers.lora.adapter import Adapter
from mila.layers.quantization.quantizable import INTEGERS, Quantizable
from mila.ops import fused
from mila.quantizers import QuantizationConfig
from mila.quantizers.forms import Scaled
from mila.quantizers.integers import Axes, Integers

__all__ = ["EinsumDense"]

_EQUATION = re.compile(r"(\.\.\.)?([a-zA-Z]+)(\.\.\.)?,([a-zA-Z]+)->(?(1)\.\.\.)([a-zA-Z]+)(?(3)\.\.\.)")


class EinsumDense(Quantizable):
    """`activation(einsum(equation, x, kernel) + bias)`, with a bias along the output's letters in `bias_axes`.

    `output_shape` leaves out the batch axis and any axes under `...`, and may have None for one that the input has.
    """

    kernel_initializer: Filler
    kernel = Matrix()
    _linear = bound(fused.linear, "kernel", "bias")
    _scaled_linear = bound(fused.scaled_linear, *INTEGERS, "bias")
    _fixed_settings = ("equation",)
    _elided = 0
    """How many axes were under `...` when it was built."""

    def __init__(
        self,
        equation: str,
        output_shape: int | Sequence[int | None],
        activation: ActivationLike = None,
        bias_axes: str | None = None,
        kernel_initializer: InitializerLike = "glorot_uniform",
        bias_initializer: InitializerLike = "zeros",
        kernel_regularizer: RegularizerLike = None,
        bias_regularizer: RegularizerLike = None,
        kernel_constraint: ConstraintLike = None,
        bias_constraint: ConstraintLike = None,
        lora_rank: int | None = None,
        lora_alpha: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(lora_rank=lora_rank, lora_alpha=lora_alpha, **kwargs)
        self.equation = equation
        self.output_shape = tuple(output_shape) if isinstance(output_shape, Sequence) else (output_shape,)
        self.activation = activations.get(activation)
        self.bias_axes = bias_axes
        self._configure("kernel", kernel_initializer, kernel_regularizer, kernel_constraint)
        self._configure("bias", bias_initializer, bias_regularizer, bias_constraint)
        match = _EQUATION.fullmatch(equation.replace(" ", ""))
        if not match or (match[1] and match[3]):
            raise ValueError(
                f"{self._owner} needs an `equation` like 'ab,bc->ac', '...b,bc->...c' or 'ab...,bc->ac...', "
                f"but got {equation!r}."
            )
        self._letters: tuple[str, str, str] = match[2], match[4], match[5]
        self._open_start, self._open_end = bool(match[1]), bool(match[3])
        """Whether `...` comes before the letters of the input, or after them."""

    def build(self, input_shape: Shape) -> None:
        inputs, kernel, outputs = self._letters
        sizes, elided = self._sizes(input_shape), len(input_shape) - len(inputs)
        self.kernel = self._add_configured("kernel", [sizes[c] for c in kernel], initializer=self._first_kernel)
        self.bias = None
        if self.bias_axes:
            start = min(map(outputs.index, self.bias_axes))
            shape = [sizes[c] if c in self.bias_axes else 1 for c in outputs[start:]]
            trailing = [1] * elided if self._open_end else []
            self.bias = self._add_configured("bias", shape + trailing)
        self._elided = elided
        first = -len(inputs) if self._open_start else 0
        self.input_spec = InputSpec(
            ndim=None if self._open_start else len(input_shape),
            axes={first + axis: sizes[c] for axis, c in enumerate(inputs) if c in kernel},
        )

    def _sizes(self, input_shape: Shape) -> dict[str, Any]:
        """The size of each letter."""
        inputs, kernel, outputs = self._letters
        elided = len(input_shape) - len(inputs)
        stated = outputs if self._open_start else outputs[1:]
        sizes = dict(zip(inputs, input_shape[elided if self._open_start else 0 :], strict=False))
        wanted = {c: size for c, size in zip(stated, self.output_shape, strict=False) if size is not None}
        if (
            elided < 0
            or (elided and not (self._open_start or self._open_end))
            or len(self.output_shape) < len(stated)
            or any(sizes.get(c) not in (None, size) for c, size in wanted.items())
            or not set(kernel + outputs) <= {*sizes, *wanted}
            or not set(self.bias_axes or "") <= set(outputs)
        ):
            raise ValueError(
                f"{self._owner} cannot apply '{self.equation}' to shape {input_shape} with output_shape="
                f"{self.output_shape} and bias_axes={self.bias_axes!r}. Each letter needs one size."
            )
        return sizes | wanted

    def _first_kernel(self, shape: Shape, dtype: str) -> Any:
        """An initializer that scales by the numbers of inputs and outputs sees the summed and the new axes as two."""
        if not isinstance(self.kernel_initializer, initializers.VarianceScaling):
            return self.kernel_initializer(shape, dtype=dtype)
        inputs, kernel, outputs = self._letters
        summed = math.prod(size for c, size in zip(kernel, shape, strict=True) if c not in outputs)
        new = math.prod(size for c, size in zip(kernel, shape, strict=True) if c not in inputs)
        return self.kernel_initializer((math.prod(shape) // (summed * new), summed, new), dtype=dtype).reshape(shape)

    def call(self, inputs: Tensor) -> Tensor:
        if summed := self._trailing_sum():
            form = Adapter(self).form(linear=self._linear.apply)
            return activated(self.activation, form.product(inputs, self.bias, summed))
        kernel, bias = value_of(self.kernel), value_of(self.bias)
        x = as_dtype(inputs, kernel.dtype)
        if Adapter(self).integers is not None:
            x = self._quantized_form().rounded(x, self._summed_axes())
        y = ops.einsum(self.equation, x, kernel)
        return activated(self.activation, y if bias is None else y + bias)

    def _trailing_sum(self) -> int:
        """How many axes are summed over, if the equation is a plain product on the last axes, and else 0."""
        inputs, kernel, outputs = self._letters
        count = sum(c in inputs for c in kernel)
        summed, new = kernel[:count], kernel[count:]
        plain = not self._open_end and inputs.endswith(summed) and outputs == inputs.removesuffix(summed) + new
        is_factored = bool(new) or not self.lora_enabled  # An adapter needs the kernel's last axis to be a new one.
        return count if plain and is_factored and set(self.bias_axes or new) == set(new) else 0

    def _summed_axes(self) -> list[int]:
        """Of the input."""
        inputs, _, outputs = self._letters
        first = -len(inputs) if self._open_start else 0
        return [first + axis for axis, c in enumerate(inputs) if c not in outputs]

    def _scaled(self, integers: Integers) -> Scaled:
        return Scaled(integers, linear=self._scaled_linear.apply)

    def _matrix_axes(self, config: QuantizationConfig) -> Axes:
        """As in Keras, int8 has a scale for each output, and int4 reshapes the kernel in any order of its axes."""
        _, kernel, outputs = self._letters
        shape = Adapter(self).shape
        summed = [axis for axis, c in enumerate(kernel) if c not in outputs]
        depth = math.prod(shape[axis] for axis in summed)
        if config.bits == 4:
            return Axes(shape, tuple(range(len(shape))), depth, (math.prod(shape) // depth,))
        order = *summed, *(kernel.index(c) for c in outputs if c in kernel)
        sizes = dict(zip(kernel, shape, strict=True))
        stated, elided = tuple(sizes.get(c, 1) for c in outputs), (1,) * self._elided
        return Axes(shape, order, depth, elided + stated if self._open_start else stated + elided)

"""The activations that follow a product, as regions inside that product's operation."""

import math
from collections.abc import Callable
from typing import Any

from mila.backend.core import Buffer, Operation
from mila.backend.portable.regions import Kernels, WithRowSums, enqueue_map
from mila.backend.regions import Builder, Walk
from mila.backend.regions.region import Expression

_LINEAR = 2 * math.sqrt(2 / math.pi)
_CUBIC = 0.044715 * _LINEAR


def gelu_gate(x: Any, approximate: bool, apply: Callable[[str, Any], Any]) -> Any:
    """The factor by which GELU multiplies `x`, for tensors or for a region's values. (1 + tanh u) / 2 is σ(2u)."""
    if approximate:
        return apply("sigmoid", x * (x * x * _CUBIC + _LINEAR))
    return apply("erf", x * math.sqrt(0.5)) * 0.5 + 0.5


def gelu_slope(x: Any, approximate: bool, apply: Callable[[str, Any], Any]) -> Any:
    gate = gelu_gate(x, approximate, apply)
    if approximate:
        return gate + x * gate * (1 - gate) * (x * x * (3 * _CUBIC) + _LINEAR)
    return gate + x * apply("exp", x * x * -0.5) * (2 * math.pi) ** -0.5


def _apply(function: str, x: Expression) -> Expression:
    return x.apply(function)


def gelu_kernels(operation: Operation[Any], size: int, dtype: str, approximate: bool) -> Kernels:
    code = Builder(size)
    x = Expression.loaded(code, 0, dtype)
    code.store(0, code.apply("cast", dtype, (x * gelu_gate(x, approximate, _apply)).number))
    return Kernels(operation, code.region(), 1, 1)


def enqueue_epilogue(out: Buffer, cols: int, bias: Buffer | None, activation: str, argument: Buffer | None) -> None:
    """`out = activation(out + bias)`, for `"RELU"`, the tanh form of `"GELU"`, or `""`. `argument` gets the sum."""
    code = Builder(out.size)
    x = Expression.loaded(code, 0, out.dtype)
    if bias:
        x += Expression.loaded(code, 1, bias.dtype, Walk.broadcast((cols,), (out.size // cols, cols)))
    if argument:
        code.store(1, code.apply("cast", argument.dtype, x.number))
    if activation == "RELU":
        x = x.apply("maximum", 0.0)
    elif activation == "GELU":
        x *= gelu_gate(x, True, _apply)
    code.store(0, code.apply("cast", out.dtype, x.number))
    enqueue_map(code.region(), [out, argument] if argument else [out], [out, bias] if bias else [out])


class ActivationGradient:
    """The gradient ahead of a ReLU, from its result, or of a GELU, from its argument. The bias's is its sum."""

    def __init__(self, operation: Operation[Any], rows: int, cols: int, dtype: str, gelu: bool | None = None) -> None:
        """`gelu` says whether that is approximate."""
        code = Builder(rows * cols)
        dy, kept = (Expression.loaded(code, number, dtype) for number in range(2))
        if gelu is None:
            zero = code.constant(0, "float32")
            gradient = code.apply("where", "float32", code.apply("less", "bool", zero, kept.number), dy.number, zero)
        else:
            gradient = (dy * gelu_slope(kept, gelu, _apply)).number
        code.store(0, code.apply("cast", dtype, gradient))
        self.result = operation.scratch((rows, cols), dtype)
        self._kernels = WithRowSums(operation, code, gradient, cols, outputs=1, inputs=2)

    def __call__(self, dbias: Buffer | None, dy: Buffer, kept: Buffer) -> Buffer:
        self._kernels([self.result], [dy, kept], dbias)
        return self.result

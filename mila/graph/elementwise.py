"""The elementwise primitives and their gradient rules. Operands broadcast, and have one dtype unless said otherwise."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from mila import dtypes
from mila.backend.contracts.primitives import broadcast_shapes
from mila.backend.core import Spec
from mila.backend.core.contract import Contract
from mila.backend.regions import Builder, Region, Walk
from mila.graph.regions import Fusible, Kinds
from mila.graph.tensor import Node, Tensor

_SCALARS = {dtype: Spec((), dtype) for dtype in dtypes.NUMPY}


class Elementwise(Fusible):
    pointwise = True

    def __init__(self, name: str, gives: str | None = None, *, function: str = "", moves: bool = False) -> None:
        def infer(*inputs: Spec, dtype: str | None = None, shape: tuple[int, ...] | None = None) -> Spec:
            whole = broadcast_shapes(*[x.shape for x in inputs], shape or ())
            if shape is not None and whole != shape:
                raise ValueError(f"Cannot broadcast shape {whole} to {shape}.")
            return Spec(whole, dtype or gives or inputs[-1].dtype)

        super().__init__(Contract(infer), moves=moves, name=name)
        self.function = function or name

    def alone(self, kinds: Kinds, **settings: Any) -> Region:
        *inputs, (shape, dtype) = kinds
        code = Builder(math.prod(shape))
        loads = [code.load(slot, x[1], Walk.broadcast(x[0], shape)) for slot, x in enumerate(inputs)]
        code.store(0, code.apply(self.function, dtype, *loads) if loads else code.index(code.whole))
        return code.region()

    def derivative(self, *partials: Callable[..., Tensor] | None) -> "Elementwise":
        """Sets the rule from one function `(dy, y, *inputs)` for each input."""

        def pull_back(node: Node, arriving: list[Tensor], wanted: list[bool], _: object) -> list[Tensor | None]:
            values = *arriving, *node.outputs, *node.inputs
            return [
                partial(*values) if partial and want else None for partial, want in zip(partials, wanted, strict=True)
            ]

        self.pull_back = pull_back
        return self


def scalar(value: float, dtype: str) -> Tensor:
    x = Tensor(_SCALARS[dtype])
    x.host = np.array(value, dtypes.NUMPY[dtype])
    return x


def _share(wins: Tensor, ties: Tensor, dy: Tensor) -> Tensor:
    return where(wins, dy, where(ties, dy * 0.5, scalar(0, dy.dtype)))


def _unless(condition: Tensor, x: Tensor) -> Tensor:
    return where(condition, scalar(0, x.dtype), x)


cast = Elementwise("cast", moves=True).derivative(lambda dy, y, x: dy)
broadcast = Elementwise("broadcast", function="cast").derivative(lambda dy, y, x: dy)
where = Elementwise("where").derivative(
    None, lambda dy, y, chosen, a, b: _unless(~chosen, dy), lambda dy, y, chosen, a, b: _unless(chosen, dy)
)

add = Elementwise("add").derivative(lambda dy, y, a, b: dy, lambda dy, y, a, b: dy)
subtract = Elementwise("subtract").derivative(lambda dy, y, a, b: dy, lambda dy, y, a, b: -dy)
multiply = Elementwise("multiply").derivative(lambda dy, y, a, b: dy * b, lambda dy, y, a, b: dy * a)
divide = Elementwise("divide").derivative(lambda dy, y, a, b: dy / b, lambda dy, y, a, b: -(dy / b) * y)
floor_divide = Elementwise("floor_divide")
mod = Elementwise("mod").derivative(lambda dy, y, a, b: dy, lambda dy, y, a, b: -dy * (a // b))
power = Elementwise("power").derivative(
    lambda dy, y, a, b: _unless(b == 0, dy * b * a ** (b - 1)), lambda dy, y, a, b: _unless(a == 0, dy * y * log(a))
)
maximum = Elementwise("maximum").derivative(
    lambda dy, y, a, b: _share(a > b, a == b, dy), lambda dy, y, a, b: _share(b > a, a == b, dy)
)
minimum = Elementwise("minimum").derivative(
    lambda dy, y, a, b: _share(a < b, a == b, dy), lambda dy, y, a, b: _share(b < a, a == b, dy)
)
arctan2 = Elementwise("arctan2").derivative(
    lambda dy, y, a, b: dy * b / (a * a + b * b), lambda dy, y, a, b: -dy * a / (a * a + b * b)
)

negative = Elementwise("negative").derivative(lambda dy, y, x: -dy)
absolute = Elementwise("absolute").derivative(lambda dy, y, x: where(x < 0, -dy, dy))
exp = Elementwise("exp").derivative(lambda dy, y, x: dy * y)
expm1 = Elementwise("expm1").derivative(lambda dy, y, x: dy * (y + 1))
log: Elementwise = Elementwise("log").derivative(lambda dy, y, x: dy / x)
log1p = Elementwise("log1p").derivative(lambda dy, y, x: dy / (x + 1))
sqrt = Elementwise("sqrt").derivative(lambda dy, y, x: dy * 0.5 / y)
tanh = Elementwise("tanh").derivative(lambda dy, y, x: dy * (1 - y * y))
sigmoid = Elementwise("sigmoid").derivative(lambda dy, y, x: dy * y * (1 - y))
erf = Elementwise("erf").derivative(lambda dy, y, x: dy * (2 / math.sqrt(math.pi)) * exp(-x * x))
erfc = Elementwise("erfc").derivative(lambda dy, y, x: dy * (-2 / math.sqrt(math.pi)) * exp(-x * x))
sin: Elementwise = Elementwise("sin").derivative(lambda dy, y, x: dy * cos(x))
cos: Elementwise = Elementwise("cos").derivative(lambda dy, y, x: -dy * sin(x))
floor, ceil, round = (Elementwise(name) for name in ("floor", "ceil", "round"))

equal, not_equal, less, less_equal = (
    Elementwise(name, "bool") for name in ("equal", "not_equal", "less", "less_equal")
)
logical_and, logical_or, logical_not = (Elementwise(f"logical_{name}") for name in ("and", "or", "not"))
bitwise_and, bitwise_or, bitwise_xor = (Elementwise(f"bitwise_{name}") for name in ("and", "or", "xor"))
left_shift, right_shift = Elementwise("left_shift"), Elementwise("right_shift")
"""By fewer places than the integers have bits. A shift to the right keeps the sign."""

index = Elementwise("index", "int32")
"""`index(shape=...)` numbers the elements in row-major order, wrapping around at 2³¹."""
scramble = Elementwise("scramble")
"""Turns an int64 counter into a key: the output of SplitMix64 after that many steps."""
uniform = Elementwise("uniform", "float32")
"""`uniform(key, index)`, for a scalar key, is a multiple of 2⁻²⁴ in [0, 1), the same on every device."""

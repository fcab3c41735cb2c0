"""The elementwise primitives, each as a loop from `first` to `last`.

Most are scalar code that LLVM vectorizes. Those in `ON_VECTORS` take their float32 path through `maths`.
"""

import math
from typing import Any

import numpy as np

from mila import dtypes
from mila.backend.cpu.codegen import maths
from mila.backend.cpu.codegen.kernel import helper, kernel
from mila.backend.cpu.codegen.pointers import Floats, Ints, Pointer
from mila.backend.cpu.codegen.vectors import LANES, load, store


@helper
def _scramble(counter: int) -> int:
    z = np.uint64(counter) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(z ^ (z >> np.uint64(31)))  # type: ignore[return-value]


_DEFINITIONS: dict[str, Any] = {
    "cast": lambda x: x,
    "where": lambda chosen, a, b: a if chosen else b,
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: a * b,
    "divide": lambda a, b: a / b,
    "floor_divide": lambda a, b: a // b,
    "mod": lambda a, b: a % b,
    "power": lambda a, b: a * a if b == 2 else a**b,
    "maximum": lambda a, b: a if (a > b) | (a != a) else b,
    "minimum": lambda a, b: a if (a < b) | (a != a) else b,
    "arctan2": lambda a, b: math.atan2(a, b),
    "negative": lambda x: -x,
    "absolute": lambda x: abs(x),
    "exp": lambda x: math.exp(x),
    "expm1": lambda x: math.expm1(x),
    "log": lambda x: math.log(x),
    "log1p": lambda x: math.log1p(x),
    "sqrt": lambda x: math.sqrt(x),
    "tanh": lambda x: math.tanh(x),
    "erf": lambda x: math.erf(x),
    "sin": lambda x: math.sin(x),
    "cos": lambda x: math.cos(x),
    "floor": lambda x: np.floor(x),
    "ceil": lambda x: np.ceil(x),
    "round": lambda x: np.rint(x),
    "equal": lambda a, b: a == b,
    "not_equal": lambda a, b: a != b,
    "less": lambda a, b: a < b,
    "less_equal": lambda a, b: a <= b,
    "logical_and": lambda a, b: a & b,
    "logical_or": lambda a, b: a | b,
    "logical_not": lambda x: not x,
}
ON_SCALARS = {name: helper(function) for name, function in _DEFINITIONS.items()} | {"scramble": _scramble}
ON_VECTORS = {"exp": maths.exp, "tanh": maths.tanh, "erf": maths.erf}


@kernel
def _unary(function: Any, out: Pointer, x: Pointer, first: int, last: int) -> None:
    for i in range(first, last):
        out[i] = function(x[i])


@kernel
def _binary(function: Any, out: Pointer, a: Pointer, b: Pointer, first: int, last: int) -> None:
    for i in range(first, last):
        out[i] = function(a[i], b[i])


@kernel
def _ternary(function: Any, out: Pointer, a: Pointer, b: Pointer, c: Pointer, first: int, last: int) -> None:
    for i in range(first, last):
        out[i] = function(a[i], b[i], c[i])


@kernel
def _on_vectors(function: Any, out: Floats, x: Floats, first: int, last: int) -> None:
    for i in range(first, last, LANES):
        store(out, i, function(load(x, i, last - i)), last - i)


@kernel
def _index(out: Ints, first: int, last: int) -> None:
    for i in range(first, last):
        out[i] = i


@kernel
def _uniform(out: Floats, key: Ints, index: Ints, first: int, last: int) -> None:
    """One key serves a whole tensor."""
    for i in range(first, last, LANES):
        store(out, i, maths.uniform_at(key[first], load(index, i, last - i)), last - i)


def loop_for(function: str, dtype: str, operands: int) -> tuple[Any, ...]:
    """The kernel of a function, and its arguments before the output and operands."""
    if function in ("index", "uniform"):
        return (_index if function == "index" else _uniform,)
    if function in ON_VECTORS and dtypes.accumulator(dtype) == "float32":
        return _on_vectors, ON_VECTORS[function]
    return (_unary, _binary, _ternary)[operands - 1], ON_SCALARS[function]

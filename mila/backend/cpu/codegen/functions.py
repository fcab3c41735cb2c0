"""The elementwise functions that have no vector code for some dtype. Regions call these loops through a pointer."""

import math
from typing import Any

from mila.backend.cpu.codegen.kernel import helper, kernel
from mila.backend.cpu.codegen.pointers import Pointer

_DEFINITIONS: dict[str, Any] = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: a * b,
    "floor_divide": lambda a, b: a // b,
    "mod": lambda a, b: a % b,
    "power": lambda a, b: a * a if b == 2 else a**b,
    "arctan2": lambda a, b: math.atan2(a, b),
    "negative": lambda x: -x,
    "absolute": lambda x: abs(x),
    "exp": lambda x: math.exp(x),
    "expm1": lambda x: math.expm1(x),
    "log": lambda x: math.log(x),
    "log1p": lambda x: math.log1p(x),
    "sigmoid": lambda x: 1 / (1 + math.exp(-x)),
    "tanh": lambda x: math.tanh(x),
    "erf": lambda x: math.erf(x),
    "erfc": lambda x: math.erfc(x),
    "sin": lambda x: math.sin(x),
    "cos": lambda x: math.cos(x),
}
ON_SCALARS = {name: helper(function) for name, function in _DEFINITIONS.items()}


@kernel
def _unary(function: Any, out: Pointer, x: Pointer, first: int, last: int) -> None:
    for i in range(first, last):
        out[i] = function(x[i])


@kernel
def _binary(function: Any, out: Pointer, a: Pointer, b: Pointer, first: int, last: int) -> None:
    for i in range(first, last):
        out[i] = function(a[i], b[i])


LOOPS = {1: _unary, 2: _binary}
"""By the number of operands."""

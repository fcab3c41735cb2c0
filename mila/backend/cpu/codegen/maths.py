"""Functions of vectors for Numba's kernels, which would compute them one lane at a time."""

from collections.abc import Callable
from typing import Any

from numba import types

from mila.backend.cpu.codegen import formulas
from mila.backend.cpu.codegen.kernel import helper
from mila.backend.cpu.codegen.pointers import builtin
from mila.backend.cpu.codegen.values import Value, spread
from mila.backend.cpu.codegen.vectors import REALS, Vector, lane_numbers


def _for_kernels(formula: Callable[[Value], Value]) -> Any:
    def generate(builder: Any, context: Any, signature: Any, x: Any) -> Any:
        return formula(Value(builder, x, "float32")).ir

    generate.__name__ = formula.__name__
    return builtin(lambda x: REALS)(generate)


exp, sigmoid, tanh, erf = map(_for_kernels, (formulas.exp, formulas.sigmoid, formulas.tanh, formulas.erf))


@builtin(lambda key, indices: REALS)
def uniform_at(builder: Any, context: Any, signature: Any, key: Any, indices: Any) -> Any:
    """The `uniform` primitive."""
    keys = spread(builder, context.cast(builder, key, signature.args[0], types.int64), 1)
    return formulas.uniform(Value(builder, keys, "int64"), Value(builder, indices, "int32")).ir


@helper
def uniform(key: int, index: int) -> Vector:
    """The `uniform` primitive, from this index on."""
    return uniform_at(key, lane_numbers() + index)

"""The entry point of a user's kernel, which sees NumPy arrays, may allocate and may raise.

Its first word is the address of a Python function that takes an exception. The arguments follow, in Numba's layout.
"""

import struct
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, is_jitted
from numpy.typing import NDArray

from mila import dtypes
from mila.backend.core import Spec, ceil_div
from mila.backend.cpu.codegen.native import jit_enabled

_LIKE_PYTHON = {"boundscheck": True, "error_model": "numpy"}
_KEPT_OPTIONS = ("boundscheck", "error_model", "fastmath")
"""Not `parallel`, since the team's threads already share the range."""


def takes(function: Any, arrays: Sequence[Spec]) -> bool:
    """Numba has no 16-bit floats. It compiles a function for any other dtypes, unless that was given signatures."""
    found = [x.dtype for x in arrays]
    if is_jitted(function) and not function._can_compile:
        stated = ([str(x.dtype) for x in each if isinstance(x, types.Array)] for each in function.signatures)
        return found in stated
    return set(found).isdisjoint(dtypes.HALVES)


def kinds_of(outputs: Sequence[Spec], inputs: Sequence[Spec], numbers: Sequence[float]) -> tuple[Any, ...]:
    def array(x: Spec, readonly: bool) -> Any:
        return types.Array(numba.from_dtype(dtypes.NUMPY[x.dtype]), x.ndim, "C", readonly)

    scalars = (types.float32 if isinstance(x, float) else types.int64 for x in numbers)
    return (*(array(x, False) for x in outputs), *(array(x, True) for x in inputs), *scalars)


def words_of(argument: NDArray[Any] | float) -> list[int]:
    if isinstance(argument, np.ndarray):
        no_owner = 0, 0
        return [*no_owner, argument.size, argument.itemsize, argument.ctypes.data, *argument.shape, *argument.strides]
    return [int.from_bytes(struct.pack("f", argument), sys.byteorder) if isinstance(argument, float) else int(argument)]


@jit_enabled()
def compile_entry(function: Any, kinds: tuple[Any, ...]) -> Any:
    """A `cfunc` that calls the function with arguments of these kinds, and then with its range."""
    options = _LIKE_PYTHON
    if is_jitted(function):
        options = {name: value for name, value in function.targetoptions.items() if name in _KEPT_OPTIONS}
        options, function = options | {"locals": function.locals}, function.py_func
    (compiled,) = numba.njit([(*kinds, types.int64, types.int64)], **options)(function).overloads.values()

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        words, *range_ = arguments
        layout = [context.get_value_type(kind) for kind in (types.pyobject, *kinds)]
        report, *values = _unpacked(context, builder, words, layout)
        context.add_linking_libs([compiled.library])
        status, _ = context.call_internal_no_propagate(builder, compiled.fndesc, compiled.signature, values + range_)
        with cgutils.if_unlikely(builder, status.is_error):
            _report_exception(context, builder, status, report)
        return context.get_dummy_value()

    call: Callable[..., None] = intrinsic(lambda _, words, first, last: (types.none(words, first, last), generate))
    convention = types.void(types.CPointer(types.int64), types.int64, types.int64, types.int64)
    return numba.cfunc(convention)(lambda words, first, last, thread: call(words, first, last))


def _unpacked(context: Any, builder: Any, words: Any, layout: list[Any]) -> list[Any]:
    """Each value starts on a word."""
    values, position = [], 0
    for kind in layout:
        values.append(builder.load(builder.bitcast(cgutils.gep(builder, words, position), kind.as_pointer())))
        position += ceil_div(context.get_abi_sizeof(kind), 8)
    return values


def _report_exception(context: Any, builder: Any, status: Any, report: Any) -> None:
    """Takes the GIL and calls `report(exception)`."""
    python = context.get_python_api(builder)
    held = python.gil_ensure()
    context.call_conv.raise_error(builder, python, status)
    places = [cgutils.alloca_once(builder, python.pyobj) for _ in ("type", "value", "traceback")]
    python.err_fetch(*places)
    prototype = ir.FunctionType(ir.VoidType(), [place.type for place in places])
    builder.call(cgutils.get_or_insert_function(builder.module, prototype, "PyErr_NormalizeException"), places)
    kind, value, traceback = map(builder.load, places)
    for reference in (python.call_function_objargs(report, [value]), kind, value, traceback):
        python.decref(reference)
    python.gil_release(held)

"""The part of cuBLASLt's C interface that products need, with the names and numbers of `cublasLt.h`.

NVIDIA's own bindings, nvmath-python, would bring a cuda-core that the packages on Colab refuse.
"""

import ctypes
import weakref
from ctypes import byref, c_int, c_int8, c_int64, c_size_t, c_uint32, c_uint64, c_void_p, sizeof
from functools import cache
from typing import Any

from cuda.pathfinder import load_nvidia_dynamic_lib

TYPES = {"float32": 0, "float64": 1, "float16": 2, "bfloat16": 14, "e4m3": 28, "e5m2": 29}
COMPUTE_TYPES = {"float32": 68, "float64": 70, "tf32": 77}
EPILOGUE_BITS = {"DEFAULT": 1, "RELU": 2, "BIAS": 4, "GELU": 32, "AUX": 128}
SCALE_OUTER_VEC_32F = 3
_NOT_SUPPORTED = 15
_HeuristicResult = c_uint64 * 12
"""It starts with the algorithm."""

_ATTRIBUTES: dict[str, dict[str, tuple[int, Any]]] = {
    "MatmulDesc": {
        "transa": (3, c_int),
        "transb": (4, c_int),
        "epilogue": (7, c_uint32),
        "bias_pointer": (8, c_void_p),
        "epilogue_aux_pointer": (11, c_void_p),
        "epilogue_aux_ld": (12, c_int64),
        "a_scale_pointer": (17, c_void_p),
        "b_scale_pointer": (18, c_void_p),
        "fast_accum": (25, c_int8),
        "a_scale_mode": (31, c_int),
        "b_scale_mode": (32, c_int),
    },
    "MatrixLayout": {"batch_count": (5, c_int), "strided_batch_offset": (6, c_int64)},
    "MatmulPreference": {
        "max_workspace_bytes": (1, c_uint64),
        "reduction_scheme_mask": (3, c_uint32),
        "min_alignment_a_bytes": (5, c_uint32),
        "min_alignment_b_bytes": (6, c_uint32),
        "min_alignment_c_bytes": (7, c_uint32),
        "min_alignment_d_bytes": (8, c_uint32),
    },
}
_PARAMETERS: dict[str, list[Any]] = {
    "Create": [c_void_p],
    "Matmul": [*[c_void_p] * 14, c_size_t, c_void_p],
    "MatmulAlgoGetHeuristic": [*[c_void_p] * 7, c_int, c_void_p, c_void_p],
    "MatmulDescCreate": [c_void_p, c_int, c_int],
    "MatrixLayoutCreate": [c_void_p, c_int, c_uint64, c_uint64, c_int64],
    "MatmulPreferenceCreate": [c_void_p],
    **{f"{kind}SetAttribute": [c_void_p, c_int, c_void_p, c_size_t] for kind in _ATTRIBUTES},
    **{f"{kind}Destroy": [c_void_p] for kind in _ATTRIBUTES},
}


class _NotSupportedError(RuntimeError):
    pass


@cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(load_nvidia_dynamic_lib("cublasLt").abs_path)
    library.cublasLtGetVersion.restype = c_size_t
    library.cublasLtGetStatusName.restype = ctypes.c_char_p
    return library


@cache
def _function(name: str) -> Any:
    """It raises if its status is not that of success."""

    def check(status: int, *_: Any) -> None:
        if status:
            error = _NotSupportedError if status == _NOT_SUPPORTED else RuntimeError
            raise error(f"cublasLt{name} failed with {_library().cublasLtGetStatusName(status).decode()}.")

    function: Any = _library()[f"cublasLt{name}"]
    function.argtypes, function.errcheck = _PARAMETERS[name], check
    return function


class Descriptor:
    """A "MatmulDesc", "MatrixLayout" or "MatmulPreference", from the arguments of its `Create` function."""

    def __init__(self, kind: str, *arguments: int) -> None:
        self._attributes, self._set = _ATTRIBUTES[kind], _function(f"{kind}SetAttribute")
        self._as_parameter_ = c_void_p()
        _function(f"{kind}Create")(byref(self._as_parameter_), *arguments)
        weakref.finalize(self, _function(f"{kind}Destroy"), self._as_parameter_).atexit = False

    def set(self, **attributes: int) -> None:
        for name, value in attributes.items():
            number, kind = self._attributes[name]
            self._set(self, number, byref(kind(value)), sizeof(kind))


@cache
def version() -> int:
    return int(_library().cublasLtGetVersion())


def create_handle() -> c_void_p:
    """For the calling thread's GPU."""
    handle = c_void_p()
    _function("Create")(byref(handle))
    return handle


def first_algorithm(handle: c_void_p, *descriptors: Descriptor) -> Any:
    """What the heuristic proposes for a product, its four layouts and a preference, or None."""
    result, found = _HeuristicResult(), c_int()
    try:
        _function("MatmulAlgoGetHeuristic")(handle, *descriptors, 1, result, byref(found))
    except _NotSupportedError:
        return None
    return result if found else None


def matmul(*arguments: Any) -> None:
    _function("Matmul")(*arguments)

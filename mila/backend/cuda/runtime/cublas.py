"""Matrix products through cuBLASLt. The algorithm is its first heuristic's, so every run gives the same bits."""

import math
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from nvmath.bindings import cublasLt as lt

from mila import dtypes
from mila.backend.core import ALIGNMENT, Buffer, Operation
from mila.backend.cuda.runtime.context import CudaContext
from mila.backend.cuda.runtime.tf32 import uses_tf32
from mila.backend.portable.activations import enqueue_epilogue

_TYPES = {"float32": 0, "float64": 1, "float16": 2, "bfloat16": 14, "e4m3": 28, "e5m2": 29}
_COMPUTE = {"float32": 68, "float64": 70, "tf32": 77}
_NOT_SUPPORTED = 15
_SUM_IN_COMPUTE_TYPE = 2
"""Partial products of a split depth are added in float32 and in a fixed order."""
_SHALLOW = 8192
"""Tensor cores sum products of 8-bit floats in about 14 bits. Deeper sums go through float32, which costs a tenth."""


class Matrix(NamedTuple):
    """A buffer with rows of `cols` elements, or its transpose."""

    buffer: Buffer
    cols: int
    transposed: bool = False


class Codes(NamedTuple):
    """A matrix of 8-bit floats, with one scale, or one for each row, or none."""

    buffer: Buffer
    format: str
    scales: Buffer | None

    @property
    def scaling(self) -> str:
        if self.scales is None:
            return ""
        return "rows" if self.scales.shape else "whole"


class _Problem(NamedTuple):
    sizes: tuple[int, int, int]
    batch: int
    dtypes: tuple[str, str]
    out_dtype: str
    compute: str
    a: tuple[int, bool]
    b: tuple[int, bool]
    out_cols: int
    scaling: str = ""
    """For 8-bit floats, whether there is a scale for the "whole" of each operand, or one for each of its "rows"."""
    epilogue: str = "DEFAULT"
    alignment: int = ALIGNMENT


class _Epilogue(NamedTuple):
    """What follows the product."""

    bias: Buffer | None = None
    activation: str = ""
    argument: Buffer | None = None

    @property
    def name(self) -> str:
        stages = {self.activation: self.activation, "AUX": self.argument, "BIAS": self.bias}
        return "_".join(stage for stage, is_given in stages.items() if is_given) or "DEFAULT"


def _set(setter: Any, target: int, attribute: Any, value: int, dtype: str) -> None:
    array = np.array([value], dtype)
    setter(target, attribute, array.ctypes.data, array.nbytes)


@cache
def _handle(context: CudaContext) -> int:
    context.activate()
    return int(lt.create())


class _Plan:
    """cuBLASLt is column-major, so a row-major `a @ b` is asked for as `bᵀ @ aᵀ`."""

    def __init__(self, context: CudaContext, problem: _Problem) -> None:
        rows, cols, depth = problem.sizes
        self._handle, self._problem, scale = _handle(context), problem, dtypes.accumulator(problem.out_dtype)
        self._scales = np.array([0, 1], scale)
        self._product = lt.matmul_desc_create(_COMPUTE[problem.compute], _TYPES[scale])
        self._describe("TRANSA", problem.b[1], "int32")
        self._describe("TRANSB", problem.a[1], "int32")
        self._describe("EPILOGUE", lt.Epilogue[problem.epilogue], "uint32")
        self._describe("EPILOGUE_AUX_LD", cols, "int64")
        if problem.dtypes[0] not in dtypes.FLOATS:
            self._describe("FAST_ACCUM", depth <= _SHALLOW, "int8")
        if problem.scaling == "rows":
            self._describe("A_SCALE_MODE", lt.MatmulMatrixScale.OUTER_VEC_32F, "int32")
            self._describe("B_SCALE_MODE", lt.MatmulMatrixScale.OUTER_VEC_32F, "int32")
        self._point_to(*[context.fault.address] * 4)
        self._b = self._layout(problem.dtypes[1], depth, cols, *problem.b)
        self._a = self._layout(problem.dtypes[0], rows, depth, *problem.a)
        self._out = self._layout(problem.out_dtype, rows, cols, problem.out_cols, False)
        self.algorithm = self._choose(context.queue.current.workspace.nbytes)
        """None if cuBLASLt has no kernel for the problem."""

    def _describe(self, attribute: str, value: int, dtype: str) -> None:
        _set(lt.matmul_desc_set_attribute, self._product, lt.MatmulDescAttribute[attribute], value, dtype)

    def _point_to(self, bias: int, argument: int, a_scales: int = 0, b_scales: int = 0) -> None:
        if "BIAS" in self._problem.epilogue:
            self._describe("BIAS_POINTER", bias, "uint64")
        if "AUX" in self._problem.epilogue:
            self._describe("EPILOGUE_AUX_POINTER", argument, "uint64")
        if self._problem.scaling:
            self._describe("A_SCALE_POINTER", b_scales, "uint64")
            self._describe("B_SCALE_POINTER", a_scales, "uint64")

    def _layout(self, dtype: str, rows: int, cols: int, stride: int, transposed: bool) -> int:
        layout = int(lt.matrix_layout_create(_TYPES[dtype], *((rows, cols) if transposed else (cols, rows)), stride))
        if self._problem.batch > 1:
            names = lt.MatrixLayoutAttribute
            _set(lt.matrix_layout_set_attribute, layout, names.BATCH_COUNT, self._problem.batch, "int32")
            _set(lt.matrix_layout_set_attribute, layout, names.STRIDED_BATCH_OFFSET, rows * cols, "int64")
        return layout

    def _choose(self, workspace_bytes: int) -> Any:
        preference, names = lt.matmul_preference_create(), lt.MatmulPreferenceAttribute
        prefer = partial(_set, lt.matmul_preference_set_attribute, preference)
        prefer(names.MAX_WORKSPACE_BYTES, workspace_bytes, "uint64")
        prefer(names.REDUCTION_SCHEME_MASK, _SUM_IN_COMPUTE_TYPE, "uint32")
        for operand in "ABCD":
            prefer(names[f"MIN_ALIGNMENT_{operand}_BYTES"], self._problem.alignment, "uint32")
        algorithm, found = np.zeros(1, lt.matmul_heuristic_result_dtype), np.zeros(1, "int32")
        layouts = self._b, self._a, self._out, self._out
        try:
            lt.matmul_algo_get_heuristic(
                self._handle, self._product, *layouts, preference, 1, algorithm.ctypes.data, found.ctypes.data
            )
        except lt.cuBLASLtError as error:
            if error.status != _NOT_SUPPORTED:
                raise
        finally:
            lt.matmul_preference_destroy(preference)
        return algorithm if found[0] else None

    def run(self, addresses: list[int], workspace: Buffer, stream: int) -> None:
        out, a, b, addend, *others = addresses
        self._point_to(*others)
        zero, one = self._scales.ctypes.data, self._scales[1:].ctypes.data
        operands = one, b, self._b, a, self._a, one if addend else zero, addend or out, self._out, out, self._out
        algorithm = self.algorithm.ctypes.data
        lt.matmul(self._handle, self._product, *operands, algorithm, workspace.address, workspace.nbytes, stream)

    def __del__(self, destroy: Any = lt.matmul_desc_destroy, destroy_layout: Any = lt.matrix_layout_destroy) -> None:
        destroy(self._product)
        for layout in (self._a, self._b, self._out):
            destroy_layout(layout)


_plan = lru_cache(maxsize=128)(_Plan)


def enqueue_product(
    operation: Operation[CudaContext],
    out: Buffer,
    a: Matrix,
    b: Matrix,
    sizes: tuple[int, int, int],
    *,
    batch: int = 1,
    out_cols: int = 0,
    bias: Buffer | None = None,
    activation: str = "",
    argument: Buffer | None = None,
    convolves: bool = False,
) -> None:
    """`out = activation(a @ b + out.addend + bias)`, for `sizes` (rows, cols, depth).

    `activation` is `"RELU"` or `"GELU"`, the tanh form, whose input goes to `argument` if that is given.
    `out_cols` is the length of the rows of `out`, where they are padded.
    """
    context = operation.context
    dtype = a.buffer.dtype
    tf32 = dtype == "float32" and uses_tf32(context, batch * math.prod(sizes), operation.training, convolves)
    compute = "tf32" if tf32 else dtypes.accumulator(dtype)
    problem = _Problem(sizes, batch, (dtype, dtype), out.dtype, compute, a[1:], b[1:], out_cols or sizes[1])
    _enqueue(context, problem, out, a.buffer, b.buffer, _Epilogue(bias, activation, argument))


def scales_rows(context: CudaContext) -> bool:
    """Whether it takes a scale for each row of 8-bit floats."""
    return context.architecture == 90 and _version() >= 120900


@cache
def _version() -> int:
    return int(lt.get_version())


def enqueue_float8_product(context: CudaContext, out: Buffer, a: Codes, b: Codes, bias: Buffer | None) -> None:
    """`out = a @ bᵀ + out.addend + bias`, the one layout in which tensor cores take 8-bit floats."""
    (rows, cols, _), depth = out.around(-1), b.buffer.shape[1]
    layouts = (depth, False), (depth, True), cols
    problem = _Problem((rows, cols, depth), 1, (a.format, b.format), out.dtype, "float32", *layouts, a.scaling)
    _enqueue(context, problem, out, a.buffer, b.buffer, _Epilogue(bias), a.scales, b.scales)


def _enqueue(
    context: CudaContext,
    problem: _Problem,
    out: Buffer,
    a: Buffer,
    b: Buffer,
    epilogue: _Epilogue,
    *scales: Buffer | None,
) -> None:
    """Which epilogues it has differs from GPU to GPU. One that it lacks follows the product as a region."""
    buffers = out, a, b, out.addend, epilogue.bias, epilogue.argument, *scales
    addresses, workspace = [x.address if x else 0 for x in buffers], context.queue.current.workspace
    plan = _plan(context, problem._replace(epilogue=epilogue.name, alignment=math.gcd(ALIGNMENT, *addresses)))
    if plan.algorithm is not None:
        context.queue.enqueue(lambda stream: plan.run(addresses, workspace, stream.ptr))
    elif any(epilogue):
        _enqueue(context, problem, out, a, b, _Epilogue(), *scales)
        enqueue_epilogue(out, problem.out_cols, *epilogue)
    else:
        raise RuntimeError(f"cuBLASLt {_version()} has no kernel for {problem} on the {context.model}. Upgrade it.")

"""Matrix products through cuBLASLt. The algorithm is its first heuristic's, so every run gives the same bits."""

import math
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from mila import dtypes
from mila.backend.core import ALIGNMENT, Buffer, Operation
from mila.backend.cuda.runtime import cublas_lt as lt
from mila.backend.cuda.runtime.context import CudaContext
from mila.backend.cuda.runtime.tf32 import uses_tf32
from mila.backend.portable.activations import enqueue_epilogue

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


@cache
def _handle(context: CudaContext) -> Any:
    context.activate()
    return lt.create_handle()


class _Plan:
    """cuBLASLt is column-major, so a row-major `a @ b` is asked for as `bᵀ @ aᵀ`."""

    def __init__(self, context: CudaContext, problem: _Problem) -> None:
        rows, cols, depth = problem.sizes
        self._handle, self._problem, scale = _handle(context), problem, dtypes.accumulator(problem.out_dtype)
        self._zero, self._one = (np.ctypeslib.as_ctypes(np.array([value], scale)) for value in (0, 1))
        epilogue = sum(lt.EPILOGUE_BITS[stage] for stage in problem.epilogue.split("_"))
        self._product = lt.Descriptor("MatmulDesc", lt.COMPUTE_TYPES[problem.compute], lt.TYPES[scale])
        self._product.set(transa=problem.b[1], transb=problem.a[1], epilogue=epilogue, epilogue_aux_ld=cols)
        if problem.dtypes[0] not in dtypes.FLOATS:
            self._product.set(fast_accum=depth <= _SHALLOW)
        if problem.scaling == "rows":
            self._product.set(a_scale_mode=lt.SCALE_OUTER_VEC_32F, b_scale_mode=lt.SCALE_OUTER_VEC_32F)
        self._point_to(*[context.fault.address] * 4)
        self._b = self._layout(problem.dtypes[1], depth, cols, *problem.b)
        self._a = self._layout(problem.dtypes[0], rows, depth, *problem.a)
        self._out = self._layout(problem.out_dtype, rows, cols, problem.out_cols, False)
        self.algorithm = self._choose(context.queue.current.workspace.nbytes)
        """None if cuBLASLt has no kernel for the problem."""

    def _point_to(self, bias: int, argument: int, a_scales: int = 0, b_scales: int = 0) -> None:
        if "BIAS" in self._problem.epilogue:
            self._product.set(bias_pointer=bias)
        if "AUX" in self._problem.epilogue:
            self._product.set(epilogue_aux_pointer=argument)
        if self._problem.scaling:
            self._product.set(a_scale_pointer=b_scales, b_scale_pointer=a_scales)

    def _layout(self, dtype: str, rows: int, cols: int, stride: int, transposed: bool) -> lt.Descriptor:
        shape = (rows, cols) if transposed else (cols, rows)
        layout = lt.Descriptor("MatrixLayout", lt.TYPES[dtype], *shape, stride)
        if self._problem.batch > 1:
            layout.set(batch_count=self._problem.batch, strided_batch_offset=rows * cols)
        return layout

    def _choose(self, workspace_bytes: int) -> Any:
        alignments = {f"min_alignment_{operand}_bytes": self._problem.alignment for operand in "abcd"}
        preference = lt.Descriptor("MatmulPreference")
        preference.set(max_workspace_bytes=workspace_bytes, reduction_scheme_mask=_SUM_IN_COMPUTE_TYPE, **alignments)
        return lt.first_algorithm(self._handle, self._product, self._b, self._a, self._out, self._out, preference)

    def run(self, addresses: list[int], workspace: Buffer, stream: int) -> None:
        out, a, b, addend, *others = addresses
        self._point_to(*others)
        beta = self._one if addend else self._zero
        operands = self._one, b, self._b, a, self._a, beta, addend or out, self._out, out, self._out
        lt.matmul(self._handle, self._product, *operands, self.algorithm, workspace.address, workspace.nbytes, stream)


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
    return context.architecture == 90 and lt.version() >= 120900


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
        raise RuntimeError(f"cuBLASLt {lt.version()} has no kernel for {problem} on the {context.model}. Upgrade it.")

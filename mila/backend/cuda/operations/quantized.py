"""Products with a matrix of codes. A few rows meet the codes themselves. More go to cuBLASLt, with a decoded copy."""

import math
from typing import Any

from mila.backend.contracts.quantized import PANEL, STEP, Coding
from mila.backend.core import Buffer, Operation, Spec, ceil_div, register
from mila.backend.core.operation import Range
from mila.backend.cuda.runtime.context import CudaContext
from mila.backend.cuda.runtime.cublas import Matrix, enqueue_product
from mila.backend.cuda.runtime.kernel import BLOCK, WARP
from mila.backend.portable.regions import sum_of_rows

_TILE, _MOST_ROWS = 8, 64
_WARPS_A_MULTIPROCESSOR = 16
"""A product is fastest when all of its blocks fit on the GPU at once."""


class _OnCodes(Operation[CudaContext]):
    coding: Coding

    @classmethod
    def supports(cls, context: CudaContext, *inputs: Any, **settings: Any) -> bool:
        return bool(settings["coding"].has_whole_steps) and settings.get("dtype") != "float64"

    def coded(self, *parts: Buffer | None) -> tuple[Any, ...]:
        coding = self.coding
        steps = coding.padded_depth // STEP
        return *parts, coding.depth, coding.columns, steps, coding.groups, coding.group_length // STEP

    def decode(self, out: Buffer, ids: Buffer | None, coded: tuple[Any, ...], columns: Range) -> None:
        (depth, _, bits, _), count = self.coding, out.size // self.coding.depth
        kernel = self.context.kernel("quantized.cu", "decode_columns", out.dtype, bits, depth % 8 == 0)
        kernel((ceil_div(count, PANEL), ceil_div(depth, BLOCK)), BLOCK, out, ids, count, coded, columns)


@register("scaled_linear", "cuda")
class ScaledLinear(_OnCodes):
    def build(
        self, x: Spec, codes: Spec, scales: Spec, zeros: Spec | None, bias: Spec | None, *, coding: Coding
    ) -> None:
        self.coding, self.rows = coding, x.size // coding.depth
        self.is_thin = self.rows <= _MOST_ROWS and (x.dtype == "float16" or self.context.supports("bfloat16"))
        if self.is_thin:
            multiprocessors, tiles = self.context.multiprocessors, 1 if self.rows <= _TILE else 2
            cols = 2 if coding.panels < multiprocessors else 4
            self.grid = ceil_div(coding.columns, _TILE * cols), ceil_div(self.rows, _TILE * tiles)
            at_once = _WARPS_A_MULTIPROCESSOR * multiprocessors // math.prod(self.grid)
            self.warps = next((warps for warps in (16, 8) if warps <= at_once), 4)
            group = coding.group_length // STEP if zeros else 0
            variant = x.dtype, coding.bits, group, coding.depth % 8 == 0, tiles, cols, self.warps
            self.kernel = self.context.kernel("quantized.cu", "multiply_coded", *variant)
        if self.training or not self.is_thin:
            self.weights = self.scratch((coding.columns, coding.depth), x.dtype)
        if self.training and bias:
            self.sum_rows = sum_of_rows(self, self.rows, coding.columns, x.dtype)

    def _decoded(self, transposed: bool) -> Matrix:
        self.decode(self.weights, None, self.coded(*self.parameters[:3]), Range(self.coding.columns, None, 0))
        return Matrix(self.weights, self.coding.depth, transposed)

    def forward(self, out: Buffer, x: Buffer) -> None:
        (*parts, bias), (depth, columns, *_) = self.parameters, self.coding
        if self.is_thin:
            self.kernel(self.grid, self.warps * WARP, out, out.addend, bias, x, self.rows, self.coded(*parts))
        else:
            enqueue_product(self, out, Matrix(x, depth), self._decoded(True), (self.rows, columns, depth), bias=bias)

    def backward(self, dx: Buffer | None, dout: Buffer) -> None:
        depth, columns, *_ = self.coding
        if dbias := self.gradients[3]:
            self.sum_rows(dbias, dout)
        if dx:
            enqueue_product(self, dx, Matrix(dout, columns), self._decoded(False), (self.rows, depth, columns))


@register("scaled_columns", "cuda")
class ScaledColumns(_OnCodes):
    def build(self, ids: Spec, *parts: Spec | None, coding: Coding, dtype: str, what: str, advice: str) -> None:
        self.coding, self.columns = coding, self.range_of(what, coding.columns, advice)

    def forward(self, out: Buffer, ids: Buffer, codes: Buffer, scales: Buffer, zeros: Buffer | None) -> None:
        self.decode(out, ids, self.coded(codes, scales, zeros), self.columns)

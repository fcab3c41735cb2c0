"""Products of 8-bit floats through cuBLASLt, and the kernels around them."""

from typing import Any

from mila import dtypes
from mila.backend.contracts.float8 import E5M2, MOST_TRANSPOSES, Format
from mila.backend.core import Buffer, Operation, Spec, ceil_div, register
from mila.backend.cuda.runtime import cublas
from mila.backend.cuda.runtime.context import CudaContext
from mila.backend.cuda.runtime.kernel import BLOCK

_TILE = 128


@register("float8_product", "cuda")
class Float8Product(Operation[CudaContext]):
    @classmethod
    def supports(
        cls, context: CudaContext, a: Spec, b: Spec, a_scales: Any, b_scales: Any, bias: Any, *, dtype: str, **_: Any
    ) -> bool:
        """For float32 results, cuBLASLt takes only a bias in bfloat16."""
        takes_scales = a_scales is None or not a_scales.shape or cublas.scales_rows(context)
        return takes_scales and (dtype in dtypes.HALVES or (dtype == "float32" and bias is None))

    def build(self, *inputs: Spec | None, formats: tuple[Format, Format], dtype: str) -> None:
        self.formats = formats

    def forward(self, out: Buffer, a: Buffer, b: Buffer, a_scales: Any, b_scales: Any, bias: Buffer | None) -> None:
        left, right = cublas.Codes(a, self.formats[0].name, a_scales), cublas.Codes(b, self.formats[1].name, b_scales)
        cublas.enqueue_float8_product(self.context, out, left, right, bias)


@register("float8_transpose", "cuda")
class Float8Transpose(Operation[CudaContext]):
    def build(self, *tensors: Spec, formats: tuple[Format, ...]) -> None:
        self.formats = formats
        self.kernel = self.context.kernel("float8.cu", "transpose_codes", MOST_TRANSPOSES)

    def forward(self, *buffers: Buffer) -> None:
        outputs, inputs = buffers[: 2 * len(self.formats)], buffers[2 * len(self.formats) :]
        jobs, tiles = [], 0
        for number, format in enumerate(self.formats):
            rows, cols = inputs[3 * number].shape
            tiles += ceil_div(rows, _TILE) * ceil_div(cols, _TILE)
            memory = *outputs[2 * number : 2 * number + 2], *inputs[3 * number : 3 * number + 3]
            jobs.append((*memory, rows, cols, format == E5M2, tiles))
        self.kernel(tiles, _TILE, (*jobs, *jobs[-1:] * (MOST_TRANSPOSES - len(jobs))))


@register("float8_record", "cuda")
class Float8Record(Operation[CudaContext]):
    def build(self, *tensors: Spec, formats: tuple[Format, ...]) -> None:
        self.formats = formats

    def forward(self, *buffers: Buffer) -> None:
        count = len(self.formats)
        scales, histories, peaks = buffers[: 2 * count : 2], buffers[1 : 2 * count : 2], buffers[2 * count :: 3]
        accounts = [
            (peak.address, scale.address, history.address, history.size, int(format.largest))
            for peak, scale, history, format in zip(peaks, scales, histories, self.formats, strict=True)
        ]
        kernel = self.context.kernel("float8.cu", "record_peaks", BLOCK)
        kernel(count, BLOCK, self.context.table_of(accounts), self.context.fault)

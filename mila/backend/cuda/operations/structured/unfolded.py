"""A convolution as one matrix product, with a row for each window."""

import math
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

from mila.backend.core import Buffer, Operation, Spec, round_up, strides
from mila.backend.cuda.runtime.context import CudaContext
from mila.backend.cuda.runtime.cublas import Matrix, enqueue_product
from mila.backend.cuda.runtime.kernel import pack_width

_FILE = "convolution.cu"
_CACHED_BYTES = 20 << 20


def _elements(kernel: Spec, out: Spec) -> int:
    return out.size // out.shape[-1] * math.prod(kernel.shape[:-1])


def takes(x: Spec, kernel: Spec, out: Spec, groups: int) -> bool:
    return groups == 1 and max(_elements(kernel, out), x.size) < 1 << 31


def is_cheap(x: Spec, kernel: Spec, out: Spec, groups: int) -> bool:
    """Whether the rows are no larger than the image or the result, or stay in the cache. cuDNN is slower there.

    It is far slower on the few channels of a first layer, whose rows may therefore be larger.
    """
    room = max(x.size, out.size * (3 if x.shape[-1] < 4 else 1), _CACHED_BYTES // x.itemsize)
    return takes(x, kernel, out, groups) and _elements(kernel, out) <= room


class Unfolded:
    def __init__(
        self, operation: Operation[CudaContext], x: Spec, kernel: Spec, out: Spec, settings: dict[str, Any]
    ) -> None:
        self.context, self.multiply = operation.context, partial(enqueue_product, operation, convolves=True)
        size, channels = kernel.shape[:-2], x.shape[-1]
        self.rows, self.filters, _ = out.around(-1)
        self.depth, self.pack = math.prod(kernel.shape[:-1]), 16 // x.itemsize
        self.is_plain = (
            math.prod(size) == 1 and set(settings["strides"]) == {1} and not any(map(any, settings["padding"]))
        )
        self.width = self.depth if self.is_plain else round_up(self.depth, self.pack)
        if self.is_plain:
            return
        befores = [before for before, _ in settings["padding"]]
        axes = zip(
            x.shape[1:-1], out.shape[1:-1], size, settings["strides"], befores, settings["dilation"], strict=True
        )
        self.unfolding = *[(1, 1, 1, 1, 0, 1)] * (5 - x.ndim), *axes, channels, self.depth, self.width
        *taps, channel = np.indices(kernel.shape[:-1]).reshape(x.ndim - 1, -1)
        distances, columns = np.transpose(taps) * settings["dilation"], np.zeros((self.width, 4), "int32")
        columns[: self.depth, : len(taps)] = distances[:, ::-1]
        columns[: self.depth, 3] = distances @ strides.contiguous(x.shape)[1:-1] + channel
        self.columns = np.ascontiguousarray(columns.reshape(-1, self.pack, 4).swapaxes(0, 1))
        shape = self.rows, self.width
        self.patches = operation.saved(shape, x.dtype) or operation.scratch(shape, x.dtype)
        if operation.training:
            self.dpatches = operation.scratch(shape, x.dtype)

    def forward(self, out: Buffer, x: Buffer, kernel: Buffer, bias: Buffer | None) -> None:
        if not self.is_plain:
            unfold = self.context.kernel(_FILE, "unfold", x.dtype, self.pack, x.shape[-1] % self.pack == 0)
            unfold.for_each(
                self.patches.size // self.pack, self.patches, x, self.context.from_numpy(self.columns), self.unfolding
            )
        operands = Matrix(x if self.is_plain else self.patches, self.width), Matrix(kernel, self.filters)
        self.multiply(out, *operands, (self.rows, self.filters, self.depth), bias=bias)

    def backward(self, dx: Buffer | None, dkernel: Buffer | None, dout: Buffer, x: Buffer, kernel: Buffer) -> None:
        if dkernel:
            with self.context.queue.lane(1) if dx else nullcontext():
                operands = Matrix(x if self.is_plain else self.patches, self.width, True), Matrix(dout, self.filters)
                self.multiply(dkernel, *operands, (self.depth, self.filters, self.rows))
        if dx:
            operands = Matrix(dout, self.filters), Matrix(kernel, self.filters, True)
            target, sizes = dx if self.is_plain else self.dpatches, (self.rows, self.depth, self.filters)
            self.multiply(target, *operands, sizes, out_cols=self.width)
        if dx and not self.is_plain:
            width = pack_width(x, x.shape[-1])
            fold = self.context.kernel(_FILE, "fold_patches", x.dtype, width)
            fold.for_each(dx.size // width, dx, dx.addend, self.dpatches, self.unfolding)
        self.context.queue.join(1)

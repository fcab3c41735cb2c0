"""Convolutions through cuDNN, whose fast kernels want the filters first: (F, *size, C), not Keras's (*size, C, F)."""

import math
from contextlib import nullcontext
from typing import Any, NamedTuple

from mila.backend.contracts.structured import Padding
from mila.backend.core import Buffer, Ints, Operation, Spec
from mila.backend.core import strides as walks
from mila.backend.cuda.runtime import copies, cudnn
from mila.backend.cuda.runtime.context import CudaContext
from mila.backend.cuda.runtime.tf32 import uses_tf32
from mila.backend.portable.regions import enqueue_function

_UNKNOWNS = {
    "result": ("conv_fprop", "image", "filters"),
    "image": ("conv_dgrad", "result", "filters"),
    "filters": ("conv_wgrad", "image", "result"),
}
"""For each of a convolution's three tensors, the function that gives it or its gradient from the other two."""


class Geometry(NamedTuple):
    image: Ints
    filters: Ints
    result: Ints
    strides: Ints
    padding: Padding
    dilation: Ints

    @classmethod
    def of(cls, image: Spec, kernel: Spec, result: Spec, settings: dict[str, Any]) -> "Geometry":
        """cuDNN has no convolution along one axis, so such a one gets a second axis of length 1."""
        extra = (1,) if image.ndim == 3 else ()
        shapes = image.shape, (kernel.shape[-1], *kernel.shape[:-1]), result.shape
        image_shape, filters, result_shape = ((shape[0], *extra, *shape[1:]) for shape in shapes)
        padding = ((0, 0),) * len(extra) + settings["padding"]
        return cls(
            image_shape, filters, result_shape, extra + settings["strides"], padding, extra + settings["dilation"]
        )

    def has_engines(self, context: CudaContext, dtype: str, training: bool = True) -> bool:
        return all(self.graphs(context, dtype, training).values())

    def graphs(self, context: CudaContext, dtype: str, training: bool) -> dict[str, Any]:
        """For each unknown, its graph, or None if cuDNN has no engine for it."""
        if min(map(min, self.padding)) < 0:
            return dict.fromkeys(_UNKNOWNS)
        tf32 = uses_tf32(context, math.prod(self.result[:-1] + self.filters), training, convolves=True)
        return {unknown: cudnn.graph_for(context, dtype, _describe, unknown, self, tf32=tf32) for unknown in _UNKNOWNS}


def _channels_last(shape: Ints) -> tuple[Ints, Ints]:
    steps = walks.contiguous(shape)
    return (shape[0], shape[-1], *shape[1:-1]), (steps[0], 1, *steps[1:-1])


def _describe(graph: cudnn.Graph, unknown: str, geometry: Geometry) -> None:
    function, *given = _UNKNOWNS[unknown]
    before, after = map(list, zip(*geometry.padding, strict=True))
    operands = [graph.input(*_channels_last(getattr(geometry, name))) for name in given]
    settings = {"stride": list(geometry.strides), "dilation": list(geometry.dilation)}
    result = getattr(graph.ops, function)(*operands, pre_padding=before, post_padding=after, **settings)
    graph.output(result, *_channels_last(getattr(geometry, unknown)))


class ThroughCudnn:
    """`gives` is `"result"` for a convolution, and `"image"` for a transposed one."""

    def __init__(self, operation: Operation[CudaContext], geometry: Geometry, gives: str) -> None:
        self.context, dtype, self.gives = operation.context, operation.dtype, gives
        self.takes = "image" if gives == "result" else "result"
        self.graphs = geometry.graphs(self.context, dtype, operation.training)
        self.count, self.taps, _ = Spec(geometry.filters, dtype).around(1, len(geometry.filters))
        self.filters = operation.saved(geometry.filters, dtype) or operation.scratch(geometry.filters, dtype)
        self.workspace = operation.scratch(
            (max(self.graphs[name].workspace_bytes for name in ("result", "image")),), "uint8"
        )
        if operation.training:
            self.dx = operation.scratch(getattr(geometry, self.takes), dtype)
            self.dfilters = operation.scratch(geometry.filters, dtype)
            self.side_workspace = operation.scratch((self.graphs["filters"].workspace_bytes,), "uint8")

    def forward(self, out: Buffer, x: Buffer, kernel: Buffer, bias: Buffer | None) -> Buffer | None:
        """Gives the bias that is still to be added."""
        copies.transpose(self.context, self.filters, kernel, self.taps, self.count)
        self.graphs[self.gives].run(self.workspace, x, self.filters, out)
        return bias

    def backward(self, dx: Buffer | None, dkernel: Buffer | None, dout: Buffer, x: Buffer, kernel: Buffer) -> None:
        if dkernel:
            with self.context.queue.lane(1) if dx else nullcontext():
                operands = (x, dout) if self.gives == "result" else (dout, x)
                self.graphs["filters"].run(self.side_workspace, *operands, self.dfilters)
                copies.transpose(self.context, dkernel, self.dfilters, self.count, self.taps)
        if dx:
            self.graphs[self.takes].run(self.workspace, dout, self.filters, self.dx if dx.addend else dx)
        if dx and dx.addend:
            enqueue_function("add", dx, self.dx, dx.addend)
        self.context.queue.join(1)

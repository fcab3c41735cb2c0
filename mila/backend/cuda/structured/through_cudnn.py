"""Convolutions through cuDNN, whose fast kernels want the filters first: (F, *size, C) where Keras has (*size, C, F)."""

from contextlib import nullcontext
from typing import Any, NamedTuple

from mila.backend import strides as walks
from mila.backend.buffer import Buffer, Spec
from mila.backend.contract import CONTRACTS
from mila.backend.contracts.structured import Padding
from mila.backend.cuda import copies, cudnn
from mila.backend.cuda.activations import ActivationGradient
from mila.backend.cuda.context import CudaContext
from mila.backend.cuda.elementwise import add
from mila.backend.cuda.kernel import pack_width
from mila.backend.cuda.reductions import ColumnSums
from mila.backend.operation import Operation, register
from mila.backend.policy import get_context
from mila.backend.strides import Ints


class _Geometry(NamedTuple):
    image: Ints
    filters: Ints
    result: Ints
    strides: Ints
    padding: Padding
    dilation: Ints

    @classmethod
    def of(cls, image: Spec, kernel: Spec, result: Spec, settings: dict[str, Any]) -> "_Geometry":
        """cuDNN has no convolution along one axis, so such a one gets a second axis of length 1."""
        extra = (1,) if image.ndim == 3 else ()
        shapes = image.shape, (kernel.shape[-1], *kernel.shape[:-1]), result.shape
        image_shape, filters, result_shape = ((shape[0], *extra, *shape[1:]) for shape in shapes)
        padding = ((0, 0),) * len(extra) + settings["padding"]
        return cls(
            image_shape, filters, result_shape, extra + settings["strides"], padding, extra + settings["dilation"]
        )


def _channels_last(shape: Ints) -> tuple[Ints, Ints]:
    steps = walks.contiguous(shape)
    return (shape[0], shape[-1], *shape[1:-1]), (steps[0], 1, *steps[1:-1])


_UNKNOWNS = {
    "result": ("conv_fprop", "image", "filters"),
    "image": ("conv_dgrad", "result", "filters"),
    "filters": ("conv_wgrad", "image", "result"),
}
"""For each of a convolution's three tensors, the function that gives it or its gradient from the other two."""


def _describe(graph: cudnn.Graph, unknown: str, geometry: _Geometry) -> None:
    function, *given = _UNKNOWNS[unknown]
    before, after = map(list, zip(*geometry.padding, strict=True))
    operands = [graph.input(*_channels_last(getattr(geometry, name))) for name in given]
    settings = {"stride": list(geometry.strides), "dilation": list(geometry.dilation)}
    result = getattr(graph.ops, function)(*operands, pre_padding=before, post_padding=after, **settings)
    graph.output(result, *_channels_last(getattr(geometry, unknown)))


class _Convolving(Operation[CudaContext]):
    gives: str

    @classmethod
    def _graphs(cls, context: Any, x: Spec, kernel: Spec, *others: Any, **settings: Any) -> dict[str, Any]:
        out = CONTRACTS[cls.type].infer(x, kernel, *others, **settings)
        image, result = (x, out) if cls.gives == "result" else (out, x)
        geometry = _Geometry.of(image, kernel, result, settings)
        return {unknown: cudnn.graph_for(context, x.dtype, _describe, unknown, geometry) for unknown in _UNKNOWNS}

    @classmethod
    def supports(cls, *inputs: Any, **settings: Any) -> bool:
        context = get_context() if get_context().device == "cuda" else get_context("cuda")
        return min(map(min, settings["padding"])) >= 0 and all(cls._graphs(context, *inputs, **settings).values())

    def prepare(self, x: Spec, kernel: Spec, *others: Any, **settings: Any) -> None:
        self.graphs = self._graphs(self.context, x, kernel, *others, **settings)
        self.taps, self.count, _ = kernel.around(-1)
        self.filters = self.saved(kernel.shape, x.dtype) or self.scratch(kernel.shape, x.dtype)
        self.workspace = self.scratch(
            (max(self.graphs[name].workspace_bytes for name in ("result", "image")),), "uint8"
        )
        if self.training:
            self.dfilters = self.scratch(kernel.shape, x.dtype)
            self.side_workspace = self.scratch((self.graphs["filters"].workspace_bytes,), "uint8")

    def convolve(self, out: Buffer, x: Buffer) -> None:
        copies.transpose(self.context, self.filters, self.parameters[0], self.taps, self.count)
        self.graphs[self.gives].run(self.workspace, x, self.filters, out)

    def pull_back(self, dx: Buffer | None, dout: Buffer, x: Buffer) -> None:
        if dkernel := self.gradients[0]:
            with self.context.lane(1) if dx else nullcontext():
                operands = (x, dout) if self.gives == "result" else (dout, x)
                self.graphs["filters"].run(self.side_workspace, *operands, self.dfilters)
                copies.transpose(self.context, dkernel, self.dfilters, self.count, self.taps)
        if dx:
            self.graphs["image" if self.gives == "result" else "result"].run(self.workspace, dout, self.filters, dx)


@register("convolution", "cuda")
class Convolution(_Convolving):
    gives = "result"

    def build(self, x: Spec, kernel: Spec, bias: Spec | None, **settings: Any) -> None:
        self.prepare(x, kernel, bias, **settings)
        self.relu = settings["relu"]
        if self.training:
            out = self.contract.infer(x, kernel, bias, **settings)
            rows = out.size // self.count
            self.dx = self.scratch(x.shape, x.dtype)
            if self.relu:
                self.dargument = self.scratch(out.shape, x.dtype)
                self.through_relu = ActivationGradient(self, out, rows, self.count)
            elif bias:
                self.sum_rows = ColumnSums(self, out, rows, self.count)

    def forward(self, out: Buffer, x: Buffer) -> None:
        self.convolve(out, x)
        if self.relu or self.parameters[1]:
            width = pack_width(out, self.count)
            kernel = self.context.kernel("structured/convolution.cu", "add_bias", out.dtype, width)
            kernel.for_each(out.size // width, out, self.parameters[1], self.relu, self.count)

    def backward(self, dx: Buffer | None, dout: Buffer, x: Buffer, out: Buffer) -> None:
        dbias = self.gradients[1]
        if self.relu:
            self.through_relu("Relu", self.dargument, dbias, dout, out)
            dout = self.dargument
        elif dbias:
            with self.context.lane(2):
                self.sum_rows(dbias, dout)
        self.pull_back(self.dx if dx and dx.addend else dx, dout, x)
        if dx and dx.addend:
            add(self.context, dx, self.dx, dx.addend)
        self.context.join(1, 2)


@register("convolution_transpose", "cuda")
class ConvolutionTranspose(_Convolving):
    gives = "image"

    def build(self, x: Spec, kernel: Spec, **settings: Any) -> None:
        self.prepare(x, kernel, **settings)

    def forward(self, out: Buffer, x: Buffer) -> None:
        self.convolve(out, x)

    def backward(self, dx: Buffer | None, dout: Buffer, x: Buffer) -> None:
        self.pull_back(dx, dout, x)
        self.context.join(1)

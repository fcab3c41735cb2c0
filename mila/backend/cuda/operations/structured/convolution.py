"""Convolutions: as one product of unfolded windows where that is cheap, by our depthwise kernels, or through cuDNN.

Where cuDNN does not serve, they are unfolded whatever that costs. What cannot be unfolded runs the op's body.
"""

from typing import Any

from mila.backend.contracts import structured
from mila.backend.core import Buffer, Operation, Spec, register
from mila.backend.cuda.operations.structured import depthwise, unfolded
from mila.backend.cuda.operations.structured.through_cudnn import Geometry, ThroughCudnn
from mila.backend.cuda.runtime.context import CudaContext
from mila.backend.cuda.runtime.kernel import pack_width
from mila.backend.portable.activations import ActivationGradient
from mila.backend.portable.regions import sum_of_rows


def _cheap_kernels(
    x: Spec, kernel: Spec, bias: Spec | None, **settings: Any
) -> type[unfolded.Unfolded | depthwise.Depthwise] | None:
    out = structured.convolution.infer(x, kernel, bias, **settings)
    if unfolded.is_cheap(x, kernel, out, settings["groups"]):
        return unfolded.Unfolded
    return depthwise.Depthwise if depthwise.takes(x, kernel, out, settings) else None


@register("convolution", "cuda")
class Convolution(Operation[CudaContext]):
    @classmethod
    def supports(cls, context: CudaContext, *inputs: Any, **settings: Any) -> bool:
        (x, kernel, _), out = inputs, structured.convolution.infer(*inputs, **settings)
        if _cheap_kernels(*inputs, **settings) or unfolded.takes(x, kernel, out, settings["groups"]):
            return True
        return Geometry.of(x, kernel, out, settings).has_engines(context, x.dtype)

    @classmethod
    def absorbs(cls, extra: str, context: CudaContext, *inputs: Any, **settings: Any) -> bool:
        return extra != "relu" and bool(_cheap_kernels(*inputs, **settings))

    def build(self, x: Spec, kernel: Spec, bias: Spec | None, **settings: Any) -> None:
        out, self.relu = self.contract.infer(x, kernel, bias, **settings), settings["relu"]
        own, geometry = _cheap_kernels(x, kernel, bias, **settings), Geometry.of(x, kernel, out, settings)
        can_unfold = unfolded.takes(x, kernel, out, settings["groups"])
        if not own and can_unfold and not geometry.has_engines(self.context, x.dtype, self.training):
            own = unfolded.Unfolded
        self.kernels = own(self, x, kernel, out, settings) if own else ThroughCudnn(self, geometry, "result")
        rows, cols, _ = out.around(-1)
        if self.training and self.relu:
            self.through_relu = ActivationGradient(self, rows, cols, x.dtype)
        elif self.training and bias:
            self.sum_rows = sum_of_rows(self, rows, cols, out.dtype)

    def forward(self, out: Buffer, x: Buffer) -> None:
        kernel, bias = self.parameters
        bias = self.kernels.forward(out, x, kernel, bias)
        if bias or self.relu:
            width = pack_width(out, out.shape[-1])
            finish = self.context.kernel("convolution.cu", "add_bias", out.dtype, width)
            finish.for_each(out.size // width, out, bias, self.relu, out.shape[-1])

    def backward(self, dx: Buffer | None, dout: Buffer, x: Buffer, out: Buffer) -> None:
        dkernel, dbias = self.gradients
        if self.relu:
            dout = self.through_relu(dbias, dout, out)
        elif dbias:
            with self.context.queue.lane(2):
                self.sum_rows(dbias, dout)
        self.kernels.backward(dx, dkernel, dout, x, self.parameters[0])
        self.context.queue.join(2)


@register("convolution_transpose", "cuda")
class ConvolutionTranspose(Operation[CudaContext]):
    @staticmethod
    def _geometry(x: Spec, kernel: Spec, **settings: Any) -> Geometry:
        return Geometry.of(structured.convolution_transpose.infer(x, kernel, **settings), kernel, x, settings)

    @classmethod
    def supports(cls, context: CudaContext, *inputs: Any, **settings: Any) -> bool:
        return cls._geometry(*inputs, **settings).has_engines(context, inputs[0].dtype)

    def build(self, x: Spec, kernel: Spec, **settings: Any) -> None:
        self.kernels = ThroughCudnn(self, self._geometry(x, kernel, **settings), "image")

    def forward(self, out: Buffer, x: Buffer) -> None:
        self.kernels.forward(out, x, self.parameters[0], None)

    def backward(self, dx: Buffer | None, dout: Buffer, x: Buffer) -> None:
        self.kernels.backward(dx, self.gradients[0], dout, x, self.parameters[0])

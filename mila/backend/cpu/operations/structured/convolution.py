"""Convolution and its transpose. Both are made of the same three products, which `_Convolver` shares out to threads."""

import math
from typing import Any

from mila.backend.contracts.structured import Padding, window_counts
from mila.backend.core import Buffer, Ints, Operation, Spec, ceil_div, register
from mila.backend.cpu.codegen.tiles import ROWS
from mila.backend.cpu.operations.gemm import FLOPS_PER_NANOSECOND
from mila.backend.cpu.operations.structured import correlation
from mila.backend.cpu.operations.structured.correlation import Correlation, Split, WeightGradient
from mila.backend.cpu.operations.structured.panels import enqueue_packing, layout_of, packed_shape, panel_count
from mila.backend.cpu.operations.structured.stencils import BLOCK, Stencil, Window, parts_for, stencil_for
from mila.backend.cpu.operations.widening import widened
from mila.backend.cpu.runtime.context import CpuContext
from mila.backend.portable.activations import ActivationGradient

_CACHED_WEIGHTS = 1 << 16
"""So many packed weights stay in the second-level cache while the pixels pass."""
_MOST_PARTIAL_SUMS = 1 << 20


class _Convolver(Operation[CpuContext]):
    def measure(self, window: Window, batch: int, kernel: Spec, groups: int) -> None:
        *size, depth, self.filters = kernel.shape
        self.window, self.batch, self.groups, self.channels = window, batch, groups, depth * groups
        self.channelwise = self.channels == self.filters == groups > 1
        if self.channelwise:
            self.layouts = [layout_of(1, math.prod(size), 1, groups, False)] * 2
        else:
            sizes = groups, math.prod(size), depth, self.filters // groups
            self.layouts = [layout_of(*sizes, backward) for backward in (False, True)]
        self.packed = self.scratch((max(math.prod(packed_shape(layout)) for layout in self.layouts),))
        self.pixels = batch * math.prod(window_counts(*window))
        panels, rows, lanes = packed_shape(self.layouts[0])
        self.cost = 2 * self.pixels * panels * (rows + ROWS) * lanes / FLOPS_PER_NANOSECOND
        if self.training:
            tasks = min(self.context.tasks_for(self.cost), 4 * self.context.threads)
            most = min(_MOST_PARTIAL_SUMS // kernel.size, self.pixels // BLOCK)
            across = min(panels, ceil_div(tasks, max(most, 1)))
            self.weight_split = Split(min(ceil_div(tasks, across), ceil_div(self.pixels, ROWS)), across, panels)
            self.partials = self.scratch((self.weight_split.parts, panels, rows + 1, lanes))

    def correlate(
        self, target: Buffer, source: Buffer, *, backward: bool, bias: Buffer | None = None, relu: bool = False
    ) -> None:
        """The convolution, or going `backward` its input gradient."""
        layout, stencil = self.layouts[backward], self._stencil(backward)
        enqueue_packing(self.context, self.packed, self.parameters[0], layout, backward and not self.channelwise)
        tasks, panels = self.context.tasks_for(self.cost), panel_count(layout)
        parts = min(parts_for(stencil, tasks), ceil_div(stencil.batch * stencil.target_pixels, 4 * ROWS))
        across = min(panels, max(ceil_div(math.prod(packed_shape(layout)), _CACHED_WEIGHTS), ceil_div(tasks, parts)))
        job = Correlation(target, source, self.packed, bias, target.addend, relu, layout, self.channelwise)
        arguments = job, stencil, Split(parts, across, panels)
        self.context.for_ranges(parts * across, correlation.correlate, *arguments, nanoseconds=self.cost)

    def weigh(self, dtarget: Buffer, source: Buffer, dkernel: Buffer | None, dbias: Buffer | None = None) -> None:
        """The gradients of the parameters. Each part of the pixels has sums of its own, which are joined in order."""
        if not (dkernel or dbias):
            return
        layout, split, run = self.layouts[0], self.weight_split, self.context.for_ranges
        job = WeightGradient(self.partials, dtarget, source, layout, self.channelwise), self._stencil(False), split
        run(split.parts * split.across, correlation.sum_weight_gradient, *job, nanoseconds=self.cost)
        joined = (dkernel, dkernel and dkernel.addend, dbias, dbias and dbias.addend), self.partials, layout, split
        run(self.partials.shape[2], correlation.join_weight_gradient, *joined, nanoseconds=self.partials.size / 4)

    def _stencil(self, backward: bool) -> Stencil:
        sizes = self.batch, self.channels, self.filters
        return stencil_for(self.context, self.window, *sizes, backward=backward, joined=self.groups == 1)


@register("convolution", "cpu")
@widened
class Convolution(_Convolver):
    def build(
        self,
        x: Spec,
        kernel: Spec,
        bias: Spec | None,
        *,
        strides: Ints,
        padding: Padding,
        dilation: Ints,
        groups: int,
        relu: bool,
    ) -> None:
        self.measure(Window(x.shape[1:-1], kernel.shape[:-2], strides, padding, dilation), x.shape[0], kernel, groups)
        self.relu = relu
        if relu and self.training:
            self.through_relu = ActivationGradient(self, self.pixels, self.filters, "float32")

    def forward(self, out: Buffer, x: Buffer) -> None:
        self.correlate(out, x, backward=False, bias=self.parameters[1], relu=self.relu)

    def backward(self, dx: Buffer | None, dout: Buffer, x: Buffer, out: Buffer) -> None:
        if self.relu:
            dout = self.through_relu(None, dout, out)
        self.weigh(dout, x, *self.gradients)
        if dx:
            self.correlate(dx, dout, backward=True)


@register("convolution_transpose", "cpu")
@widened
class ConvolutionTranspose(_Convolver):
    def build(self, x: Spec, kernel: Spec, **window: Any) -> None:
        self.measure(Window(size=kernel.shape[:-2], **window), x.shape[0], kernel, groups=1)

    def forward(self, out: Buffer, x: Buffer) -> None:
        self.correlate(out, x, backward=True)

    def backward(self, dx: Buffer | None, dout: Buffer, x: Buffer) -> None:
        self.weigh(x, dout, *self.gradients)
        if dx:
            self.correlate(dx, dout, backward=False)

"""Attention to a cache, and the cutoff of the likeliest tokens."""

from mila.backend.contracts.attention import Attention
from mila.backend.core import Buffer, Operation, Spec, ceil_div, register
from mila.backend.cuda.operations.attention import Tiled
from mila.backend.cuda.operations.cudnn_attention import Problem
from mila.backend.cuda.runtime.context import CudaContext
from mila.backend.cuda.runtime.kernel import BLOCK, WARP, pack_width, power_of_two

_MOST_HEADS, _DEEPEST = 2, 256
_BLOCKS_A_MULTIPROCESSOR = 2


@register("cached_attention", "cuda")
class CachedAttention(Operation[CudaContext]):
    def build(
        self, q: Spec, cache: Spec, starts: Spec, mask: Spec | None, *, scale: float, cap: float = 0.0, window: int = 0
    ) -> None:
        sizes, adds_mask = Attention.of(q, cache, None), mask is not None and mask.dtype != "bool"
        problem = Problem(sizes, mask.shape if mask else None, adds_mask, False, True, float(scale), float(cap), 0.0)
        self.tiled, self.sizes, self.window = Tiled(self, problem, None), sizes, window
        self.is_split = sizes.queries == 1 and sizes.depth <= _DEEPEST
        if self.is_split:
            width, turns = pack_width(q, sizes.depth), ceil_div(sizes.sharers, _MOST_HEADS)
            lanes, heads = power_of_two(sizes.depth // width, 1, WARP), ceil_div(sizes.sharers, turns)
            blocks = sizes.batch * sizes.groups * turns
            self.grid = blocks, max(_BLOCKS_A_MULTIPROCESSOR * self.context.multiprocessors // blocks, 1)
            self.parts = self.scratch((*self.grid, heads, sizes.depth, 4))
            shares = width, lanes, ceil_div(sizes.depth, lanes * width), heads
            scoring = q.dtype if adds_mask else "bool", cap > 0
            self.kernel = self.context.kernel("decoding.cu", "attend_in_parts", q.dtype, *shares, *scoring)

    def forward(self, out: Buffer, q: Buffer, cache: Buffer, starts: Buffer, mask: Buffer | None) -> None:
        inputs, problem = self.sizes.unpack(q, cache, None), self.tiled.describe(mask, None, None, starts, self.window)
        if self.is_split:
            self.kernel(self.grid, BLOCK, out, self.parts, self.context.queue.current.counters, inputs, problem)
        else:
            self.tiled.attend(out, inputs, problem, is_cached=True)


@register("cutoff", "cuda")
class Cutoff(Operation[CudaContext]):
    def build(self, distances: Spec, weights: Spec | None, goal: Spec) -> None:
        self.kernel = self.context.kernel("decoding.cu", "cut_off")

    def forward(self, out: Buffer, distances: Buffer, weights: Buffer | None, goal: Buffer) -> None:
        self.kernel(out.size, 1024, out, distances, weights, goal, distances.shape[1])

"""Attention to a cache, and the cutoff of the likeliest tokens."""

import math
from typing import Any, NamedTuple

from mila.backend.contracts.attention import Attention
from mila.backend.core import Buffer, Operation, Spec, ceil_div, register, round_up
from mila.backend.cpu.codegen.kernel import helper, kernel
from mila.backend.cpu.codegen.pointers import Floats, Ints, stack
from mila.backend.cpu.codegen.vectors import LANES, load, splat, store, total
from mila.backend.cpu.operations.attention import BLOCK, Heads, attend, workspace_for
from mila.backend.cpu.operations.attention_weights import Problem, Span, keys_seen, problem_of, weigh
from mila.backend.cpu.operations.gemm import FLOPS_PER_NANOSECOND
from mila.backend.cpu.operations.lookahead import prefetch_run
from mila.backend.cpu.operations.widening import widened
from mila.backend.cpu.runtime.context import CpuContext

_SHARES = 32
"""Into how many parts the keys of a single row are cut. It does not follow the threads, so neither does the result."""
_TYPICAL_KEYS = 512
_AHEAD = 4
"""So many slots before their use, keys are fetched."""
_DIGIT, _DIGITS = 10, 1 << 11
_INFINITY = 0x7F800000


class _Parts(NamedTuple):
    """What each part of the keys gives: results (B, each, heads, D), and log-sums (B, each, heads)."""

    results: Floats
    log_sums: Floats
    each: int
    """How many parts each row has."""
    scores: Floats
    """(threads, heads, wide)"""
    wide: int


@helper
def _part_of(p: Problem, sample: int, part: int, count: int) -> Span:
    """Whole vectors of keys, or none."""
    start, stop = keys_seen(p, sample, 0, 1)
    first, vectors = start // LANES, (stop + LANES - 1) // LANES - start // LANES
    return (first + part * vectors // count) * LANES, min((first + (part + 1) * vectors // count) * LANES, stop)


@kernel
def _attend_to_parts(parts: _Parts, inputs: Heads, p: Problem, first: int, last: int, thread: int) -> None:
    """An item is one part of a row's keys, for all heads. So the cache is read once, in the order in which it lies."""
    depth, wide, groups = p.depth, parts.wide, p.heads // p.sharers
    ahead = _AHEAD * p.key_stride // p.heads
    for item in range(first, last):
        sample, part = divmod(item, parts.each)
        start, stop = _part_of(p, sample, part, parts.each)
        queries, scores = inputs.q + sample * p.query_stride, parts.scores + (thread * p.heads * wide - start)
        keys, values = inputs.k + sample * p.keys * p.key_stride, inputs.v + sample * p.keys * p.key_stride
        for slot in range(start, stop):
            for group in range(groups):
                key = keys + (slot * p.key_stride + group * depth)
                prefetch_run(key + _AHEAD * p.key_stride, depth)
                prefetch_run(key + groups * depth, depth)
                for head in range(group * p.sharers, (group + 1) * p.sharers):
                    products = splat(0.0)
                    for i in range(0, depth, LANES):
                        products += load(queries, head * depth + i, depth - i) * load(key, i, depth - i)
                    scores[head * wide + slot] = total(products)
        log_sums = parts.log_sums + (item - sample) * p.heads
        for head in range(p.heads):
            prefetch_run(keys + (stop * p.key_stride + head * ahead), ahead if start < stop else 0)
            weights, result = scores + head * wide, parts.results + (item * p.heads + head) * depth
            factor = weigh(weights, log_sums, p, sample * p.heads + head, 0, (start, stop))
            _mix(result, weights, factor, values + head // p.sharers * depth, p.value_stride, (start, stop), depth)


@helper
def _mix(out: Floats, weights: Floats, factor: float, rows: Floats, step: int, span: Span, depth: int) -> None:
    """The weighted sum of rows. Two sums take turns, so that neither waits for its last product."""
    start, stop = span
    for i in range(0, depth, LANES):
        even, odd = splat(0.0), splat(0.0)
        for row in range(start, stop - 1, 2):
            even += weights[row] * load(rows, row * step + i, depth - i)
            odd += weights[row + 1] * load(rows, (row + 1) * step + i, depth - i)
        if (stop - start) % 2:
            even += weights[stop - 1] * load(rows, (stop - 1) * step + i, depth - i)
        store(out, i, (even + odd) * factor, depth - i)


@kernel
def _join_parts(out: Floats, parts: _Parts, p: Problem, first: int, last: int) -> None:
    """An item is one head of one row. A part in which it saw no key has a log-sum of +∞."""
    weights = stack("float32", _SHARES)
    for item in range(first, last):
        place, highest, whole = item // p.heads * parts.each * p.heads + item % p.heads, -3e38, 0.0
        for part in range(parts.each):
            log_sum = parts.log_sums[place + part * p.heads]
            weights[part] = -math.inf if log_sum == math.inf else log_sum
            highest = max(highest, weights[part])
        for part in range(parts.each):
            weights[part] = math.exp(weights[part] - highest)
            whole += weights[part]
        results, factor = parts.results + place * p.depth, 1 / whole if whole else 0
        _mix(out + item * p.depth, weights, factor, results, p.heads * p.depth, (0, parts.each), p.depth)


@register("cached_attention", "cpu")
@widened
class CachedAttention(Operation[CpuContext]):
    reads_halves = ("cache",)

    def build(self, q: Spec, cache: Spec, starts: Spec, mask: Spec | None, **settings: Any) -> None:
        self.sizes, self.settings = Attention.of(q, cache, None), {**settings, "causal": True, "dropout": 0}
        (batch, heads, queries, slots), depth = self.sizes.scores, self.sizes.depth
        self.cost = batch * heads * max(queries, 8) * min(slots, _TYPICAL_KEYS) * 4 * depth / FLOPS_PER_NANOSECOND
        if queries > 1:
            self.workspace = workspace_for(self, self.sizes)
            return
        count = ceil_div(_SHARES, batch)
        wide = round_up(ceil_div(slots, count), LANES) + LANES
        results, log_sums = self.scratch((batch, count, heads, depth)), self.scratch((batch, count, heads))
        self.parts = _Parts(results, log_sums, count, self.scratch((self.context.threads, heads, wide)), wide)

    def forward(self, out: Buffer, q: Buffer, cache: Buffer, starts: Buffer, mask: Buffer | None) -> None:
        (batch, heads, queries), run = self.sizes.rows, self.context.for_ranges
        inputs = Heads(*self.sizes.unpack(q, cache, None))
        problem = problem_of(self.context, self.sizes, self.settings, mask, starts=starts)
        if queries > 1:
            blocks = batch * heads * ceil_div(queries, BLOCK)
            run(blocks, attend, out, None, inputs, problem, self.workspace, nanoseconds=self.cost)
        else:
            run(batch * self.parts.each, _attend_to_parts, self.parts, inputs, problem, nanoseconds=self.cost)
            run(batch * heads, _join_parts, out, self.parts, problem, nanoseconds=2 * out.size)


@kernel
def _cut_off(out: Ints, distances: Ints, weights: Ints, goal: Ints, length: int, first: int, last: int) -> None:
    """Floats that are not negative have the order of their bits, which it gets and gives."""
    sums = stack("int64", _DIGITS)
    for row in range(first, last):
        found, missing = 0, max(goal[0], 1)
        for shift in range(2 * _DIGIT, -1, -_DIGIT):
            for digit in range(_DIGITS):
                sums[digit] = 0
            known = -1 << (shift + _DIGIT) if shift < 2 * _DIGIT else 0
            for i in range(row * length, (row + 1) * length):
                if (distances[i] ^ found) & known == 0:
                    sums[((distances[i] & ~known) >> shift) & (_DIGITS - 1)] += weights[i] if weights else 1
            digit = 0
            while digit < _DIGITS - 1 and sums[digit] < missing:
                missing, digit = missing - sums[digit], digit + 1
            found |= digit << shift
        out[row] = min(found, _INFINITY)


@register("cutoff", "cpu")
class Cutoff(Operation[CpuContext]):
    def build(self, distances: Spec, weights: Spec | None, goal: Spec) -> None:
        self.rows, self.length = distances.shape

    def forward(self, out: Buffer, distances: Buffer, weights: Buffer | None, goal: Buffer) -> None:
        bits = (x.view(Spec(x.shape, "int32")) for x in (out, distances))
        arguments = *bits, weights or self.context.null("int32"), goal, self.length
        self.context.for_ranges(self.rows, _cut_off, *arguments, nanoseconds=3 * distances.size)

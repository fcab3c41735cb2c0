"""Attention. A head of a sample is taken `BLOCK` queries at a time, so memory grows only with T."""

from typing import Any, NamedTuple

from mila.backend.contracts.attention import Attention
from mila.backend.core import Buffer, Operation, Spec, ceil_div, register, round_up
from mila.backend.cpu.codegen.kernel import helper, kernel
from mila.backend.cpu.codegen.pointers import Floats, Ints, stack
from mila.backend.cpu.codegen.tiles import ROWS
from mila.backend.cpu.codegen.vectors import LANES, load, splat, store
from mila.backend.cpu.operations.attention_weights import Problem, Span, keys_seen, problem_of, weigh, weigh_backward
from mila.backend.cpu.operations.gemm import (
    FLOPS_PER_NANOSECOND,
    add_scaled_rows,
    dot_rows,
    multiply_packed,
    plain_target,
)
from mila.backend.cpu.operations.lookahead import LOOKAHEAD, Lookahead, emptied, expect
from mila.backend.cpu.operations.matrices import Matrix, Panels, from_corner, pack
from mila.backend.cpu.operations.widening import widened
from mila.backend.cpu.runtime.context import CpuContext

BLOCK = 8 * ROWS
_FEW = 4


class Heads(NamedTuple):
    """Queries, keys and values, or their gradients."""

    q: Floats
    k: Floats
    v: Floats


class Workspace(NamedTuple):
    """For each thread, `room` floats. Rows of keys are `wide` apart there, and rows of features `narrow` apart."""

    memory: Floats
    room: int
    wide: int
    narrow: int
    spans: Ints
    """(B, T, 2), if there are segments: see `_find_spans`."""


@helper
def _head(all_heads: Heads, p: Problem, item: int) -> tuple[Matrix, Matrix, Matrix]:
    sample, head = divmod(item, p.heads)
    group = head // p.sharers
    return (
        Matrix(all_heads.q + (sample * p.queries * p.query_stride + head * p.depth), p.query_stride, 1),
        Matrix(all_heads.k + (sample * p.keys * p.key_stride + group * p.depth), p.key_stride, 1),
        Matrix(all_heads.v + (sample * p.keys * p.value_stride + group * p.value_depth), p.value_stride, 1),
    )


@helper
def _expect_head(ahead: Lookahead, all_heads: Heads, p: Problem, item: int, keys: int) -> None:
    """Takes the first three slots."""
    q, k, v = _head(all_heads, p, item)
    expect(ahead, 0, k, keys, p.depth)
    expect(ahead, 1, v, keys, p.value_depth)
    expect(ahead, 2, q, p.queries, p.depth)


@helper
def _below(above: Matrix, rows: int, row_step: int) -> Matrix:
    """The part of the workspace that follows so many rows of another."""
    return Matrix(above.data + rows * above.row_step, row_step, 1)


@helper
def _transposed(matrix: Matrix) -> Matrix:
    return Matrix(matrix.data, matrix.col_step, matrix.row_step)


@helper
def _pack(packed: Matrix, source: Matrix, rows: int, cols: int) -> None:
    pack(packed.data, packed.row_step, source, rows, cols)


@helper
def _product(
    out: Matrix, add: bool, a: Matrix, packed: Matrix, rows: int, cols: int, depth: int, ahead: Lookahead
) -> None:
    target = plain_target(out.data, out.row_step, add)
    multiply_packed(target, a, Panels(packed.data, packed.row_step, LANES), rows, cols, depth, ahead)


@helper
def _scale(out: Floats, x: Floats, factor: float, count: int) -> None:
    for i in range(0, count, LANES):
        store(out, i, load(x, i, count - i) * factor, count - i)


@helper
def _clear(out: Matrix, rows: int, cols: int) -> None:
    for row in range(rows):
        for col in range(0, cols, LANES):
            store(out.data, row * out.row_step + col, splat(0.0), cols - col)


@helper
def _results(all_results: Floats, p: Problem, item: int) -> Matrix:
    step = p.heads * p.value_depth
    return Matrix(all_results + (item // p.heads * p.queries * step + item % p.heads * p.value_depth), step, 1)


@kernel
def _find_spans(spans: Ints, segments: Ints, steps: int, first: int, last: int) -> None:
    """Where each segment starts and stops, in the slot `id % steps`. Ids that share a slot only widen its span."""
    for sample in range(first, last):
        ids, slots = segments + sample * steps, spans + 2 * sample * steps
        for step in range(steps):
            slots[2 * (ids[step] % steps) + 1] = step + 1
        for step in range(steps - 1, -1, -1):
            slots[2 * (ids[step] % steps)] = step


@helper
def _span(p: Problem, spans: Ints, item: int, top: int, rows: int) -> Span:
    """The keys that so many queries from `top` on may see."""
    start, stop = keys_seen(p, item // p.heads, top, rows)
    if p.segments:
        start, end, sample = top, top, item // p.heads * p.keys
        for query in range(top, top + rows):
            slot = 2 * (sample + p.segments[sample + query] % p.keys)
            start, end = min(start, spans[slot]), max(end, spans[slot + 1])
        stop = min(stop, end)
    return start - start % LANES, stop


@kernel
def attend(
    out: Floats, log_sums: Floats, inputs: Heads, p: Problem, work: Workspace, first: int, last: int, thread: int
) -> None:
    """`first` and `last` count blocks of queries, so that a few heads still keep all threads busy."""
    narrow, blocks = work.narrow, (p.queries + BLOCK - 1) // BLOCK
    factors, ahead = stack("float32", BLOCK), emptied(stack("int64", LOOKAHEAD))
    for block in range(first, last):
        item, top = block // blocks, block % blocks * BLOCK
        (q, k, v), results = _head(inputs, p, item), _results(out, p, item)
        _, keys = keys_seen(p, item // p.heads, 0, p.queries)
        wide = (keys + 2 * LANES - 1) // LANES * LANES
        scores = Matrix(work.memory + thread * work.room, wide, 1)
        keys_t = _below(scores, BLOCK, wide)
        values = _below(keys_t, narrow, narrow)
        if block == first or block % (blocks * p.sharers) == 0:
            _pack(keys_t, _transposed(k), p.depth, keys)
            _pack(values, v, keys, p.value_depth)
        if top + BLOCK >= p.queries:
            _expect_head(ahead, inputs, p, item + 1, keys)
        rows = min(BLOCK, p.queries - top)
        start, stop = _span(p, work.spans, item, top, rows)
        band, seen = from_corner(scores, 0, start), stop - start
        _product(band, False, from_corner(q, top, 0), from_corner(keys_t, 0, start), rows, seen, p.depth, ahead)
        for row in range(rows):
            factors[row] = weigh(scores.data + row * wide, log_sums, p, item, top + row, (start, stop))
        mixed = from_corner(results, top, 0)
        _product(mixed, False, band, from_corner(values, start, 0), rows, p.value_depth, seen, ahead)
        for row in range(rows):
            result = from_corner(results, top + row, 0).data
            _scale(result, result, factors[row], p.value_depth)


@kernel
def _attend_singly(
    out: Floats, log_sums: Floats, inputs: Heads, p: Problem, work: Workspace, first: int, last: int, thread: int
) -> None:
    """For a few queries, such as a decoder's to its encoder, which would not repay packing the keys and values."""
    scores = work.memory + thread * work.room
    sums = scores + work.wide
    for item in range(first, last):
        (q, k, v), results = _head(inputs, p, item), _results(out, p, item)
        for query in range(p.queries):
            seen = min(p.keys, query + 1) if p.causal else p.keys
            dot_rows(scores, from_corner(q, query, 0).data, k.data, k.row_step, p.depth, seen)
            factor = weigh(scores, log_sums, p, item, query, (0, seen))
            while seen > 1 and scores[seen - 1] == 0:
                seen -= 1
            add_scaled_rows(sums, scores, v.data, v.row_step, seen, p.value_depth)
            _scale(from_corner(results, query, 0).data, sums, factor, p.value_depth)


@kernel
def _attend_backward(
    gradients: Heads,
    dmask: Floats,
    dout: Floats,
    log_sums: Floats,
    inputs: Heads,
    p: Problem,
    work: Workspace,
    first: int,
    last: int,
    thread: int,
) -> None:
    """`first` and `last` count groups of heads, so that one task makes all of a key's gradient."""
    wide, narrow = work.wide, work.narrow
    weights = Matrix(work.memory + thread * work.room, wide, 1)
    dscores = _below(weights, BLOCK, wide)
    keys_t = _below(dscores, BLOCK, wide)
    values_t = _below(keys_t, narrow, wide)
    keys = _below(values_t, narrow, narrow)
    queries = _below(keys, wide, narrow)
    dresults = _below(queries, BLOCK, narrow)
    bent = _below(dresults, BLOCK, wide).data
    ahead = emptied(stack("int64", LOOKAHEAD))
    for item in range(first * p.sharers, last * p.sharers):
        (q, k, v), (dq, dk, dv) = _head(inputs, p, item), _head(gradients, p, item)
        opens_group = item % p.sharers == 0
        if opens_group:
            _pack(keys_t, _transposed(k), p.depth, p.keys)
            _pack(values_t, _transposed(v), p.value_depth, p.keys)
            _pack(keys, k, p.keys, p.depth)
        if opens_group and p.segments and gradients.k:
            _clear(dk, p.keys, p.depth)
        if opens_group and p.segments and gradients.v:
            _clear(dv, p.keys, p.value_depth)
        _expect_head(ahead, inputs, p, item + 1, p.keys)
        expect(ahead, 3, _results(dout, p, item + 1), p.queries, p.value_depth)
        # Without segments, a group's first head starts with its last block and covers every key. The rest add to that.
        for top in range((p.queries - 1) // BLOCK * BLOCK, -1, -BLOCK):
            rows, adds = min(BLOCK, p.queries - top), top + BLOCK < p.queries or not opens_group or bool(p.segments)
            start, stop = _span(p, work.spans, item, top, rows) if adds else (0, p.keys)
            band, dband, seen = from_corner(weights, 0, start), from_corner(dscores, 0, start), stop - start
            _pack(queries, from_corner(q, top, 0), rows, p.depth)
            _pack(dresults, from_corner(_results(dout, p, item), top, 0), rows, p.value_depth)
            _product(band, False, queries, from_corner(keys_t, 0, start), rows, seen, p.depth, ahead)
            _product(dband, False, dresults, from_corner(values_t, 0, start), rows, seen, p.value_depth, ahead)
            for row in range(rows):
                line, dline = weights.data + row * wide, dscores.data + row * wide
                weigh_backward(line, dline, dmask, bent, log_sums, p, item, top + row, (start, stop))
            if gradients.q:
                _product(from_corner(dq, top, 0), False, dband, from_corner(keys, start, 0), rows, p.depth, seen, ahead)
            if gradients.k:
                _product(from_corner(dk, start, 0), adds, _transposed(dband), queries, seen, p.depth, rows, ahead)
            if gradients.v:
                _product(from_corner(dv, start, 0), adds, _transposed(band), dresults, seen, p.value_depth, rows, ahead)


def workspace_for(operation: Operation[CpuContext], sizes: Attention, segments: Spec | None = None) -> Workspace:
    wide, narrow = round_up(sizes.keys, LANES) + LANES, round_up(max(sizes.depth, sizes.value_depth), LANES)
    room, context = 2 * BLOCK * (wide + narrow) + (3 * narrow + 1) * wide, operation.context
    spans = operation.scratch((*segments.shape, 2), "int32") if segments else context.null("int32")
    return Workspace(operation.scratch((context.threads, room)), room, wide, narrow, spans)


@register("multi_head_attention", "cpu")
@widened
class MultiHeadAttention(Operation[CpuContext]):
    def build(
        self, q: Spec, k: Spec | None, v: Spec | None, mask: Any, key: Any, segments: Spec | None, **settings: Any
    ) -> None:
        self.sizes, self.settings = Attention.of(q, k, v), settings
        batch, heads, queries, keys = self.sizes.scores
        self.workspace = workspace_for(self, self.sizes, segments)
        self.log_sums = self.saved((batch, heads, queries))
        self.cost = batch * heads * max(queries, _FEW) * keys * (1 + 4 * self.workspace.narrow / FLOPS_PER_NANOSECOND)

    def _locate(self, segments: Buffer | None) -> None:
        if segments:
            arguments = self.workspace.spans, segments, self.sizes.keys
            self.context.for_ranges(self.sizes.batch, _find_spans, *arguments, nanoseconds=5 * segments.size)

    def forward(self, out: Buffer, q: Buffer, k: Any, v: Any, mask: Any, key: Any, segments: Any) -> None:
        self._locate(segments)
        problem = problem_of(self.context, self.sizes, self.settings, mask, key, segments)
        arguments = out, self.log_sums, Heads(*self.sizes.unpack(q, k, v)), problem, self.workspace
        function = attend if self.sizes.queries > _FEW else _attend_singly
        blocks = self.sizes.batch * self.sizes.heads * ceil_div(self.sizes.queries, BLOCK)
        self.context.for_ranges(blocks, function, *arguments, nanoseconds=self.cost)

    def backward(self, dq: Any, dk: Any, dv: Any, dmask: Buffer | None, dout: Buffer, *reads: Any) -> None:
        q, k, v, mask, key, segments, _ = reads
        assert dmask is None or self.settings["learns_mask"]
        if dmask and (self.settings["causal"] or segments):
            self.context.clear(dmask)
        self._locate(segments)
        arguments = (
            Heads(*self.sizes.unpack(dq, dk, dv)),
            dmask,
            dout,
            self.log_sums,
            Heads(*self.sizes.unpack(q, k, v)),
            problem_of(self.context, self.sizes, self.settings, mask, key, segments),
        )
        items = self.sizes.batch * self.sizes.groups
        self.context.for_ranges(items, _attend_backward, *arguments, self.workspace, nanoseconds=2.5 * self.cost)

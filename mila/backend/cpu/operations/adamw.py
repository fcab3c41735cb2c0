"""AdamW for all parameters in one phase, from a table with one run for each."""

from typing import Any, NamedTuple

from mila import dtypes
from mila.backend.core import ceil_div, register
from mila.backend.cpu.codegen.kernel import helper, kernel
from mila.backend.cpu.codegen.maths import uniform
from mila.backend.cpu.codegen.pointers import Floats, Ints, Pointer, pointer_to
from mila.backend.cpu.codegen.vectors import LANES, Vector, floor, load, reinterpret, select, splat, sqrt, store
from mila.backend.cpu.runtime.context import CpuContext
from mila.backend.portable import adamw as columns

_Span = tuple[int, int]
_ITEM = 64
"""Whole cache lines, so that no two tasks write to one."""
_TINY = 1e-30
"""Moments below this become 0. Subnormal ones would slow every step."""
_FLOAT16, _BFLOAT16 = dtypes.PRECISION["float16"], dtypes.PRECISION["bfloat16"]


class _Scalars(NamedTuple):
    enabled: Pointer
    gradient_scale: Floats
    step_size: Floats
    velocity_scale: Floats
    epsilon: Floats
    decay: Floats
    key: Ints
    fault: Ints
    betas: tuple[float, ...]


@helper
def _round_stochastically(x: Vector, precision: tuple[int, float], chance: Vector) -> Vector:
    fraction_bits, least_normal = precision
    leading_bit = reinterpret(reinterpret(x) & 0x7F800000)
    spacing = select(leading_bit < least_normal, least_normal, leading_bit) * (1 / (1 << fraction_bits))
    below = floor(x / spacing)
    return select(chance < x / spacing - below, below + 1.0, below) * spacing


@helper
def _stretch(run: Ints, start: int, stop: int) -> tuple[Floats, int]:
    """The gradient from `start` on, which is null where rows are absent, and how far that holds."""
    gradient, places = pointer_to("float32", run[columns.GRADIENT]), pointer_to("int32", run[columns.PLACES])
    if not places:
        return gradient + start, stop
    width = run[columns.WIDTH]
    row, col = divmod(start, width)
    if places[row]:
        return gradient + (places[row] * width + col), min(stop, (row + 1) * width)
    while row * width < stop and not places[row]:
        row += 1
    return pointer_to("float32", 0), min(stop, row * width)


@helper
def _update(run: Ints, s: _Scalars, span: _Span, weight: Floats, copy: Floats, precision: tuple[int, float]) -> None:
    m, v = pointer_to("float32", run[columns.M]), pointer_to("float32", run[columns.V])
    beta_1, rest_1, beta_2, rest_2 = s.betas
    scale, step_size, velocity_scale, epsilon = s.gradient_scale[0], s.step_size[0], s.velocity_scale[0], s.epsilon[0]
    decay, rounds = s.decay[0] * run[columns.DECAYS], run[columns.ROUNDS]
    start, end = span
    while start < end:
        gradient, stop = _stretch(run, start, end)
        for i in range(start, stop, LANES):
            count = stop - i
            g, old = scale * (load(gradient, i - start, count) if gradient else splat(0.0)), load(weight, i, count)
            first, second = beta_1 * load(m, i, count) + rest_1 * g, beta_2 * load(v, i, count) + rest_2 * g * g
            first, second = select(abs(first) < _TINY, 0.0, first), select(second < _TINY, 0.0, second)
            store(m, i, first, count)
            store(v, i, second, count)
            new = old - (step_size * first / (velocity_scale * sqrt(second) + epsilon) + decay * old)
            if rounds:
                new = _round_stochastically(new, precision, uniform(s.key[0] + run[columns.NUMBER], i))
            store(weight, i, new, count)
            if copy:
                store(copy, i, new, count)
        start = stop


@helper
def _update_wide(run: Ints, s: _Scalars, span: _Span) -> None:
    _update(run, s, span, pointer_to("float32", run[columns.WEIGHT]), pointer_to("float32", 0), _FLOAT16)


@helper
def _update_any(run: Ints, s: _Scalars, span: _Span) -> None:
    weight, copy = run[columns.WEIGHT], run[columns.COPY]
    if run[columns.ROUNDS] and run[columns.IS_BFLOAT16]:
        _update(run, s, span, pointer_to("bfloat16", weight), pointer_to("float32", 0), _BFLOAT16)
    elif run[columns.ROUNDS]:
        _update(run, s, span, pointer_to("float16", weight), pointer_to("float32", 0), _FLOAT16)
    elif run[columns.IS_BFLOAT16]:
        _update(run, s, span, pointer_to("float32", weight), pointer_to("bfloat16", copy), _BFLOAT16)
    else:
        _update(run, s, span, pointer_to("float32", weight), pointer_to("float16", copy), _FLOAT16)


@kernel
def _adamw(update: Any, run: Ints, scalars: _Scalars, first: int, last: int) -> None:
    """An item is `_ITEM` elements, counted through all parameters, so that tasks are equal whatever their sizes."""
    if scalars.enabled[0] and not scalars.fault[0]:
        while last > 0:
            size = run[columns.STOP]
            update(run, scalars, (max(first, 0) * _ITEM, min(last * _ITEM, size)))
            items = (size + _ITEM - 1) // _ITEM
            run, first, last = run + columns.COLUMNS, first - items, last - items


@register("adamw", "cpu")
class AdamW(columns.TabledAdamW[CpuContext]):
    def forward(self, *buffers: Any) -> None:
        runs = self.runs(buffers, self.elements)
        items = sum(ceil_div(run[columns.STOP], _ITEM) for run in runs)
        update = _update_any if self.dtypes & set(dtypes.HALVES) else _update_wide
        arguments = update, self.context.table_of(runs), _Scalars(*self.scalars(buffers))
        self.context.keep_alive(buffers)
        self.context.for_ranges(items, _adamw, *arguments, nanoseconds=16 * self.elements / LANES)

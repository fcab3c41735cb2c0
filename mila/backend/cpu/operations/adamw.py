"""AdamW for all parameters in one phase, from a table of their runs."""

from typing import Any, NamedTuple

from mila import dtypes
from mila.backend.core import register
from mila.backend.cpu.codegen.kernel import helper, kernel
from mila.backend.cpu.codegen.maths import uniform
from mila.backend.cpu.codegen.pointers import Floats, Ints, Pointer, pointer_to
from mila.backend.cpu.codegen.vectors import LANES, Vector, floor, load, reinterpret, select, sqrt, store
from mila.backend.cpu.runtime.context import CpuContext
from mila.backend.portable import adamw as columns

_RUN = 1 << 12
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
def _update(run: Ints, s: _Scalars, weight: Floats, copy: Floats, precision: tuple[int, float]) -> None:
    gradient, m, v = (
        pointer_to("float32", run[columns.GRADIENT]),
        pointer_to("float32", run[columns.M]),
        pointer_to("float32", run[columns.V]),
    )
    beta_1, rest_1, beta_2, rest_2 = s.betas
    scale, step_size, velocity_scale, epsilon = s.gradient_scale[0], s.step_size[0], s.velocity_scale[0], s.epsilon[0]
    decay, stop, rounds = s.decay[0] * run[columns.DECAYS], run[columns.STOP], run[columns.ROUNDS]
    for i in range(run[columns.START], stop, LANES):
        count = stop - i
        g, old = scale * load(gradient, i, count), load(weight, i, count)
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


@helper
def _update_wide(run: Ints, s: _Scalars) -> None:
    _update(run, s, pointer_to("float32", run[columns.WEIGHT]), pointer_to("float32", 0), _FLOAT16)


@helper
def _update_any(run: Ints, s: _Scalars) -> None:
    if run[columns.ROUNDS] and run[columns.IS_BFLOAT16]:
        _update(run, s, pointer_to("bfloat16", run[columns.WEIGHT]), pointer_to("float32", 0), _BFLOAT16)
    elif run[columns.ROUNDS]:
        _update(run, s, pointer_to("float16", run[columns.WEIGHT]), pointer_to("float32", 0), _FLOAT16)
    elif run[columns.IS_BFLOAT16]:
        _update(
            run, s, pointer_to("float32", run[columns.WEIGHT]), pointer_to("bfloat16", run[columns.COPY]), _BFLOAT16
        )
    else:
        _update(run, s, pointer_to("float32", run[columns.WEIGHT]), pointer_to("float16", run[columns.COPY]), _FLOAT16)


@kernel
def _adamw(update: Any, runs: Ints, scalars: _Scalars, first: int, last: int) -> None:
    if scalars.enabled[0] and not scalars.fault[0]:
        for item in range(first, last):
            update(runs + item * columns.COLUMNS, scalars)


@register("adamw", "cpu")
class AdamW(columns.TabledAdamW[CpuContext]):
    def forward(self, *buffers: Any) -> None:
        runs, update = self.runs(buffers, _RUN), _update_any if self.dtypes & set(dtypes.HALVES) else _update_wide
        arguments = update, self.context.table_of(runs), _Scalars(*self.scalars(buffers))
        self.context.keep_alive(buffers)
        self.context.for_ranges(len(runs), _adamw, *arguments, nanoseconds=16 * self.elements / LANES)

"""The gates of the LSTM and of the GRU, for one vector of units at one step of one sequence."""

from typing import NamedTuple

from mila.backend.cpu.codegen.kernel import helper
from mila.backend.cpu.codegen.maths import sigmoid, tanh
from mila.backend.cpu.codegen.pointers import Floats
from mila.backend.cpu.codegen.vectors import Vector, load, select, splat, store


class Units(NamedTuple):
    """Each points at the first of the units that are `left`; one gate is `units` after the other.

    `gates` holds the recurrent product at first, and the saved gates afterwards. `extra` saves the LSTM's `c` before
    the step, or the GRU's candidate. Going backward, `x` and `c` are the gradients of the projected input and of `c`.
    """

    x: Floats
    c: Floats
    gates: Floats
    extra: Floats
    units: int
    left: int


@helper
def flushed(gradient: Vector) -> Vector:
    """Over many steps a gradient fades into the subnormal numbers, on which many processors are very slow."""
    return select(abs(gradient) < 1e-30, 0.0, gradient)


@helper
def _get(step: Units, gates: Floats, number: int) -> Vector:
    return load(gates, number * step.units, step.left)


@helper
def _put(step: Units, gates: Floats, values: tuple[Vector, ...]) -> None:
    for number in range(len(values)):
        store(gates, number * step.units, values[number], step.left)


@helper
def _argument(step: Units, number: int) -> Vector:
    return _get(step, step.x, number) + _get(step, step.gates, number)


@helper
def lstm_forward(step: Units, h: Vector) -> Vector:
    """Gives the new `h`."""
    i, f, o = sigmoid(_argument(step, 0)), sigmoid(_argument(step, 1)), sigmoid(_argument(step, 3))
    g, before = tanh(_argument(step, 2)), _get(step, step.c, 0)
    c = f * before + i * g
    _put(step, step.gates, (i, f, g, o))
    _put(step, step.extra, (before,))
    _put(step, step.c, (c,))
    return o * tanh(c)


@helper
def lstm_backward(step: Units, dproduct: Floats, h: Floats, dh: Vector) -> Vector:
    """Writes the recurrent product's gradient, which is also that of `x`. Gives what reaches the old `h` beside it."""
    gates, before = step.gates, _get(step, step.extra, 0)
    i, f, g, o = _get(step, gates, 0), _get(step, gates, 1), _get(step, gates, 2), _get(step, gates, 3)
    squashed = tanh(f * before + i * g)
    dc = _get(step, step.c, 0) + dh * o * (1.0 - squashed * squashed)
    di, df, do = dc * g * i * (1.0 - i), dc * before * f * (1.0 - f), dh * squashed * o * (1.0 - o)
    _put(step, dproduct, (di, df, dc * i * (1.0 - g * g), do))
    _put(step, step.c, (flushed(dc * f),))
    return splat(0.0)


@helper
def gru_forward(step: Units, h: Vector) -> Vector:
    z, r = sigmoid(_argument(step, 0)), sigmoid(_argument(step, 1))
    candidate = tanh(_get(step, step.x, 2) + r * _get(step, step.gates, 2))
    _put(step, step.gates, (z, r))
    _put(step, step.extra, (candidate,))
    return z * h + (1.0 - z) * candidate


@helper
def gru_backward(step: Units, dproduct: Floats, h: Floats, dh: Vector) -> Vector:
    z, r, candidate = _get(step, step.gates, 0), _get(step, step.gates, 1), _get(step, step.extra, 0)
    dn = dh * (1.0 - z) * (1.0 - candidate * candidate)
    dz, dr = dh * (_get(step, h, 0) - candidate) * z * (1.0 - z), dn * _get(step, step.gates, 2) * r * (1.0 - r)
    _put(step, dproduct, (dz, dr, dn * r))
    _put(step, step.x, (dz, dr, dn))
    return dh * z

"""The LSTM and the GRU, each as one op for all time steps."""

from collections.abc import Callable
from typing import Any

from mila.backend.contracts import structured as contracts
from mila.graph import Tensor, as_dtype, primitives
from mila.graph.elementwise import tanh, where
from mila.graph.op import fused_with_several_outputs
from mila.ops.activations import sigmoid
from mila.ops.control import scan
from mila.ops.fused import linear
from mila.ops.operands import widened
from mila.ops.shapes import swapaxes


def _columns(x: Tensor, count: int) -> Any:
    return primitives.split(x, axis=1, sizes=(x.shape[1] // count,) * count)


def _scan(step: Callable[..., list[Tensor]], projected: Tensor, mask: Tensor | None, *first: Tensor) -> Any:
    def turn(states: list[Tensor], slices: tuple[Tensor, Tensor | None]) -> tuple[list[Tensor], Tensor]:
        x, kept = slices
        new = step(x, *states)
        new = new if kept is None else [where(kept[:, None], a, b) for a, b in zip(new, states, strict=True)]
        return new, new[0]

    by_time = swapaxes(widened(projected), 0, 1), None if mask is None else swapaxes(mask, 0, 1)
    states, sequence = scan(turn, [widened(state) for state in first], by_time)
    return tuple(as_dtype(y, projected.dtype) for y in (swapaxes(sequence, 0, 1), *states))


@fused_with_several_outputs(contracts.lstm)
def lstm(projected: Tensor, h: Tensor, c: Tensor, mask: Tensor | None, kernel: Tensor) -> Any:
    kernel = widened(kernel)

    def step(x: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
        i, f, g, o = _columns(x + linear(h, kernel, None), 4)
        c = sigmoid(f) * c + sigmoid(i) * tanh(g)
        return [sigmoid(o) * tanh(c), c]

    return _scan(step, projected, mask, h, c)


@fused_with_several_outputs(contracts.gru)
def gru(projected: Tensor, h: Tensor, mask: Tensor | None, kernel: Tensor, bias: Tensor | None) -> Any:
    kernel, bias = widened(kernel), None if bias is None else widened(bias)

    def step(x: Tensor, h: Tensor) -> list[Tensor]:
        (xz, xr, xn), (hz, hr, hn) = _columns(x, 3), _columns(linear(h, kernel, bias), 3)
        z = sigmoid(xz + hz)
        return [z * h + (1 - z) * tanh(xn + sigmoid(xr + hr) * hn)]

    return _scan(step, projected, mask, h)

"""The LSTM and the GRU, each as one op for all time steps."""

from collections.abc import Callable
from typing import Any

from mila.backend.contracts import structured as contracts
from mila.graph import Tensor, as_dtype, as_shape, primitives
from mila.graph.elementwise import tanh, where
from mila.graph.op import fused_with_several_outputs
from mila.ops.activations import sigmoid
from mila.ops.fused import linear
from mila.ops.operands import widened


def _columns(x: Tensor, count: int) -> Any:
    """Cuts everything after the batch axis into equal runs."""
    width = x.spec.around(0)[2]
    return primitives.split(as_shape(x, (x.shape[0], width)), axis=1, sizes=(width // count,) * count)


def _scan(step: Callable[..., list[Tensor]], projected: Tensor, mask: Tensor | None, *first: Tensor) -> Any:
    batch, steps, _ = projected.shape
    states, sequence = [widened(state) for state in first], []
    masks = [None] * steps if mask is None else _columns(mask, steps)
    for x, kept in zip(_columns(widened(projected), steps), masks, strict=True):
        new = step(x, *states)
        states = new if kept is None else [where(kept, a, b) for a, b in zip(new, states, strict=True)]
        sequence.append(states[0])
    joined = as_shape(primitives.concatenate(*sequence, axis=1), (batch, steps, first[0].shape[1]))
    return tuple(as_dtype(y, projected.dtype) for y in (joined, *states))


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

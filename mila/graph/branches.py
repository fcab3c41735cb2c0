"""A branch in a trace. It runs whether or not it is taken, so all that it could do to the rest is shut off."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from mila import dtypes
from mila.graph import primitives
from mila.graph.scope import scope, scoped
from mila.graph.tape import request
from mila.graph.tensor import Node, Tensor
from mila.graph.trace import Trace

T = TypeVar("T")


def traced_branch(function: Callable[[], T], taken: Tensor) -> T:
    """Unless the boolean holds, the function's writes, checks and gradients do not count."""
    trace = scope.trace
    assert trace is not None
    start = len(trace.nodes)
    with scoped(condition=taken if scope.condition is None else scope.condition & taken):
        result = function()
    _gate_gradients(trace, start, taken)
    return result


def _gate_gradients(trace: Trace, start: int, taken: Tensor) -> None:
    """An untaken branch gets a gradient of zero, which an infinite derivative in it would turn into NaN.

    So each tensor from outside enters through a gate, whose gradient selects instead of multiplying.
    """
    nodes, trace.nodes[start:] = trace.nodes[start:], []
    inside = {x for node in nodes for x in node.results}
    gates: dict[tuple[Tensor, tuple[object, ...]], Tensor] = {}

    def gated(x: Tensor | None, reader: Node) -> Tensor | None:
        if x is None or x in inside or not dtypes.is_float(x.dtype):
            return x
        if (x, reader.tapes) not in gates:
            gates[x, reader.tapes] = Tensor(x.spec)
            trace.add(Node(primitives.gate, (x, taken), {}, (gates[x, reader.tapes],), reader.owner, reader.tapes))
        return gates[x, reader.tapes]

    for node in nodes:
        is_recorded = node.tapes and node.op.differentiable and node.op is not request
        trace.add(replace(node, inputs=tuple(gated(x, node) for x in node.inputs)) if is_recorded else node)

"""Branches that all run, and of whose results one is selected. All else that the others could do is shut off."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from mila import dtypes
from mila.graph import elementwise, faults, primitives
from mila.graph.control.body import Body, is_light, looked_up, replay
from mila.graph.control.building import Branches
from mila.graph.control.nodes import branch
from mila.graph.scope import scope, scoped
from mila.graph.tape import request
from mila.graph.tensor import Node, Tensor
from mila.graph.trace import Trace

T = TypeVar("T")


def choose(index: Tensor, branches: Branches, results: Sequence[Sequence[Tensor]]) -> list[Tensor]:
    """The results of the branch with this number. Light branches all run, since they then join their neighbours."""
    bodies, operands = branches.close(results)
    if not all(is_light(node) or node.op is faults.check for body in bodies for node in body.nodes):
        return branches.results(branch(index, *operands, bodies=bodies))
    selected: list[Tensor] = []
    for number, body in enumerate(bodies):
        taken = index == number
        outputs = shut_off_unless(taken, partial(_inlined, body, operands))
        selected = [elementwise.where(taken, a, b) for a, b in zip(outputs, selected, strict=False)] or outputs
    return branches.results(selected)


def _inlined(body: Body, operands: Sequence[Tensor]) -> list[Any]:
    values = dict(zip(body.inputs, operands, strict=True))
    for node in body.nodes:
        if node.op is faults.check:
            faults.require_bounds(list(zip(looked_up(values, node.inputs), node.settings["bounds"], strict=True)))
        else:
            replay([node], values)
    return looked_up(values, body.outputs)


def shut_off_unless(taken: Tensor, function: Callable[[], T]) -> T:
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
        is_recorded = (node.tapes or trace.is_taped) and node.op.differentiable and node.op is not request
        trace.add(replace(node, inputs=tuple(gated(x, node) for x in node.inputs)) if is_recorded else node)

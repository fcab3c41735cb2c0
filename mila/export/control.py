"""Loops and branches as ONNX's `Loop` and `If`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from mila.export.draft import GOING, TURN, Draft, Port
from mila.graph import Op, Tensor
from mila.graph import control as ops
from mila.graph.control import Body

Inline: TypeAlias = Callable[[Body, Sequence[Any]], list[str]]
"""Adds the steps of a body for these inputs, and gives the names of its outputs."""

_BEFORE_FIRST = np.iinfo("int64").min


def _ports(tensors: Sequence[Tensor]) -> list[Port]:
    """Without sizes, which may follow a free axis."""
    return [Port(x.dtype, (None,) * x.ndim) for x in tensors]


def _scan(
    draft: Draft,
    inline: Inline,
    *inputs: Tensor,
    body: Body,
    carries: int,
    sequences: int,
    length: int,
    reverse: bool,
    **_: Any,
) -> list[str]:
    """ONNX's own `Scan` needs a sequence, and fewer runtimes have it."""
    initial, sliced, constants = inputs[:carries], inputs[carries : carries + sequences], inputs[carries + sequences :]

    def turn(number: str, going: str, *state: str) -> list[str]:
        position = draft.add("Sub", -1, number) if reverse else number
        return [going, *inline(body, [*state, *(draft.add("Gather", x, position) for x in sliced), *constants])]

    graph = draft.subgraph("body", [TURN, GOING, *_ports(initial)], [GOING, *_ports(body.outputs)], turn)
    results = draft.add_with_subgraphs(len(body.outputs), "Loop", length, np.array(True), *initial, subgraphs=[graph])
    for index in range(carries, len(results)):
        # After no turn, the runtime cannot know the other sizes.
        results[index] = draft.reshape(results[index], (length, *body.outputs[index].shape))
        if reverse:
            results[index] = draft.add("Slice", results[index], [-1], [_BEFORE_FIRST], [0], [-1])
    return results


def _repeat(draft: Draft, inline: Inline, *inputs: Tensor, body: Body, carries: int, **_: Any) -> list[str]:
    """The first carry says whether to go on."""
    initial, constants = inputs[:carries], inputs[carries:]

    def turn(number: str, going: str, *state: str) -> list[str]:
        new = inline(body, [*state, *constants])
        return [new[0], *new]

    graph = draft.subgraph("body", [TURN, GOING, *_ports(initial)], [GOING, *_ports(initial)], turn)
    return draft.add_with_subgraphs(carries, "Loop", None, initial[0], *initial, subgraphs=[graph])


def _branch(
    draft: Draft, inline: Inline, index: Tensor, *operands: Tensor, bodies: Sequence[Body], **_: Any
) -> list[str]:
    """Halves the choice, since protobuf limits how deep graphs nest."""
    gives = _ports(bodies[0].outputs)

    def choose(start: int, stop: int) -> list[str]:
        if stop - start == 1:
            return inline(bodies[start], operands)
        middle = (start + stop) // 2
        halves = {"then_branch": partial(choose, start, middle), "else_branch": partial(choose, middle, stop)}
        graphs = [draft.subgraph(role, [], gives, half) for role, half in halves.items()]
        is_early = draft.add("Less", index, np.array(middle, "int32"))
        return draft.add_with_subgraphs(len(gives), "If", is_early, subgraphs=graphs)

    return choose(0, len(bodies))


TRANSLATIONS: dict[Op, Callable[..., list[str]]] = {ops.scan: _scan, ops.repeat: _repeat, ops.branch: _branch}
"""Each takes `(draft, inline, *inputs, **settings)`."""

"""Runs passes on each body as on a graph of its own, and makes its node anew."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from mila import dtypes
from mila.compiler.passes.control.hoisting import Hoisting
from mila.compiler.passes.patterns import sources_in
from mila.compiler.passes.rewriter import HANDLED, Rewriter
from mila.graph import Graph, Node, Tensor, Trace, elementwise
from mila.graph.control import Body, Branches, Control, Inside, Loop, branch, replay, scan
from mila.graph.control.body import looked_up
from mila.graph.op import base_of
from mila.graph.scope import Tape, scope, scoped

Passes: TypeAlias = Callable[[Graph], Graph]


def rebuild(graph: Graph, passes: Passes, prunes: bool = False) -> Graph:
    """With `prunes`, a node loses the outputs that nothing reads. Until gradients are known, one may need them."""
    if not any(isinstance(node.op, Control) for node in graph.nodes):
        return graph
    graph, live = _pruned(graph) if prunes else (graph, {})
    new, sources = Rewriter(graph), sources_in(graph)

    def visit(node: Node) -> Any:
        if not isinstance(node.op, Control):
            return None
        inputs, kept = new.inputs(node), live.get(node, range(len(node.outputs)))
        lasting = node.settings.get("carries", 0) + node.settings.get("sequences", 0)
        arguments = node.op.arguments(inputs)
        known = {
            slot: x for slot, x in enumerate(arguments) if slot >= lasting and x.trace is None and x not in sources
        }
        bodies = [_treated(graph, body, known, kept, passes) for body in node.op.bodies(node)]
        outputs = _branch(bodies, inputs) if node.op is branch else _loop(node, bodies[0], inputs, kept)
        new.renamed.update(zip((node.outputs[index] for index in kept), outputs, strict=True))
        return HANDLED

    return new.run(visit)


def _pruned(graph: Graph) -> tuple[Graph, dict[Node, Sequence[int]]]:
    """The graph without dead nodes, and the numbers of the outputs that each loop or branch must give."""
    live, nodes, outputs = set(graph.results), [], dict[Node, Sequence[int]]()
    for node in reversed(graph.nodes):
        if live.isdisjoint(node.results) and not node.op.is_indispensable(node):
            continue
        nodes.append(node)
        if isinstance(node.op, Control):
            kept, slots = node.op.needs(node.settings, {index for index, y in enumerate(node.outputs) if y in live})
            outputs[node] = sorted(kept)
            live.update(node.inputs[slot] for slot in slots)
        else:
            live.update(node.reads)
    return replace(graph, nodes=tuple(reversed(nodes))), outputs


def _treated(outer: Graph, body: Body, known: dict[int, Tensor], kept: Sequence[int], passes: Passes) -> Body:
    """It has only the outputs that are kept, and reads the known constants in the places of their inputs."""
    trace, tapes = Trace(), tuple(Tape(tape.label) for tape in scope.tapes)
    with trace.active(), scoped(tapes=tapes):
        inputs = tuple(trace.input(x.spec) for x in body.inputs)
        values = {x: known.get(slot, inputs[slot]) for slot, x in enumerate(body.inputs)}
        replay(body.needed_for(kept)[0], values)
    outputs = looked_up(values, [body.outputs[index] for index in kept])
    learned = frozenset(x for x in inputs if tapes and dtypes.is_float(x.dtype))
    return through(passes, outer, Body(trace, inputs, tuple(trace.nodes), tuple(outputs)), learned)


def through(passes: Passes, outer: Graph, body: Body, learned: frozenset[Tensor] = frozenset()) -> Body:
    present = tuple(y for y in body.outputs if y is not None)
    graph = passes(Graph(body.trace, outer.context, body.nodes, present, {}, learned))
    outputs = iter(graph.outputs)
    return replace(body, nodes=graph.nodes, outputs=tuple(None if y is None else next(outputs) for y in body.outputs))


def _loop(node: Node, body: Body, inputs: Sequence[Tensor], kept: Sequence[int]) -> list[Tensor]:
    carried = [index for index in kept if index < node.settings["carries"]]
    hoisting, loop = Hoisting(node, body, inputs), Loop([inputs[index] for index in carried])
    with loop.inside():
        values = hoisting.lasting | {x: loop.slice_of(sequence) for x, sequence in hoisting.stacked.items()}
        values |= {body.inputs[index]: carry for index, carry in zip(carried, loop.carries, strict=True)}
        replay(hoisting.remaining, values)
    outputs, settings = looked_up(values, body.outputs), node.settings
    if node.op is not scan:
        return loop.repeat(outputs, settings["limit"])
    carries, slices = outputs[: len(carried)], outputs[len(carried) :]
    last, stacks = loop.scan(carries, slices, settings["length"], settings["reverse"], settings["vectorized"])
    return [*last, *stacks]


def _branch(bodies: Sequence[Body], inputs: Sequence[Tensor]) -> Sequence[Tensor]:
    branches, results = Branches([Inside() for _ in bodies]), []
    for trace, body in zip(branches.traces, bodies, strict=True):
        hoisting = Hoisting(None, body, inputs[1:])
        with trace.active():
            replay(hoisting.remaining, values := dict(hoisting.lasting))
        results.append(looked_up(values, body.outputs))
    closed, operands = branches.close(results)
    outputs: Sequence[Tensor] = branch(inputs[0], *operands, bodies=closed)
    return outputs


def finish(graph: Graph, passes: Passes, last: Passes) -> Graph:
    """Runs the remaining passes on the bodies. Before the `last`, each output gets a node that can write it."""
    if not any(isinstance(node.op, Control) for node in graph.nodes):
        return graph
    new = Rewriter(graph)

    def visit(node: Node) -> Any:
        if not isinstance(node.op, Control):
            return None
        carries, bodies = node.settings.get("carries", 0), []
        for body in node.op.bodies(node):
            bodies.append(through(last, graph, with_own_outputs(through(passes, graph, body), carries)))
        return node.op(*new.inputs(node), **node.op.with_bodies(node, bodies))

    return new.run(visit)


def with_own_outputs(body: Body, carries: int) -> Body:
    """Adds a copy of each output that is an input, a constant, a part of a tensor or another output.

    It follows the original at once, and so joins a region that has that at hand.
    """
    claimed: set[Tensor] = set()
    outputs, copies = list(body.outputs), dict[Node | None, list[Node]]()
    for index, y in enumerate(body.outputs):
        if y is None or (index < carries and y is body.inputs[index]):
            continue
        root = base_of(y)
        if root.node is None or root.size != y.size or root in claimed:
            with body.trace.capture() as made:
                outputs[index] = elementwise.cast(y, dtype=y.dtype)
            copies.setdefault(y.node, []).extend(made)
        claimed.add(root)
    nodes = [*copies.get(None, ()), *(each for node in body.nodes for each in (node, *copies.get(node, ())))]
    return replace(body, nodes=tuple(nodes), outputs=tuple(outputs))

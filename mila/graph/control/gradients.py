"""The gradient of a scan is a scan the other way, and that of a branch is a branch.

The forward node is made to keep what the backward one needs, as further outputs.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from mila import dtypes
from mila.backend.contracts import custom, fused
from mila.backend.core import DeviceContext, Spec
from mila.graph import autodiff, elementwise, primitives
from mila.graph.batching import batched, can_batch
from mila.graph.control.body import Body, Values, looked_up
from mila.graph.control.building import Branches, Inside, Loop
from mila.graph.control.halves import Halves
from mila.graph.control.nodes import all_nodes, branch, repeat, scan
from mila.graph.control.selection import choose
from mila.graph.op import Gradients
from mila.graph.primitives import as_dtype
from mila.graph.scope import eagerly
from mila.graph.tensor import Node, Tensor


def _constants(body: Body, arguments: Sequence[Tensor], wanted: Sequence[bool], start: int = 0) -> Values:
    triples = list(zip(body.inputs, arguments, wanted, strict=True))[start:]
    return {x: argument for x, argument, want in triples if argument.trace is None and not want}


def _extend(node: Node, specs: Sequence[Spec], **settings: Any) -> list[Tensor]:
    """Gives a node that has been emitted further outputs."""
    added = [Tensor(spec) for spec in specs]
    for x in added:
        x.trace, x.node = node.results[0].trace, node
    node.outputs, node.settings = (*node.outputs, *added), node.settings | settings
    return added


def _filled(gradient: Tensor | None, like: Tensor, dtype: str) -> Tensor:
    return primitives.zeros(like.shape, dtype) if gradient is None else as_dtype(gradient, dtype)


class _ScanGradient:
    """A product's gradient for a weight is not taken turn by turn, but afterwards, as one product of the stacks.

    So is that of a bias, and that of a tensor which the turns pick from. Such nodes are called late here.
    """

    def __init__(self, node: Node, arriving: list[Any], wanted: list[bool], context: DeviceContext) -> None:
        self._node, self._arriving, self._wanted, self._context = node, arriving, wanted, context
        self._body: Body = node.settings["body"]
        self._carries = node.settings["carries"]
        self._first_constant = self._carries + node.settings["sequences"]
        self._outside = dict(zip(self._body.inputs, node.inputs, strict=True))
        self._lasting = set(self._body.inputs[self._first_constant :])

    def gradients(self) -> Gradients:
        body, seeded = self._body, self._seeded()
        late = {node: weights for node in body.nodes if (weights := self._late_inputs(node))}
        halves = Halves(body, _constants(body, self._node.inputs, self._wanted, self._first_constant), late)
        slots = [slot for slot in seeded if slot < self._carries]
        slots += [slot for slot in range(self._carries, len(body.inputs)) if self._wanted[slot]]
        sources = [*(body.inputs[slot] for slot in slots), *(node.outputs[0] for node in late)]
        found = dict(zip(sources, halves.differentiate(seeded, halves.of(sources), self._context), strict=True))

        reached = [node for node in late if found[node.outputs[0]] is not None]
        operands = [x for node in reached for x in node.reads if x.trace is not None and x not in self._lasting]
        found_at = {slot: found[body.inputs[slot]] for slot in slots}
        stacked = [*(found[node.outputs[0]] for node in reached), *halves.of(operands)]
        gradients, stacks = self._backwards(halves, seeded, found_at, stacked)

        values = self._outside | dict(zip(operands, stacks[len(reached) :], strict=True))
        for node, dy in zip(reached, stacks, strict=False):
            for x, gradient in self._afterwards(node, late[node], values, dy):
                slot = next(slot for slot, each in enumerate(body.inputs) if each is x)
                gradients[slot] = gradients[slot] + gradient if slot in gradients else gradient
        return [gradients.get(slot) for slot in range(len(body.inputs))]

    def _seeded(self) -> list[int]:
        """The outputs that a turn gets a gradient for. A carry needs one if it leads to another that has."""
        body, carries = self._body, range(self._carries)
        sources = {x for x, want in zip(body.inputs, self._wanted, strict=True) if want}
        while True:
            varying = autodiff.dependents(body.nodes, list(sources))
            more = {body.inputs[i] for i in carries if body.outputs[i] in varying}
            if more <= sources:
                break
            sources |= more
        seeded = {index for index, dy in enumerate(self._arriving) if dy is not None}
        while True:
            reached = autodiff.feeding(body.nodes, (body.outputs[index] for index in seeded))
            fed = {i for i in carries if body.inputs[i] in reached and body.inputs[i] in sources}
            if fed <= seeded:
                return sorted(seeded)
            seeded |= fed

    def _late_inputs(self, node: Node) -> list[Tensor]:
        is_product = node.op.contract is fused.linear or node.op in (primitives.matmul, primitives.gather)
        varying = [x is not None and x.trace is not None and x not in self._lasting for x in node.inputs]
        if not (is_product or node.op is elementwise.add) or not any(varying) or not can_batch(node, varying):
            return []
        wanted = {x for x, want in zip(self._body.inputs, self._wanted, strict=True) if want}
        return [x for x in dict.fromkeys(node.reads) if x in self._lasting and x in wanted]

    def _backwards(
        self, halves: Halves, seeded: list[int], found: dict[int, Any], stacked: list[Tensor]
    ) -> tuple[dict[int, Tensor], list[Tensor]]:
        """Emits the scan. Gives the inputs' gradients by their positions, and the stacks of `stacked`."""
        node, inputs, settings = self._node, halves.inputs, self._node.settings
        carried = [slot for slot in found if slot < self._carries]
        sliced = [slot for slot in found if self._carries <= slot < self._first_constant and found[slot] is not None]
        summed = [slot for slot in found if slot >= self._first_constant and found[slot] is not None]
        results = [*(found[slot] for slot in (*carried, *summed, *sliced)), *stacked]
        kept = halves.settle(results, inputs[self._carries :], inputs[self._first_constant :])
        sequences = dict(zip(inputs[self._carries : self._first_constant], node.inputs[self._carries :], strict=False))
        sequences |= self._stacks_of(kept, halves)

        first = [_filled(self._arriving[slot], inputs[slot], inputs[slot].dtype) for slot in carried]
        loop = Loop([*first, *(_filled(None, inputs[slot], dtypes.accumulator(inputs[slot].dtype)) for slot in summed)])
        with loop.inside():
            values = dict(zip(inputs, node.inputs, strict=True)) | {x: loop.slice_of(s) for x, s in sequences.items()}
            seeds = [*loop.carries[: len(carried)], *(loop.slice_of(self._arriving[i]) for i in seeded[len(carried) :])]
            given = halves.pull_back(values, seeds, results)
            new = [_filled(dx, carry, carry.dtype) for dx, carry in zip(given, loop.carries, strict=False)]
            new[len(carried) :] = map(elementwise.add, loop.carries[len(carried) :], new[len(carried) :])
        last, stacks = loop.scan(
            new, given[len(new) :], settings["length"], not settings["reverse"], settings["vectorized"]
        )
        return dict(zip((*carried, *summed, *sliced), (*last, *stacks), strict=False)), stacks[len(sliced) :]

    def _stacks_of(self, kept: list[Tensor], halves: Halves) -> dict[Tensor, Tensor]:
        node = self._node
        stacks = dict(zip(halves.outputs[self._carries :], node.outputs[self._carries :], strict=True))
        new = [x for x in kept if x not in stacks]
        specs = [Spec((node.settings["length"], *x.shape), x.dtype) for x in new]
        stacks.update(zip(new, _extend(node, specs, body=halves.forward([*halves.outputs, *new])), strict=True))
        return {x: stacks[x] for x in kept}

    def _afterwards(self, node: Node, weights: list[Tensor], values: Values, dy: Tensor) -> list[tuple[Tensor, Tensor]]:
        def for_all_turns(*given: Tensor) -> Sequence[Tensor]:
            inputs = looked_up(values | dict(zip(weights, given, strict=True)), node.inputs)
            return batched(node, inputs, self._node.settings["length"])

        found = autodiff.through(for_all_turns, looked_up(values, weights), [dy], [True] * len(weights), self._context)
        return [(x, gradient) for x, gradient in zip(weights, found, strict=True) if gradient is not None]


def _through_branch(node: Node, arriving: list[Any], wanted: list[bool], context: DeviceContext) -> Gradients:
    index, *operands = node.inputs
    slots = [slot for slot, want in enumerate(wanted[1:]) if want]
    parts, outputs = [], []
    for body in node.settings["bodies"]:
        halves = Halves(body, _constants(body, operands, wanted[1:]), {})
        seeded = [i for i, dy in enumerate(arriving) if dy is not None and body.outputs[i] is not None]
        found = halves.differentiate(seeded, [halves.inputs[slot] for slot in slots], context)
        parts.append((halves, seeded, found, halves.settle(found, halves.inputs, ())))

    all_kept = [x for *_, kept in parts for x in kept]
    bodies = (halves.forward([*halves.outputs, *map({x: x for x in kept}.get, all_kept)]) for halves, *_, kept in parts)
    outside = dict(zip(all_kept, _extend(node, [x.spec for x in all_kept], bodies=tuple(bodies)), strict=True))

    columns = zip(*(found for _, _, found, _ in parts), strict=True)
    kinds = [
        dtypes.promote(operands[slot].dtype, *(dx.dtype for dx in column if dx is not None))
        for slot, column in zip(slots, columns, strict=True)
    ]
    branches = Branches([Inside() for _ in parts])
    for trace, (halves, seeded, found, _) in zip(branches.traces, parts, strict=True):
        with trace.active():
            values = outside | dict(zip(halves.inputs, operands, strict=True))
            given = halves.pull_back(values, [arriving[i] for i in seeded], found)
            outputs.append(list(map(_filled, given, (operands[slot] for slot in slots), kinds)))
    backward_bodies, reads = branches.close(outputs)
    gradients = dict(zip(slots, branch(index, *reads, bodies=backward_bodies), strict=True))
    return [None, *map(gradients.get, range(len(operands)))]


def _through_repeat(node: Node, arriving: list[Any], wanted: list[bool], context: DeviceContext) -> Gradients:
    """Stacks need a length. So it runs once more, as a scan whose turns do nothing after the last."""
    counted = _count_turns(node)
    if counted is None and node.settings["limit"] is None:
        raise ValueError(
            f"{node.owner or 'A function'} takes a gradient through a loop whose number of turns depends on tensors, "
            "so it must keep the values of each turn. Use `while_loop` with a number for `maximum_iterations`, or put "
            "`ops.stop_gradient` around its results."
        )
    again = all_nodes(_without_effects(node.settings["body"]).nodes)
    if call := next((inner for inner in again if inner.op.contract is custom.numpy_function), None):
        raise ValueError(
            f"A gradient runs the turns of a `while_loop` again, so it would call `{call.settings['call'].name}` "
            "twice. Use `scan`, or `fori_loop` with numbers for bounds, which keep what it gave."
        )
    return autodiff.through(partial(_as_scan, node, counted), node.inputs, arriving, wanted, context)


def _without_effects(body: Body) -> Body:
    kept = (node for node in body.nodes if not node.op.has_effect(node) or _is_read(node, body))
    return replace(body, nodes=tuple(kept))


def _is_read(node: Node, body: Body) -> bool:
    return not {*body.outputs, *(x for other in body.nodes for x in other.reads)}.isdisjoint(node.results)


def _count_turns(node: Node) -> int | None:
    """If constants alone decide that."""
    body, carries = _without_effects(node.settings["body"]), node.settings["carries"]
    outputs, slots = repeat.needs(node.settings | {"body": body}, set())
    nodes, _ = body.needed_for(outputs)
    known = {slot: x if x.trace is None else x.trace.evaluate(x) for slot, x in enumerate(node.inputs) if slot in slots}
    if any(x is None for x in known.values()) or any(node.op.has_effect(node) for node in nodes):
        return None
    turn, count = replace(body, nodes=tuple(nodes)), 0
    state = [known.get(slot, x) for slot, x in enumerate(body.inputs)]
    with eagerly():
        while state[0]:
            state[:carries], count = turn(*state), count + 1
    return count


def _as_scan(node: Node, counted: int | None, *inputs: Tensor) -> Sequence[Tensor]:
    body, first = _without_effects(node.settings["body"]), inputs[: node.settings["carries"]]
    constants, length = inputs[len(first) :], node.settings["limit"] if counted is None else counted
    if not length:
        return first
    loop = Loop(first)
    with loop.inside():
        if counted is None:
            branches = Branches([Inside(), Inside()])
            with branches.traces[1].active():
                new = body(*loop.carries, *constants)
            new = choose(as_dtype(loop.carries[0], "int32"), branches, [loop.carries, new])
        else:
            new = body(*loop.carries, *constants)
    return loop.scan(new, [], length, reverse=False, vectorized=False)[0]


scan.pull_back = lambda *arguments: _ScanGradient(*arguments).gradients()
branch.pull_back, repeat.pull_back = _through_branch, _through_repeat

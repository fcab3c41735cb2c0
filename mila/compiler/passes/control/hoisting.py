"""Moves work out of a body: what all turns share, and what can be done for all of them at once."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from mila.backend.contracts import fused
from mila.graph import Node, Tensor, elementwise, faults, primitives
from mila.graph.batching import batched, can_batch
from mila.graph.control import Body, replay, scan
from mila.graph.control.body import Values, looked_up
from mila.graph.scope import scoped

_PRODUCTS = fused.linear, fused.matmul_bias_gelu, fused.matmul_bias_relu
_ALWAYS_AFFORDED = 1 << 22
_LARGEST_GROWTH = 8
"""A tensor for all turns may have so many elements, or be so many times the size of the loop's largest."""


class Hoisting:
    """Making one emits that work. `lasting` and `stacked` say what the body's tensors are outside."""

    def __init__(self, loop: Node | None, body: Body, arguments: Sequence[Tensor]) -> None:
        self._settings = {} if loop is None else loop.settings
        self._trace, self._is_scan = body.trace, loop is not None and loop.op is scan
        pairs, carries = list(zip(body.inputs, arguments, strict=True)), self._settings.get("carries", 0)
        first_constant = carries + self._settings.get("sequences", 0)
        self.lasting: Values = dict(pairs[first_constant:])
        self.stacked: Values = dict(pairs[carries:first_constant])
        self.remaining: list[Node] = []

        sizes = [x.size for x in (*self.stacked.values(), *(loop.outputs if loop else ()))]
        self._largest = max(_ALWAYS_AFFORDED, _LARGEST_GROWTH * max(sizes, default=0))
        self._carried = _dependents(body.nodes, body.inputs[:carries])
        nodes = [part for node in body.nodes for part in self._apart_from_carries(body, node)]
        self._worthwhile = self._worth_batching(nodes)
        for node in nodes:
            self._place(node)

    def _place(self, node: Node) -> None:
        reads = [x for x in node.reads if x.trace is not None]
        if all(x in self.lasting for x in reads) and self._may_run_once(node):
            replay([node], self.lasting)
        elif node not in self._worthwhile or not self._is_ready(node):
            self.remaining.append(node)
        elif can_batch(node, [x in self.stacked for x in node.inputs]):
            inputs = looked_up(self.stacked, looked_up(self.lasting, node.inputs))
            self.stacked.update(zip(node.outputs, batched(node, inputs, self._settings["length"]), strict=True))
        elif node.op.contract in _PRODUCTS and self._settings["vectorized"] and not node.training:
            self._place_parts(node)
        else:
            self.remaining.append(node)

    def _place_parts(self, node: Node) -> None:
        """A product whose weight differs from turn to turn can be batched as the primitives that it is made of."""
        with self._trace.capture() as parts, scoped(owner=node.owner):
            (y,) = node.op.expand(node.inputs, node.settings)
            self._trace.add(Node(primitives.reshape, (y,), {"shape": y.shape}, node.outputs, node.owner))
        self._worthwhile.update(parts)
        for part in parts:
            self._place(part)

    def _may_run_once(self, node: Node) -> bool:
        """Only a scan is sure to run its body. A broadcast costs nothing where it is read."""
        if not self._is_scan:
            return node.op in (elementwise.cast, primitives.reshape)
        return not node.op.has_effect(node) and (node.op is not elementwise.broadcast or self._settings["vectorized"])

    def _is_ready(self, node: Node) -> bool:
        """Whether its inputs are known outside for all turns, and there is room for its results."""
        reads, length = [x for x in node.reads if x.trace is not None], self._settings["length"]
        fits = self._settings["vectorized"] or all(length * y.size <= self._largest for y in node.results)
        return (
            fits
            and any(x in self.stacked for x in reads)
            and all(x in self.lasting or x in self.stacked for x in reads)
        )

    def _worth_batching(self, nodes: list[Node]) -> set[Node]:
        """Beside carries, only products and lookups gain, with what leads to them. Other work joins a region there."""
        if not self._is_scan:
            return set()
        if self._settings["vectorized"] or not self._settings["carries"]:
            return set(nodes)
        found, live = set[Node](), set[Tensor]()
        for node in reversed(nodes):
            gains = node.op.contract in _PRODUCTS or node.op in (primitives.matmul, primitives.gather, faults.check)
            if self._carried.isdisjoint(node.reads) and (gains or not live.isdisjoint(node.results)):
                found.add(node)
                live.update(node.reads)
        return found

    def _apart_from_carries(self, body: Body, node: Node) -> list[Node]:
        """`[x, h] @ w` becomes `x @ w[:n] + h @ w[n:]`, whose first product needs no carry."""
        joined = node.inputs[0].node if node.op.contract is fused.linear and self._is_scan else None
        if joined is None or joined.op is not primitives.concatenate or node.replaced_class or node.training:
            return [node]
        x, weight, bias = node.inputs
        runs = [list(run) for _, run in groupby(joined.inputs, self._carried.__contains__)]
        is_fixed = self._carried.isdisjoint(node.reads[1:]) and weight not in _dependents(body.nodes, self.stacked)
        if len(runs) != 2 or joined.settings["axis"] != x.ndim - 1 or node.settings.get("transposed") or not is_fixed:
            return [node]
        with body.trace.capture() as parts, scoped(owner=node.owner):
            products: list[Tensor] = []
            for part, rows in _with_rows(runs, weight):
                is_carried = not self._carried.isdisjoint(runs[len(products)])
                products.append(node.op(part, rows, None if is_carried else bias))
                self._carried.update((part, products[-1]) if is_carried else ())
            body.trace.add(Node(elementwise.add, tuple(products), {}, node.outputs, node.owner))
        return parts


def _with_rows(runs: list[list[Tensor]], weight: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    parts = [primitives.concatenate(*run, axis=run[0].ndim - 1) if len(run) > 1 else run[0] for run in runs]
    start = 0
    for part in parts:
        yield part, primitives.window(weight, starts=(start, 0), steps=(1, 1), shape=(part.shape[-1], weight.shape[1]))
        start += part.shape[-1]


def _dependents(nodes: Sequence[Node], sources: Iterable[Tensor]) -> set[Tensor]:
    reached = set(sources)
    for node in nodes:
        if not reached.isdisjoint(node.reads):
            reached.update(node.results)
    return reached

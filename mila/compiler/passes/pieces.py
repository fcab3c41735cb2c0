"""Runs a large head and its loss on a few rows at a time, so that the logits never exist all at once."""

from dataclasses import replace
from typing import Any

from mila.backend.contracts import fused, quantized
from mila.backend.core import ceil_div, round_up
from mila.compiler.passes.patterns import sources_in
from mila.compiler.passes.rewriter import HANDLED, Rewriter
from mila.graph import Graph, Node, Tensor, as_shape, primitives
from mila.graph.float8.linear import linear as float8_linear
from mila.graph.scope import scoped
from mila.graph.sites import FORWARD, Stretch

_PRODUCTS = fused.linear, quantized.scaled_linear, float8_linear.contract


class Piece(Stretch):
    """Some of the rows, from the head's input to their losses."""


class _Head:
    """A product, and all nodes that read its result or what is made of that row by row."""

    def __init__(self, graph: Graph, product: Node) -> None:
        self.nodes, self.wide = [product], set(product.results)
        self.rows, _, _ = product.outputs[0].spec.around(-1)
        for node in graph.nodes:
            if not self.wide.isdisjoint(node.reads):
                self.nodes.append(node)
                self.wide.update([] if _ends_a_row(node) else node.results)
        self.losses = [node for node in self.nodes if node.op.contract is fused.softmax_cross_entropy]

    def keeps_rows_apart(self, node: Node) -> bool:
        """Each piece must need only its own rows, their labels, and constants that serve all rows."""
        x, y = node.inputs[0], node.outputs[0]
        if node.op.pointwise:
            return "shape" not in node.settings and all(map(self._serves_each_row, node.inputs))
        if node.op is primitives.reshape:
            return bool(x.shape[-1:] == y.shape[-1:])
        if node.op is primitives.window:
            is_from_start = not any(node.settings["starts"]) and set(node.settings["steps"]) == {1}
            return is_from_start and x.shape[:-1] == y.shape[:-1]
        if node.op is primitives.argmax or node.op.contract is fused.softmax:
            return bool(node.settings["axis"] % x.ndim == x.ndim - 1)
        return node in self.losses and node.inputs[1] not in self.wide

    def _serves_each_row(self, x: Tensor) -> bool:
        return x in self.wide or (x.node is None and x.ndim <= 1)

    def emit(self, new: Rewriter, lengths: tuple[int, ...]) -> None:
        def cut(x: Tensor) -> Any:
            return primitives.split(x, axis=0, sizes=lengths)

        product, *others = self.nodes
        x, *parameters = new.inputs(product)
        inputs = cut(primitives.as_matrix(x))
        labels = {node: cut(as_shape(new(node.inputs[1]), (self.rows,))) for node in self.losses}
        ends: dict[Node, list[Tensor]] = {node: [] for node in others if _ends_a_row(node)}
        for number, rows in enumerate(inputs):
            with scoped(site=FORWARD.within(Piece()), owner=product.owner):
                first = product.op.apply((rows, *parameters), product.settings, product.binding)
                values = {product.outputs[0]: first}
                for node in others:
                    given = [values.get(x, x) for x in node.inputs]
                    with scoped(owner=node.owner):
                        y = _on_rows(node, [given[0], labels[node][number]] if node in labels else given)
                    values[node.outputs[0]] = y
                    ends.get(node, []).append(y)
        for node, parts in ends.items():
            new.substitute(node, as_shape(primitives.concatenate(*parts, axis=0), node.outputs[0].shape))


def _ends_a_row(node: Node) -> bool:
    return node.op is primitives.argmax or node.op.contract is fused.softmax_cross_entropy


def _on_rows(node: Node, inputs: list[Tensor]) -> Tensor:
    if node.op is primitives.reshape:
        return inputs[0]
    if node.op is primitives.window:
        return primitives.cropped_to(inputs[0], (inputs[0].shape[0], node.outputs[0].shape[-1]))
    settings = node.settings | {"axis": 1} if "axis" in node.settings else node.settings
    result: Tensor = node.op.apply(tuple(inputs), settings, node.binding)
    return result


def divide_heads(graph: Graph) -> Graph:
    """The limit follows from the device's size and not from what is free, so that a run repeats to the bit."""
    limit = graph.context.largest_logits
    while head := _divisible_head(graph, limit):
        count = ceil_div(2 * head.nodes[0].outputs[0].spec.nbytes, limit)
        length = round_up(ceil_div(head.rows, count), graph.context.product_rows)
        graph = _divided(graph, head, tuple(min(length, head.rows - start) for start in range(0, head.rows, length)))
    return graph


def _divisible_head(graph: Graph, limit: int) -> _Head | None:
    for node in graph.nodes:
        is_whole = not any(isinstance(stretch, Piece) for stretch, _ in node.site.places)
        if node.op.contract in _PRODUCTS and node.outputs[0].spec.nbytes > limit and is_whole:
            head = _Head(graph, node)
            is_private = head.wide.isdisjoint([*graph.results, *sources_in(graph)])
            has_one_loss = len(head.losses) == 1 and head.losses[0].tapes == node.tapes
            is_long = head.rows > graph.context.product_rows
            if is_private and has_one_loss and is_long and all(map(head.keeps_rows_apart, head.nodes[1:])):
                return head
    return None


def _divided(graph: Graph, head: _Head, lengths: tuple[int, ...]) -> Graph:
    """The pieces take the loss's place. Whatever needs another of their results before then waits for them."""
    (loss,), members = head.losses, set(head.nodes)
    place, waiting = graph.nodes.index(loss), set[Node | None]()
    for node in graph.nodes[:place]:
        if node not in members and any(x.node in waiting or x.node in members for x in node.reads):
            waiting.add(node)
    earlier = sorted(graph.nodes[: place + 1], key=waiting.__contains__)
    new = Rewriter(replace(graph, nodes=(*earlier, *graph.nodes[place + 1 :])))

    def visit(node: Node) -> Any:
        if node is loss:
            head.emit(new, lengths)
        return HANDLED if node in members else None

    return new.run(visit)


def interleave(graph: Graph) -> Graph:
    """Delays each piece until its gradient is due. Where that needs all the losses, `remat` computes them twice."""
    pieces = {node: piece for node in graph.nodes for piece, _ in node.site.places if isinstance(piece, Piece)}
    if not any(node.site.is_backward for node in pieces):
        return graph
    times = {node: float(time) for time, node in enumerate(graph.nodes)}
    due = {piece: times[node] for node, piece in reversed(pieces.items()) if node.site.is_backward}
    readers, delayed = graph.readers(), dict(times)
    for node, piece in reversed(pieces.items()):
        if not node.site.is_backward and piece in due:
            needs = (delayed[reader] for x in node.results for reader in readers[x] if reader and reader in pieces)
            delayed[node] = min([due[piece] - 0.5, *needs])
    for node in graph.nodes:
        delayed[node] = max([delayed[node], *(delayed[x.node] for x in node.reads if x.node)])
    if any(delayed[node] != times[node] for node in pieces if node.site.is_backward):
        return graph
    for node in pieces:
        node.site = node.site._replace(places=())
    return replace(graph, nodes=tuple(sorted(graph.nodes, key=delayed.__getitem__)))

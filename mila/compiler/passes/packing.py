"""Makes one product of those that share an input, and lets attention read the parts of a product in place.

It follows the patterns, so a product that has taken in its activation is no `linear` any more, and stays apart.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import Any

from mila.backend.contracts.attention import multi_head_attention
from mila.backend.contracts.fused import linear
from mila.compiler.passes.patterns import Match
from mila.compiler.passes.rewriter import HANDLED, Rewriter
from mila.compiler.passes.simplify import drop_dead_code
from mila.graph import Graph, Node, Tensor, as_shape, elementwise, primitives
from mila.graph.float8.linear import linear as float8_linear
from mila.graph.op import origins_of


def pack(graph: Graph) -> Graph:
    match = Match(graph)
    groups, new, done = _groups(graph, match), match.rewriter, set[Node]()
    if not groups and not any(map(_has_separate_operands, graph.nodes)):
        return graph

    def visit(node: Node) -> Any:
        match.root = node
        if node in groups:
            _multiply_at_once(new, groups[node], done)
        elif _has_separate_operands(node):
            operands, others = new.inputs(node)[:3], new.inputs(node)[3:]
            return node.op.apply((*_packed(match, *operands), *others), node.settings, node.binding)
        elif node not in done:
            new.keep(node)
        match.follow(node)
        return HANDLED

    return drop_dead_code(new.run(visit))


def _groups(graph: Graph, match: Match) -> dict[Node, list[Node]]:
    """The products to pack, by the first of each group."""
    places = {node: place for place, node in enumerate(graph.nodes)}
    found: defaultdict[Hashable, dict[Tensor, Node]] = defaultdict(dict)
    for node in graph.nodes:
        is_plain = (node.op.contract is linear or node.op is float8_linear) and len(node.inputs) == 3
        if not is_plain or node.settings.get("transposed") or node.replaced_class:
            continue
        match.root = node
        x, weight, _ = node.inputs
        weights = origins_of(weight)
        # A frozen weight would get a gradient, and an odd width would keep its neighbours off the tensor cores.
        is_trained = not match.sources.isdisjoint(weights)
        group = found[node.op, _identity(match, x), node.tapes, is_trained, match.is_odd(weight.shape[1], weight)]
        start = places[next(iter(group.values()), node)]
        roots = [origins_of(parameter)[-1] for parameter in node.reads[1:]]
        if all(root.node is None or places[root.node] < start for root in roots):
            group.setdefault(weights[-1], node)
    groups = [list(group.values()) for group in found.values() if len(group) > 1]
    return {group[0]: group for group in groups if _is_worth_packing(match, group)}


def _identity(match: Match, x: Tensor) -> Hashable:
    """Equal for the inputs of layers that each reshaped or cast one tensor for themselves."""
    node = match.producer(x, primitives.reshape, sole=False) or match.producer(x, elementwise.cast, sole=False)
    return (x.shape, x.dtype, _identity(match, node.inputs[0])) if node else x


def _is_worth_packing(match: Match, group: list[Node]) -> bool:
    """Packing copies the weights, which decoding must not. In training, attention repays that by copying nothing."""
    if group[0].inputs[0].size >= sum(node.inputs[1].size for node in group):
        return True
    return bool(group[0].tapes) and all(_feeds_attention(match, node.outputs[0]) for node in group)


def _feeds_attention(match: Match, x: Tensor) -> bool:
    return any(
        _feeds_attention(match, node.outputs[0]) if node.op is primitives.reshape else _has_separate_operands(node)
        for node in filter(None, match.readers[x])
    )


def _multiply_at_once(new: Rewriter, group: list[Node], done: set[Node]) -> None:
    for node in group[1:]:
        for parameter in node.reads[1:]:
            _keep_early(new, (x.node for x in reversed(origins_of(parameter)[:-1])), done)
    inputs, weights, biases = zip(*map(new.inputs, group), strict=True)
    widths, bias = tuple(weight.shape[1] for weight in weights), None
    if given := [x for x in biases if x is not None]:
        filled = (
            primitives.zeros((n,), given[0].dtype) if x is None else x for x, n in zip(biases, widths, strict=True)
        )
        bias = primitives.concatenate(*filled, axis=0)
    ledgers = tuple(ledger for node in group for ledger in node.settings.get("ledgers", ()))
    settings = group[0].settings | ({"ledgers": ledgers} if ledgers else {})
    product = group[0].op(inputs[0], primitives.concatenate(*weights, axis=1), bias, **settings)
    for node, part in zip(group, primitives.split(product, axis=product.ndim - 1, sizes=widths), strict=True):
        new.substitute(node, part)
    done.update(group)


def _keep_early(new: Rewriter, nodes: Iterable[Node | None], done: set[Node]) -> None:
    for node in filter(None, nodes):
        if not new.has(node.outputs[0]):
            done.add(new.keep(node))


def _has_separate_operands(node: Node) -> bool:
    return node.op.contract is multi_head_attention and node.inputs[2] is not None and not node.replaced_class


def _packed(match: Match, q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor | None, ...]:
    """Attention's operands, with those that are all the parts of one tensor replaced by that."""
    batch, keys, groups, depth = k.shape
    if k.shape == v.shape and k.size:
        if q.shape[1] == keys and (whole := _whole(match, q, k, v)) is not None:
            return as_shape(whole, (batch, keys, q.shape[2] // groups + 2, groups, depth)), None, None
        if (whole := _whole(match, k, v)) is not None:
            return q, as_shape(whole, (batch, keys, 2, groups, depth)), None
    return q, k, v


def _whole(match: Match, *parts: Tensor) -> Tensor | None:
    """The tensor that holds these (B, T, ...) side by side, in this order, and nothing else."""
    pieces = tuple(_before_reshapes(match, part) for part in parts)
    node = match.producer(pieces[0], primitives.split)
    if node is None or list(map(id, node.outputs)) != list(map(id, pieces)) or not match.sources.isdisjoint(pieces):
        return None
    rows, _, _ = node.inputs[0].spec.around(node.settings["axis"])
    return node.inputs[0] if rows == math.prod(parts[0].shape[:2]) else None


def _before_reshapes(match: Match, x: Tensor) -> Tensor:
    node = match.producer(x, primitives.reshape)
    return _before_reshapes(match, node.inputs[0]) if node else x

"""Takes out of other operations the passes over memory that could join a region."""

import math
from itertools import accumulate
from typing import Any

from mila.backend.contracts import fused, structured
from mila.backend.core import strides
from mila.backend.regions import Walk
from mila.compiler.passes.fusion.work import place
from mila.compiler.passes.rewriter import HANDLED, Rewriter
from mila.compiler.passes.splits import MOST_PARTS
from mila.graph import Graph, Node, Tensor, as_dtype, primitives
from mila.graph.backward import backward, forward_of
from mila.graph.elementwise import Elementwise
from mila.graph.op import base_of


def expose(graph: Graph) -> Graph:
    new, read_by_regions, opened = Rewriter(graph), set[Tensor](), set[Node]()
    for node in reversed(graph.nodes):
        is_short_split = node.op is primitives.split and len(node.outputs) <= MOST_PARTS
        if is_short_split and not read_by_regions.isdisjoint(node.outputs):
            opened.add(node)
        if node in opened or _is_fusible(node):
            read_by_regions.update(map(base_of, node.reads))

    def visit(node: Node) -> Any:
        if node in opened:
            return _windows(new(node.inputs[0]), node)
        if node.op is primitives.concatenate and any(_is_fusible(base_of(x).node) for x in new.inputs(node)):
            return _places(new.inputs(node), node) if len(node.inputs) <= MOST_PARTS else None
        if _sums_for_a_bias(node) and isinstance(getattr(base_of(node.inputs[0]).node, "op", None), Elementwise):
            _bias_apart(new, node)
            return HANDLED
        return None

    return new.run(visit)


def _is_fusible(node: Node | None) -> bool:
    moves = primitives.reduce, primitives.window, primitives.concatenate, place
    return node is not None and (isinstance(node.op, Elementwise) or node.op in moves)


def _windows(x: Tensor, split: Node) -> list[Tensor]:
    axis, sizes = split.settings["axis"], split.settings["sizes"]
    corners = (tuple(start if i == axis else 0 for i in range(x.ndim)) for start in accumulate(sizes, initial=0))
    parts = zip(split.outputs, corners, strict=False)
    return [primitives.window(x, starts=starts, steps=(1,) * x.ndim, shape=part.shape) for part, starts in parts]


def _places(parts: tuple[Tensor, ...], concatenation: Node) -> Tensor | None:
    shape, axis = concatenation.outputs[0].shape, concatenation.settings["axis"]
    whole, offset = None, 0
    for part in parts:
        if part.size:
            for piece, walk in _pieces(part, Walk.strided(part.shape, strides.contiguous(shape), offset)):
                whole = place(piece, whole, shape=shape, walk=walk)
            offset += math.prod(part.shape[axis:])
    return whole


def _pieces(part: Tensor, walk: Walk) -> list[tuple[Tensor, Walk]]:
    """A part that is a concatenation itself gives its own parts, which so go straight to their final places."""
    pieces, node = [], base_of(part).node
    while node and node.op is place:
        piece, rest = node.inputs
        if not (joined := node.settings["walk"].then(walk)):
            return [(part, walk)]
        pieces.append((piece, joined))
        node = None if rest is None else rest.node
    return pieces[::-1] if 0 < len(pieces) <= MOST_PARTS else [(part, walk)]


def _sums_for_a_bias(node: Node) -> bool:
    """Whether its last output is the sum of the rows of its first input."""
    forward = forward_of(node)
    is_affine = forward.op.contract in (fused.linear, structured.convolution) and not forward.settings.get("relu")
    return node.op is backward and is_affine and node.outputs[-1] is not None and not forward.replaced_class


def _bias_apart(new: Rewriter, node: Node) -> None:
    dout, dbias = new(node.inputs[0]), node.outputs[-1]
    total = primitives.reduce_axes(as_dtype(dout, dbias.dtype), "sum", tuple(range(dout.ndim - 1)))
    new.renamed[dbias] = total + new(node.addends[-1]) if node.addends and node.addends[-1] is not None else total
    node.outputs, node.addends = (*node.outputs[:-1], None), (*node.addends[:-1], None)
    if node.results:
        new.keep(node)

"""Makes one `split` of the slices that share out a tensor, as `x[..., :half]` and `x[..., half:]` do.

Their gradients are then written side by side instead of being padded and summed, and attention can read them in place.
"""

from collections import defaultdict
from typing import Any

from mila.compiler.passes.rewriter import HANDLED, Rewriter
from mila.graph import Graph, Node, Tensor, primitives
from mila.graph.op import origins_of

MOST_PARTS = 8
"""Regions see through a split or a concatenation of so many. More are moved faster by one launch that copies all."""
_Groups = dict[Node | None, tuple[int, list[Tensor]]]
"""For the node of each such slice, the axis and all the parts in their order."""


def gather(graph: Graph) -> Graph:
    new, groups = Rewriter(graph), _groups(graph)

    def visit(node: Node) -> Any:
        if node not in groups:
            return None
        if node.outputs[0] not in new.renamed:
            axis, parts = groups[node]
            sizes = tuple(part.shape[axis] for part in parts)
            new.renamed.update(zip(parts, primitives.split(new(node.inputs[0]), axis=axis, sizes=sizes), strict=True))
        return HANDLED

    return new.run(visit) if groups else graph


def _groups(graph: Graph) -> _Groups:
    slices = defaultdict[tuple[Tensor, int, object], dict[int, Tensor]](dict)
    for node in graph.nodes:
        if node.op is primitives.window and (axis := _cut_axis(node)) is not None:
            slices[node.inputs[0], axis, node.tapes].setdefault(node.settings["starts"][axis], node.outputs[0])
    groups: _Groups = {}
    for (whole, axis, _), by_start in slices.items():
        parts, end = [], 0
        while end in by_start:
            parts.append(by_start[end])
            end += parts[-1].shape[axis]
        # A split would round a weight's gradient to the 16 bits of its copy.
        if end == whole.shape[axis] and len(parts) <= MOST_PARTS and origins_of(whole)[-1].variable is None:
            groups |= {part.node: (axis, parts) for part in parts}
    return groups


def _cut_axis(window: Node) -> int | None:
    """The one axis on which it takes a run of elements, if it takes all on the others."""
    (whole,), (part,) = window.inputs, window.outputs
    shorter = [axis for axis in range(whole.ndim) if part.shape[axis] != whole.shape[axis]]
    return shorter[0] if len(shorter) == 1 and part.size and set(window.settings["steps"]) == {1} else None

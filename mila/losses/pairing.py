"""Finds where a user's code meets (N,) with (N, 1), and so compares every target with every prediction.

That is an accident unless the code has added the axis itself, or has transposed one side, as pairwise losses do.
"""

from collections.abc import Callable
from itertools import product
from typing import Any, TypeVar

from mila import ops, tree
from mila.graph import Node, Tensor
from mila.graph.elementwise import Elementwise
from mila.graph.scope import scope, scoped
from mila.losses import judging
from mila.ops.probabilities import culprit

T = TypeVar("T")
Comparison = Callable[[Any, Any], T]
Shapes = tuple[tuple[int, ...], tuple[int, ...]]


def row_by_row(function: Comparison[T], y_true: object, y_pred: object) -> T:
    """`function(y_true, y_pred)`, with the targets flat or as a column, whichever pairs each with its own row."""
    if judging.is_builtin(function):
        return function(y_true, y_pred)
    written = {} if scope.trace is None else dict(scope.trace.writes)
    result, shapes = _observed(function, y_true, y_pred, keeps_state=False)
    if shapes is None:
        return result
    if not isinstance(y_true, Tensor) or y_true.shape != shapes[0]:
        raise _error(shapes)
    if scope.trace is not None:  # The first call must leave no change to a variable.
        scope.trace.writes.clear()
        scope.trace.writes.update(written)
    return refusing_accidents(function, ops.reshape(y_true, shapes[1]), y_pred)


def refusing_accidents(function: Comparison[T], y_true: object, y_pred: object, keeps_state: bool = False) -> T:
    """`function(y_true, y_pred)`, for one that cannot run twice. With `keeps_state`, not only its result counts."""
    result, shapes = _observed(function, y_true, y_pred, keeps_state)
    if shapes:
        raise _error(shapes)
    return result


def _observed(function: Comparison[T], y_true: object, y_pred: object, keeps_state: bool) -> tuple[T, Shapes | None]:
    """The result, and the accident on the way to it."""
    nodes: list[Node] = []
    with scoped(observers=(*scope.observers, nodes.append)):
        result = function(y_true, y_pred)
    return result, _accident(nodes if keeps_state else _leading_to(result, nodes), y_true, y_pred)


def _leading_to(result: object, nodes: list[Node]) -> list[Node]:
    needed, found = set(_tensors(result)), []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.results):
            needed.update(node.reads)
            found.append(node)
    return found[::-1]


def _accident(nodes: list[Node], y_true: object, y_pred: object) -> Shapes | None:
    """The shapes in which targets and predictions first meet by accident."""
    targets, predictions = (_unexpanded(nodes, _tensors(y)) for y in (y_true, y_pred))
    only_targets, only_predictions = targets - predictions, predictions - targets
    for node in nodes:
        if isinstance(node.op, Elementwise):
            for a, b in product(node.reads, repeat=2):
                is_pair = a in only_targets and b in only_predictions
                if is_pair and a.size > 1 and (a.shape == (*b.shape, 1) or b.shape == (*a.shape, 1)):
                    return a.shape, b.shape
    return None


def _unexpanded(nodes: list[Node], roots: list[Tensor]) -> set[Tensor]:
    """The roots, and what is computed from them without gaining an axis."""
    ranks = {x: x.ndim for x in roots}
    for node in nodes:
        rank = max((ranks.get(x, -1) for x in node.reads), default=-1)
        ranks |= {x: rank for x in node.results if x.ndim <= rank}
    return set(ranks)


def _tensors(nested: object) -> list[Tensor]:
    return [leaf for leaf in tree.flatten(nested) if isinstance(leaf, Tensor)]


def _error(shapes: Shapes) -> ValueError:
    return ValueError(
        f"{culprit()} combines targets of shape {shapes[0]} with predictions of shape {shapes[1]}. They "
        "broadcast, so every target meets every prediction. Reshape one to the shape of the other. If all pairs are "
        "meant, write the shapes (N, 1) and (1, N)."
    )

"""Whether ranks that each run a step on their own rows get one process's numbers, and how they pool its changes."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from mila import dtypes, tree
from mila.backend.core import Spec, ceil_div
from mila.compiler.function import trace
from mila.graph import Node, Tensor, Variable, sharing
from mila.graph.control.nodes import Control
from mila.graph.scope import scope, scoped
from mila.graph.sharing import Share
from mila.layers import Layer
from mila.layers.building import undoing
from mila.layers.tracking import layers_from
from mila.training import row_analysis
from mila.training.pooling import Rule
from mila.training.row_analysis import Analysis, Kind, Value

Step = Callable[[Any], dict[str, Tensor]]
"""Takes a batch, and gives the logs that the ranks are to average."""

_FEWEST_ROWS = 4
"""With fewer, ops take shortcuts that the second trace would not."""
_TOTAL = "`mila.distribution.total(ops.sum(...))`"
_OWN_ROWS = "If each rank's rows alone are meant, compute it in `with mila.distribution.own_rows():`."
_FIXES = {
    row_analysis.SUMMED: f"Give `add_loss`, a tape or the logs a mean, or the whole batch's sum: {_TOTAL}.",
    row_analysis.BENT: f"Take each sum for the whole batch first, as {_TOTAL}. {_OWN_ROWS}",
    row_analysis.COMPARED: f"Make a statistic of sums such as {_TOTAL}, or run in one process. {_OWN_ROWS}",
    row_analysis.PICKED: f"Put what belongs together into one row, or run in one process. {_OWN_ROWS}",
}
_UNLIKE_A_MEAN = {Kind.SUM: row_analysis.SUMMED, Kind.ROWS: row_analysis.PICKED}


class _Quarter(Share):
    """With `_Half`: twice the rows weigh twice as much, whatever this rank's true share is."""

    weight = 0.25


class _Half(Share):
    weight = 0.5


class _Rehearsal:
    """A trace of the step, which is never run."""

    def __init__(self, step: Step, data: Any, share: Share) -> None:
        def rehearse(batch: Any) -> None:  # `trace` may call it again, and only the last call counts.
            self.applied: list[Tensor] = []
            """What leaves the rank's own part of the step for an optimizer."""
            self.before: dict[Variable, Tensor] = {}
            self._own: set[Tensor] = set()
            with scoped(share=share, changed=self.before, observers=(self._observe,)):
                self.logs = step(batch)

        self.graph, _ = trace(rehearse, (data,), {})

    def _observe(self, node: Node) -> None:
        if scope.share is None:
            self.applied += [x for x in node.reads if x in self._own]
        else:
            self._own.update(node.results)
        if scope.share is None or sharing.means_own_rows.get():
            node.owner = row_analysis.EXEMPT


def rules_for(step: Step, data: Any, share: Share, owner: str) -> dict[Variable, Rule]:
    """The rules that differ from what the variables declare. It raises if no pooling can be right.

    A step that cannot be traced for other numbers of rows is trusted.
    """
    rows = max(ceil_div(share.batch, share.ranks), _FEWEST_ROWS)
    try:
        first = _Rehearsal(step, _resized(data, rows), _Quarter(*share))
        second = _Rehearsal(step, _resized(data, 2 * rows), _Half(*share))
    except Exception:  # The user's code may refuse stand-ins, or this size, in any way.
        return {}
    try:
        analysis = Analysis(first.graph, second.graph, rows)
    except row_analysis.Mismatch:
        return {}
    for gradient in first.applied:
        _require_mean(analysis[gradient], owner, "gradients")
    for name, value in first.logs.items():
        _require_mean(analysis[value], owner, f"log '{name}'")
    rules = {
        variable: _rule(analysis, variable, before, first.graph.writes.get(variable, before), owner)
        for variable, before in first.before.items()
    }
    return {variable: rule for variable, rule in rules.items() if rule is not Rule.declared(variable)}


@contextmanager
def leaving_no_trace(model: Layer) -> Iterator[None]:
    """For Python that is meant to run once a batch: it puts the layers' attributes and the global seeds back."""
    undoings = [undoing(layer) for layer in layers_from(model)]
    of_numpy, of_python = np.random.get_state(), random.getstate()
    try:
        yield
    finally:
        for undo in undoings:
            undo()
        np.random.set_state(of_numpy)
        random.setstate(of_python)


def _resized(data: Any, rows: int) -> Any:
    def resized(x: Any) -> Any:
        if isinstance(x, Spec):
            return Spec((rows, *x.shape[1:]), x.dtype)
        return None if x is None else x[[0] * rows]

    return tree.map_structure(resized, data)


def _rule(analysis: Analysis, variable: Variable, before: Tensor, after: Tensor, owner: str) -> Rule:
    terms, what = _terms(analysis, after, before), f"variable '{variable.path}'"
    others = [analysis[x] for x in terms if x is not before]
    added = [term for term in others if not term.is_zero]
    grows, value = len(others) < len(terms), analysis[after]
    if grows and added and all(x.kind in (Kind.SUM, Kind.COMMON) and x.degree in (1, None) for x in added):
        return Rule.ADDED if any(x.degree for x in added) else Rule.declared(variable)
    if value.is_extreme:
        return Rule.MAX if value.kind is Kind.MAX else Rule.MIN
    if value.kind in (Kind.SUM, Kind.COMMON) and value.degree == 1:
        return Rule.SUM
    for term in added:
        if grows and term.kind is not Kind.SUM:  # These tell the cause better than their total does.
            _require_mean(term, owner, what)
    _require_mean(value, owner, what)
    if value.degree is None:
        return Rule.declared(variable)
    return Rule.MEAN if dtypes.is_float(variable.spec.dtype) else Rule.KEPT


def _terms(analysis: Analysis, after: Tensor, before: Tensor) -> list[Tensor]:
    """What was added up to give a variable's new value, in whichever branch."""
    parts: dict[Tensor, Sequence[Tensor]] = {}
    outer: dict[Tensor, Tensor] = {}
    pending = [after]
    while pending:
        x = pending.pop()
        if x in parts:
            continue
        if x is before or (node := x.node) is None:
            parts[x] = [outer[x]] if x in outer else []
        elif isinstance(node.op, Control):
            bodies = node.op.bodies(node)
            for body in bodies:
                outer.update(zip(body.inputs, node.op.arguments(node.inputs), strict=True))
            parts[x] = [dict(zip(node.outputs, body.outputs, strict=True))[x] for body in bodies]
        elif node.op.name == "where" and analysis[node.inputs[0]].kind is Kind.COMMON:
            parts[x] = node.inputs[1:]
        else:
            parts[x] = node.inputs if node.op.name in ("add", "subtract", "cast", "stop_gradient") else []
        pending += parts[x]
    return [x for x, its_parts in parts.items() if not its_parts]


def _require_mean(value: Value, owner: str, what: str) -> None:
    if value.kind is Kind.COMMON or (value.kind is Kind.SUM and not value.degree):
        return
    fault = value.fault or _UNLIKE_A_MEAN.get(value.kind, row_analysis.COMPARED)
    raise ValueError(
        f"{value.owner or owner} {fault}. A step sees only its rank's rows, so several ranks would not give one "
        f"process's {what}. {_FIXES[fault]}"
    )

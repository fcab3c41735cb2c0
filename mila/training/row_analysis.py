"""What each value of a step is to the rows of its batch, which tells whether ranks can compute it in parts.

The step is traced twice, the second time for twice the rows. An axis that grows holds rows, and a constant that
shrinks divides by their number. Nothing runs, so no rounding or random draw can sway the verdict.
"""

import math
from collections.abc import Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from mila.graph import axes, elementwise, primitives, sharing
from mila.graph.control.nodes import Control
from mila.graph.tape import request
from mila.graph.tensor import Node, Tensor
from mila.graph.trace import Graph


class Kind(Enum):
    COMMON = auto()
    """It needs no row of another rank: a weight, a constant, a random draw, or what the ranks have combined."""
    ROWS = auto()
    """Each position depends on one row."""
    SUM = auto()
    """A sum over the rows, perhaps scaled to a mean."""
    MAX = auto()
    MIN = auto()
    TANGLED = auto()
    """No combination of the ranks' values gives the batch's."""


class Value(NamedTuple):
    kind: Kind = Kind.COMMON
    degree: int | None = 0
    """If each row came n times, it would be `n ** degree` times as large: 0 for a mean and 1 for a sum."""
    owner: str | None = None
    """The layer or loss in which the rows met."""
    fault: str = ""
    """What tangled it."""
    is_zero: bool = False

    @property
    def is_extreme(self) -> bool:
        return self.kind in (Kind.MAX, Kind.MIN)

    @property
    def is_aggregate(self) -> bool:
        return self.kind is Kind.SUM or self.is_extreme


class Mismatch(Exception):
    """The two traces are not the same ops, as after a Python loop over the rows."""


EXEMPT = "each rank alone"
"""The `owner` of nodes that are meant to see only their rank's rows. Unlike the nodes, it lasts into a loop's body."""

SUMMED = "takes a sum over the rows where a mean is needed"
COMPARED = "compares or orders values across rows"
PICKED = "picks rows by their places in the batch"
BENT = "takes a ratio, a root or another function of a statistic across rows"

_SCALED_WITH_INPUT = {"broadcast", "negative", "copy", "stop_gradient", "split", "cumsum", "gather", "scatter_add"}
_PRODUCTS = {"multiply", "matmul"}
_EXTREMES = {"max": Kind.MAX, "min": Kind.MIN}
_ALONG_AN_AXIS = {
    "softmax",
    "normalized_exponentials",
    "layer_norm",
    "argsort",
    "cumsum",
    "cumprod",
    "fourier",
    "matmul",
    "window",
}


class Analysis:
    """Gives the `Value` of each tensor of the first trace, whose inputs have `rows` rows."""

    def __init__(self, graph: Graph, doubled: Graph, rows: int) -> None:
        self._rows = rows
        self._values = dict.fromkeys(graph.trace.inputs, Value(Kind.ROWS))
        self._twins: dict[Tensor, Tensor] = {}
        self._follow(graph.nodes, doubled.nodes)

    def __getitem__(self, x: Tensor) -> Value:
        if x in self._values or x.host is None:
            return self._values.get(x, Value())
        return _constant(x, self._twins.get(x, x))

    def _follow(self, nodes: Sequence[Node], twins: Sequence[Node]) -> None:
        if [_form(node) for node in nodes] != [_form(twin) for twin in twins]:
            raise Mismatch
        for node, twin in zip(nodes, twins, strict=True):
            self._twins.update(zip(_tensors(node), _tensors(twin), strict=True))
            outputs = [y for y in node.outputs if y is not None]
            for y, value in zip(outputs, self._results(node, twin, outputs), strict=True):
                self._values[y] = self._judged(node, y, value)

    def _has_rows(self, x: Tensor) -> bool:
        return x.shape != self._twins.get(x, x).shape

    def _results(self, node: Node, twin: Node, outputs: list[Tensor]) -> list[Value]:
        if node.op is sharing.all_reduce:
            return [Value()] * len(outputs)
        if node.op is request:
            return [self._gradient(node, y) for y in outputs]
        if node.op.name == "custom_gradient":
            return [self[x] for x in node.inputs[: len(outputs)]]
        if isinstance(node.op, Control) and node.settings.get("length") == twin.settings.get("length"):
            return self._through(node.op, node, twin)
        return [self._result(node, y) for y in outputs]

    def _judged(self, node: Node, y: Tensor, value: Value) -> Value:
        if node.owner is EXEMPT and value.kind is not Kind.COMMON:
            degree = 0 if value.kind is Kind.TANGLED and self._has_rows(y) else value.degree
            return self._tangled(node) or Value(Kind.ROWS if self._has_rows(y) else Kind.COMMON, degree)
        if value.kind in (Kind.COMMON, Kind.TANGLED):
            return value
        growths = [(a, b) for a, b in zip(y.shape, self._twins[y].shape, strict=True) if a != b]
        if len(growths) > 1 or any(b >= 3 * a for a, b in growths):
            return _tangle(node, COMPARED)
        # An axis may have spare places beside those of the rows, but must not leave any row out.
        return _tangle(node, PICKED) if any(b > 2 * a or (b - a) % self._rows for a, b in growths) else value

    def _tangled(self, node: Node) -> Value | None:
        return next((self[x] for x in node.reads if self[x].kind is Kind.TANGLED), None)

    def _through(self, op: Control, node: Node, twin: Node) -> list[Value]:
        """A loop's body is followed once. A branch must not be chosen by a statistic."""
        results = []
        for body, other in zip(op.bodies(node), op.bodies(twin), strict=True):
            for inner, x in zip(body.inputs, op.arguments(node.inputs), strict=True):
                self._values[inner] = self[x]._replace(is_zero=False)
            self._twins.update(zip(body.outputs, other.outputs, strict=True))
            self._follow(body.nodes, other.nodes)
            results.append([self[y] for y in body.outputs])
        if len(results) > 1 and (choice := self[node.inputs[0]]).kind is not Kind.COMMON:
            return [choice if choice.kind is Kind.TANGLED else _tangle(node, BENT, choice)] * len(node.outputs)
        return [_added(node, list(values)) for values in zip(*results, strict=True)]

    def _gradient(self, node: Node, y: Tensor) -> Value:
        """That of a weight is to the rows what the loss is. That of the rows has a position for each."""
        count, terms = node.settings["targets"], []
        for target, seed in zip(node.inputs[:count], node.inputs[count : 2 * count], strict=True):
            term = _multiplied(node, [self[target], self[seed]._replace(is_zero=False)])
            terms.append(_summed(node, term, 1) if self._has_rows(target) else term)
        loss = _added(node, terms)
        if loss.kind is Kind.SUM and self._has_rows(y):
            return Value(Kind.ROWS, _plus(loss.degree, -1))
        return loss._replace(degree=None) if self._has_rows(y) else loss

    def _result(self, node: Node, y: Tensor) -> Value:
        if node.op is elementwise.multiply and any(self[x].is_zero for x in node.reads):
            return Value(is_zero=True)
        if tangled := self._tangled(node):
            return tangled
        if node.op.name == "mean_over_ranks":
            value = self[node.inputs[0]]
            return _tangle(node, COMPARED, value) if value.is_extreme else Value()
        value = self._apart(node)
        if self._has_rows(y) or not any(map(self._has_rows, node.reads)):
            return value if value.kind is Kind.COMMON else (self._reordered(node) or value)
        return self._gathered(node, value)

    def _reordered(self, node: Node) -> Value | None:
        """For an op that keeps the number of rows, and still works along them."""
        if node.op.name not in _ALONG_AN_AXIS and not node.op.matrixwise:
            return None
        x = node.inputs[0]
        for axis in (axis for axis, length in enumerate(x.shape) if length != self._twins[x].shape[axis]):
            if node.op is primitives.window:
                if node.settings["steps"][axis] < 0:
                    return _tangle(node, PICKED)
            elif (fate := axes.fate(node, 0, axis)) is None or fate.sees is not axes.Sees.ITSELF:
                return _tangle(node, COMPARED)
        return None

    def _apart(self, node: Node) -> Value:
        """What it gives, leaving aside whether it sums the rows away."""
        name, values = node.op.name, [self[x] for x in node.reads]
        if name in ("add", "subtract", "residual", "concatenate"):
            extreme = _extreme(values) if name == "add" else None
            return extreme or _added(node, values)
        if name == "where" and not values[0].is_aggregate:
            return _multiplied(node, [values[0]._replace(degree=0, is_zero=False), _added(node, values[1:])])
        if name in _PRODUCTS or (name == "divide" and not values[1].is_aggregate):
            is_rising = all(x.host is not None and (x.host > 0).all() for x in node.reads if not self[x].is_aggregate)
            if name != "matmul" and is_rising and (extreme := _extreme(values)):
                return extreme
            if name == "divide":
                degree = values[1].degree
                values[1] = values[1]._replace(degree=None if degree is None else -degree, is_zero=False)
            return _multiplied(node, values)
        kind = node.settings["kind"] if node.op is primitives.reduce else name.removesuffix("imum")
        kind = {"logical_or": "max", "logical_and": "min"}.get(kind, kind)
        if (extreme := _extreme(values, several=True)) and extreme.kind is _EXTREMES.get(kind):
            return extreme
        if node.op.moves or name in _SCALED_WITH_INPUT or kind in ("sum", "mean"):
            first, others = values[0], [value._replace(degree=0, is_zero=False) for value in values[1:]]
            if first.is_extreme and (node.op.moves or name == "stop_gradient"):
                return first
            return _multiplied(node, [first, *others])
        return _bent(node, values)

    def _gathered(self, node: Node, value: Value) -> Value:
        """The rows' axis ends in this node."""
        kind = node.settings["kind"] if node.op is primitives.reduce else node.op.name
        if kind in ("sum", "mean", "matmul", "linear", "scatter_add", "sum_of_squares"):
            return _summed(node, value, 0 if kind == "mean" else 1)
        if value.kind is Kind.ROWS and kind in _EXTREMES:
            return Value(_EXTREMES[kind], value.degree, node.owner)
        is_opaque = isinstance(node.op, Control) or kind in ("numpy_function", "custom_op")
        if value.kind is Kind.COMMON or is_opaque:
            return Value(degree=None)
        return _tangle(node, PICKED if kind in ("window", "split", "gather", "scatter") else COMPARED)


def _form(node: Node) -> tuple[Any, ...]:
    return node.op.name, [None if x is None else x.ndim for x in (*node.inputs, *node.outputs)]


def _tensors(node: Node) -> list[Tensor]:
    return [x for x in (*node.inputs, *node.outputs) if x is not None]


def _constant(x: Tensor, twin: Tensor) -> Value:
    if x.host is None or twin.host is None:
        return Value(degree=None)
    with np.errstate(invalid="ignore"):
        first, second = (float(abs(array.astype("float64")).max(initial=0)) for array in (x.host, twin.host))
    if first == second:
        return Value(is_zero=not first)
    if not (0 < first < math.inf and 0 < second < math.inf):
        return Value(degree=None)
    degree = math.log2(second / first)
    return Value(degree=round(degree) if abs(degree - round(degree)) < 0.02 else None)


def _plus(a: int | None, b: int | None) -> int | None:
    return None if a is None or b is None else a + b


def _tangle(node: Node, fault: str, statistic: Value | None = None) -> Value:
    owner = statistic.owner if statistic is not None and statistic.owner else node.owner
    return Value(Kind.TANGLED, None, owner, fault)


def _extreme(values: list[Value], several: bool = False) -> Value | None:
    """The maximum or minimum among values that are otherwise common. There may be `several`, if of one kind."""
    found = [value for value in values if value.kind is not Kind.COMMON]
    is_one = len({value.kind for value in found}) == 1 and (several or len(found) == 1)
    return found[0] if is_one and found[0].is_extreme else None


def _bent(node: Node, values: list[Value]) -> Value:
    """Any function that is not linear."""
    if statistics := [value for value in values if value.is_aggregate]:
        if extremes := [value for value in statistics if value.is_extreme]:
            return _tangle(node, COMPARED, extremes[0])
        return _tangle(node, COMPARED if any(value.kind is Kind.ROWS for value in values) else BENT, statistics[0])
    kind = Kind.ROWS if any(value.kind is Kind.ROWS for value in values) else Kind.COMMON
    is_scale_free = node.op in (elementwise.index, elementwise.uniform) or all(value.degree == 0 for value in values)
    return Value(kind, 0 if is_scale_free else None)


def _added(node: Node, values: list[Value]) -> Value:
    """Also one of several values, which stays a sum as their total does."""
    if len(values) == 1:
        return values[0]
    if tangled := [value for value in values if value.kind is Kind.TANGLED]:
        return tangled[0]
    if any(value.is_extreme for value in values):
        return _bent(node, values)
    values = [value for value in values if not value.is_zero] or values
    degrees = {value.degree for value in values}
    sums = [value for value in values if value.kind is Kind.SUM]
    if sums and len(degrees - {None}) > 1:
        return _tangle(node, SUMMED, max(sums, key=lambda value: value.degree or 0))
    lead = sums[0] if sums else next((value for value in values if value.kind is Kind.ROWS), values[0])
    return lead._replace(degree=degrees.pop() if len(degrees) == 1 else None)


def _multiplied(node: Node, values: list[Value]) -> Value:
    factors = [value for value in values if value.kind is not Kind.COMMON]
    if decisive := [value for value in values if value.is_zero or value.kind is Kind.TANGLED]:
        return decisive[0]
    if any(value.is_aggregate for value in factors) and [value.kind for value in factors] != [Kind.SUM]:
        return _bent(node, values)
    degrees = [value.degree for value in values if value.degree is not None]
    return (factors or values)[0]._replace(degree=sum(degrees) if len(degrees) == len(values) else None)


def _summed(node: Node, value: Value, degree: int) -> Value:
    if value.kind is Kind.ROWS:
        return Value(Kind.SUM, _plus(value.degree, degree), node.owner)
    return value._replace(degree=_plus(value.degree, degree))

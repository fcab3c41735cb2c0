"""A model as a table, in plain text or in HTML."""

from __future__ import annotations

import html
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, pairwise, zip_longest
from typing import TYPE_CHECKING, Any

from mila import tree
from mila.graph import Variable
from mila.layers import Layer
from mila.layers.building import Builder
from mila.layers.shapes import shapes_of, symbols_for
from mila.layers.symbolic import Call
from mila.models.graph import Enclosure
from mila.models.wiring import Wiring

if TYPE_CHECKING:
    from mila.models.model import Model

_GAP = 2


class Summary:
    """A row for each layer, whose cells may have several lines, and the totals."""

    def __init__(
        self, model: Model, expand: bool = False, show_trainable: bool = False, layer_range: Sequence[str] | None = None
    ) -> None:
        self.title = f'Model: "{model.name}"'
        self.columns = ["Layer (type)", "Output Shape", "Param #"]
        if _branches(model):
            self.columns.append("Connected to")
        if show_trainable:
            self.columns.append("Trainable")
        self.rows = [[row.get(column, "") for column in self.columns] for row in _rows(model, expand, layer_range)]
        self.totals = [
            f"Total params: {_amount(model.weights)}",
            f"Trainable params: {_amount(model.trainable_weights)}",
            f"Non-trainable params: {_amount(model.non_trainable_weights)}",
        ]

    def lines(self, line_length: int | None, positions: Sequence[float] | None) -> list[str]:
        split_rows = (zip_longest(*map(str.splitlines, row), fillvalue="") for row in (self.columns, *self.rows))
        header, *body = chain.from_iterable(split_rows)
        widths = [max(map(len, column)) + _GAP for column in zip(header, *body, strict=True)]
        if positions:
            edges = [int(edge * (line_length or 80) if edge <= 1 else edge) for edge in (0, *positions)]
            asked = [right - left for left, right in pairwise(edges)] + [0] * len(widths)
            widths = [max(pair) for pair in zip(widths, asked, strict=False)]
        widths[0] += max((line_length or 0) - sum(widths) + _GAP, 0)

        def line(cells: Sequence[str]) -> str:
            aligned = (
                (cell + " " * _GAP).rjust(width) if column == "Param #" else cell.ljust(width)
                for column, cell, width in zip(self.columns, cells, widths, strict=True)
            )
            return "".join(aligned).rstrip()

        rule = "-" * (sum(widths) - _GAP)
        return [self.title, rule, line(header), rule, *map(line, body), rule, *self.totals]

    def html(self) -> str:
        def row(cells: Sequence[str], tag: str) -> str:
            opening = f'<{tag} style="text-align: left; white-space: pre">'
            return "<tr>" + "".join(f"{opening}{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

        body = "".join(row(cells, "td") for cells in self.rows)
        table = f"<table><caption>{html.escape(self.title)}</caption>{row(self.columns, 'th')}{body}</table>"
        return f"{table}<p>{'<br>'.join(self.totals)}</p>"


def _branches(model: Model) -> bool:
    """Whether the order of the rows leaves open what feeds what."""
    graph = Wiring.of(model).graph
    if graph is None or not Wiring.of(model).is_functional:
        return False
    chained = all([graph.origin(x) for x in call.inputs] == [before] for before, call in pairwise(graph.calls))
    return not chained or len(graph.calls) != len(graph.operations)


def _rows(model: Any, expand: bool, layer_range: Sequence[str] | None, indent: str = "") -> Iterator[dict[str, str]]:
    graph = Wiring.of(model).graph
    calls, histories = (graph.calls_by_operation(), graph.histories()) if graph else ({}, {})
    operations = graph.operations if graph and Wiring.of(model).is_functional else model.layers
    for operation in _between(operations, layer_range):
        own: list[Call] = calls.get(operation, [])
        sources = [histories[x] for call in own for x in call.inputs]
        row = {"Connected to": "\n".join(f"{source.name}[{number}][{index}]" for source, number, index in sources)}
        if isinstance(operation, Layer):
            kind, count = type(operation).__name__, sum(weight.parameter_count for weight in operation.weights)
            row["Param #"] = f"{count:,}" if operation.built else f"{count:,} (unbuilt)"
            switch = "Y" if operation.trainable else "N"
            row["Trainable"] = switch if count else "-"
        else:
            kind, row["Param #"] = operation.op, "0"
        yield row | {"Layer (type)": f"{indent}{operation.name} ({kind})", "Output Shape": _shapes(operation, own)}
        if expand and hasattr(operation, "get_layer"):
            yield from _rows(operation, expand, None, indent + "  ")
        elif expand and isinstance(operation, Enclosure):
            for function in tree.flatten(operation.functions):
                yield from _rows(function, expand, None, indent + "  ")


def _between(operations: list[Any], layer_range: Sequence[str] | None) -> list[Any]:
    if layer_range is None:
        return operations
    names = [operation.name for operation in operations]
    if len(layer_range) != 2 or not set(layer_range) <= set(names):
        raise ValueError(f"`layer_range` needs two of the names {names}, but got {layer_range!r}.")
    first, last = sorted(map(names.index, layer_range))
    return operations[first : last + 1]


def _shapes(layer: Any, calls: list[Call]) -> str:
    """Outside a graph, they are traced from the shapes that the layer was built for, where those are enough."""
    outputs = [call.outputs for call in calls]
    if not outputs and (built_for := Builder.of(layer).shapes):
        with suppress(ValueError, TypeError, NotImplementedError):
            args, kwargs = symbols_for(built_for, layer.compute_dtype)
            outputs = [layer.compute_output_spec(*args, **kwargs)]
    if not outputs:
        return "?"
    texts = {"\n".join(str(shapes_of(x)) for x in tree.flatten(output)) for output in outputs}
    return texts.pop() if len(texts) == 1 else "multiple"


def _amount(weights: list[Variable]) -> str:
    size = sum(weight.spec.nbytes for weight in weights)
    power = next((power for power in (3, 2, 1) if size >= 1024**power), 0)
    count = sum(weight.parameter_count for weight in weights)
    return f"{count:,} ({size / 1024**power:.2f} {('B', 'KB', 'MB', 'GB')[power]})"

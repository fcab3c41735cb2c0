"""`plot_model`: a picture of a model's graph."""

import io
import os
from dataclasses import dataclass, field
from typing import Any

from mila import checks, naming, tree
from mila.extras import require
from mila.layers import Layer
from mila.layers.symbolic import Call, symbols_in
from mila.models import Model
from mila.models.wiring import Wiring
from mila.utils import diagram

_FLOWS = {"TB": -1j, "LR": 1, "BT": 1j, "RL": -1}
_MOST_PIXELS = 32_000
"""Along a side. A very deep model gets a lower resolution."""


@dataclass
class Picture:
    """Shows itself in a notebook."""

    data: bytes = field(repr=False)

    def _repr_png_(self) -> bytes:
        return self.data


def plot_model(
    model: Model,
    to_file: str | os.PathLike[str] | None = "model.png",
    show_shapes: bool = False,
    show_dtype: bool = False,
    show_layer_names: bool = False,
    rankdir: str = "TB",
    expand_nested: bool = False,
    dpi: int = 200,
    show_layer_activations: bool = False,
    show_trainable: bool = False,
) -> Picture:
    """Draws a box for each call of a layer, and writes that to a PNG, SVG or PDF file unless `to_file` is None.

    It needs the `plots` extra, and no Graphviz.
    """
    checks.one_of("plot_model", "rankdir", rankdir, _FLOWS)
    if not model.built:
        raise ValueError(
            f"{naming.owner(model)} is not built, so it has no graph yet. Give it an `Input`, or call it first."
        )
    boxes: list[diagram.Box] = []

    def add_box(operation: Any, call: Call | None, parents: list[diagram.Box], path: str) -> diagram.Box:
        kind = type(operation).__name__ if isinstance(operation, Layer) else operation.op
        inputs, outputs = (call.inputs, symbols_in(call.outputs)) if call else ([], [])
        activation = getattr(operation, "activation", None)
        activation_name = getattr(activation, "__name__", type(activation).__name__)
        facts = {
            "Activation": show_layer_activations and activation and [activation_name],
            "Input shape": show_shapes and [x.shape for x in inputs],
            "Output shape": show_shapes and [x.shape for x in outputs],
            "Output dtype": show_dtype and [x.dtype for x in outputs],
            "Trainable": show_trainable and getattr(operation, "weights", None) and [operation.trainable],
        }
        title = f"{path}{operation.name} ({kind})" if show_layer_names else f"{path}{kind}"
        lines = [f"{name}: {', '.join(map(str, values))}" for name, values in facts.items() if values]
        boxes.append(diagram.Box([*title.splitlines(), *lines], list(dict.fromkeys(parents))))
        return boxes[-1]

    def add_graph(graph: Any, sources: list[diagram.Box], path: str) -> list[diagram.Box]:
        """Gives the box behind each output."""
        giver = dict(zip(graph.sources, sources, strict=True))
        for call in graph.calls[len(sources) :]:
            parents, outputs = [giver[x] for x in call.inputs], symbols_in(call.outputs)
            inner = Wiring.of(call.operation).graph if expand_nested and isinstance(call.operation, Model) else None
            if inner is not None and len(inner.sources) == len(parents):
                giver |= zip(outputs, add_graph(inner, parents, f"{path}{call.operation.name}/"), strict=True)
            else:
                giver |= dict.fromkeys(outputs, add_box(call.operation, call, parents, path))
        return [giver[x] for x in tree.flatten(graph.outputs)]

    if (graph := Wiring.of(model).graph) is None:
        add_box(model, None, [], "")
    else:
        add_graph(graph, [add_box(call.operation, call, [], "") for call in map(graph.origin, graph.sources)], "")
    figure = diagram.draw(boxes, _FLOWS[rankdir])
    dpi = min(dpi, int(_MOST_PIXELS / max(figure.get_size_inches())))
    if to_file is not None:
        with require("matplotlib", "plots").rc_context({"svg.fonttype": "none"}):
            figure.savefig(to_file, dpi=dpi)
    figure.savefig(png := io.BytesIO(), format="png", dpi=min(dpi, 96))
    return Picture(png.getvalue())

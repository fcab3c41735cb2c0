"""Writing a model's forward pass as an ONNX file.

A trace has concrete shapes, and so has its translation, a `Draft`. Drafts at several stand-in sizes show which numbers
follow the free axes, and those become arithmetic on the inputs' shapes.
"""

from collections.abc import Sequence
from functools import partial

from mila import checks, naming, tree
from mila.atomic import replacing
from mila.compiler.function import trace
from mila.compiler.reads import Recorder
from mila.export import free_axes, lengths, onnx_file
from mila.export.draft import Draft
from mila.export.signature import Signature
from mila.export.ties import Shapes
from mila.export.translations import needed_nodes, translate
from mila.extras import require
from mila.graph import meetings
from mila.graph.scope import eagerly, scoped
from mila.layers import Layer
from mila.saving.places import PathLike, local_path

__all__: list[str] = []


@meetings.on_first("calling `export`")
def write(model: Layer, filepath: PathLike, format: str | None, input_signature: Sequence[object], opset: int) -> None:
    path = local_path(filepath)
    if (format or path.suffix.removeprefix(".")) != "onnx":
        raise ValueError(f'mila exports only ONNX, but got {format=} for "{path}". Pass format="onnx".')
    newest = require("onnx", "onnx").defs.onnx_opset_version()
    checks.one_of("export", "opset_version", opset, range(onnx_file.OPSET, newest + 1))
    if not model.built:
        raise ValueError(f"{naming.owner(model)} has no weights to export yet. Call it on a batch, or `fit` it, first.")
    signature = Signature(model, input_signature)

    def draft_at(shapes: Shapes) -> Draft:
        with eagerly(), scoped(sizes_stand_in=True):
            tracing = partial(trace, lambda inputs: model(inputs, training=False), (signature.specs(shapes),), {})
            graph, template = Recorder().record(tracing, model)  # Loops ask it what outlives the trace.
        draft = Draft(graph.trace, signature.input_names)
        translate(draft, graph.trace, needed_nodes(graph.nodes, graph.results))
        if graph.writes:
            raise NotImplementedError(
                f"Cannot export {naming.owner(model)}: it changes '{next(iter(graph.writes)).path}' when it predicts, "
                "and an ONNX model has no state. Make that state an input and an output."
            )
        draft.give(signature.output_names(template), graph.outputs)
        return draft

    with lengths.followed(draft_at) as drafting:
        draft = free_axes.generalized(drafting, [x.shape for x in tree.flatten(signature.inputs)])
    draft.finish()
    content = onnx_file.serialized(draft, model.name, opset)
    with replacing(path) as file:
        file.write(content)

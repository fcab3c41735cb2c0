"""Translates traced nodes: by the op's translation if it has one, and else through its composite body."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from mila import dtypes
from mila.compiler.passes.simplify import drop_dead_code
from mila.export import elementwise, fused, primitives
from mila.export.draft import Draft
from mila.graph import Graph, Node, Op, faults
from mila.graph.elementwise import Elementwise

TRANSLATIONS: dict[Op, Callable[..., Any]] = elementwise.TRANSLATIONS | primitives.TRANSLATIONS | fused.TRANSLATIONS
"""Each takes `(draft, first output, *inputs, **settings)`, and gives the name of the output or a tuple of names.

Sizes go into constants, never into attributes, so that they can follow a free axis.
"""


def needed_nodes(graph: Graph) -> tuple[Node, ...]:
    """Of the checks of values, only those of ids stay: without them, a bad id would quietly give a wrong row."""
    from_ids = set()
    for node in graph.nodes:
        if isinstance(node.op, Elementwise) and any(x in from_ids or dtypes.is_integer(x.dtype) for x in node.reads):
            from_ids.add(node.outputs[0])
    kept = (node for node in graph.nodes if node.op is not faults.check or not from_ids.isdisjoint(node.reads))
    return drop_dead_code(replace(graph, nodes=tuple(kept))).nodes


def translate(draft: Draft, nodes: Iterable[Node], owner: str = "the model") -> None:
    for node in nodes:
        draft.owner = node.owner or owner
        is_wide = any(x.dtype == "float64" for x in node.reads)
        if node.op.body is not None and (is_wide or node.op not in TRANSLATIONS):
            with draft.trace.capture() as body:
                results = node.op.expand(node.inputs, node.settings)
            translate(draft, body, draft.owner)
        elif node.op is faults.check:
            primitives.check(draft, *node.inputs, **node.settings)
            continue
        elif node.op in TRANSLATIONS:
            results = TRANSLATIONS[node.op](draft, node.outputs[0], *node.inputs, **node.settings)
        else:
            raise NotImplementedError(
                f"Cannot export {draft.owner}: ONNX has no match for its op `{node.op.name}`. Random numbers and "
                "gradients must stay out of what the model does with training=False."
            )
        for output, result in zip(node.outputs, (results,) if isinstance(results, str) else results, strict=True):
            if output is not None:
                draft.names[output] = draft.name_of(result)

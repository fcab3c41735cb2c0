"""Translates traced nodes: by the op's translation if it has one, and else through its composite body."""

from collections.abc import Callable, Iterable
from typing import Any

from mila.export import elementwise, fused, primitives
from mila.export.draft import Draft
from mila.graph.op import Op
from mila.graph.tensor import Node

TRANSLATIONS: dict[Op, Callable[..., Any]] = elementwise.TRANSLATIONS | primitives.TRANSLATIONS | fused.TRANSLATIONS
"""Each takes `(draft, first output, *inputs, **settings)`, and gives the name of the output or a tuple of names.

Sizes go into constants, never into attributes, so that they can follow a free axis.
"""


def translate(draft: Draft, nodes: Iterable[Node], owner: str = "the model") -> None:
    for node in nodes:
        draft.owner = node.owner or owner
        is_wide = any(x.dtype == "float64" for x in node.reads)
        if node.op.body is not None and (is_wide or node.op not in TRANSLATIONS):
            with draft.trace.capture() as body:
                results = node.op.expand(node.inputs, node.settings)
            translate(draft, body, draft.owner)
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

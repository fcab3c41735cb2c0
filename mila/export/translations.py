"""Translates traced nodes: by the op's translation if it has one, and else through its composite body."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from mila import dtypes
from mila.export import control, elementwise, fused, primitives
from mila.export.draft import Draft
from mila.graph import Node, Op, Tensor, Trace, faults
from mila.graph.control import Body
from mila.graph.elementwise import Elementwise
from mila.graph.host_ops import HostOp
from mila.graph.trace import needed

TRANSLATIONS: dict[Op, Callable[..., Any]] = elementwise.TRANSLATIONS | primitives.TRANSLATIONS | fused.TRANSLATIONS
"""Each takes `(draft, first output, *inputs, **settings)`, and gives the name of the output or a tuple of names.

Sizes go into constants, never into attributes, so that they can follow a free axis.
"""


def needed_nodes(nodes: Sequence[Node], results: Sequence[Tensor]) -> list[Node]:
    """Of the checks of values, only those of ids stay: without them, a bad id would quietly give a wrong row."""
    from_ids = set()
    for node in nodes:
        if isinstance(node.op, Elementwise) and any(x in from_ids or dtypes.is_integer(x.dtype) for x in node.reads):
            from_ids.add(node.outputs[0])
    kept = [node for node in nodes if node.op is not faults.check or not from_ids.isdisjoint(node.reads)]
    return needed(kept, results)[0]


def translate(draft: Draft, trace: Trace, nodes: Iterable[Node], owner: str = "the model") -> None:
    results: str | Sequence[Any]
    for node in nodes:
        draft.owner = node.owner or owner
        is_wide = any(x.dtype == "float64" for x in node.reads)
        if node.op.body is not None and (is_wide or node.op not in TRANSLATIONS):
            with trace.capture() as body:
                results = node.op.expand(node.inputs, node.settings)
            translate(draft, trace, body, draft.owner)
        elif node.op is faults.check:
            primitives.check(draft, *node.inputs, **node.settings)
            continue
        elif node.op in control.TRANSLATIONS:
            results = control.TRANSLATIONS[node.op](draft, partial(_inline, draft), *node.inputs, **node.settings)
        elif node.op in TRANSLATIONS:
            results = TRANSLATIONS[node.op](draft, node.outputs[0], *node.inputs, **node.settings)
        elif isinstance(node.op, HostOp):
            raise NotImplementedError(
                f"Cannot export {draft.owner}: NumPy computes its op `{node.op.name}`, which ONNX lacks. Export the "
                "model up to there."
            )
        else:
            raise NotImplementedError(
                f"Cannot export {draft.owner}: ONNX has no match for its op `{node.op.name}`. Random numbers and "
                "gradients must stay out of what the model does with training=False."
            )
        if isinstance(results, str):
            results = [results]
        for output, result in zip(node.outputs, results, strict=True):
            if output is not None:
                draft.names[output] = draft.name_of(result)


def _inline(draft: Draft, body: Body, inputs: Sequence[Any]) -> list[str]:
    owner = draft.owner
    draft.names.update(zip(body.inputs, map(draft.name_of, inputs), strict=True))
    translate(draft, body.trace, needed_nodes(body.nodes, body.outputs), owner)
    draft.owner = owner
    return list(map(draft.name_of, body.outputs))

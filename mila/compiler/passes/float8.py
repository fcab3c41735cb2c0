"""Encodes the operands of 8-bit products where they are made, and updates all ledgers at once."""

from dataclasses import replace
from typing import Any

from mila.backend.contracts import float8 as contracts
from mila.backend.contracts.float8 import E5M2
from mila.compiler.passes import lowering
from mila.compiler.passes.early_gradients import loss_and_gradient
from mila.compiler.passes.rewriter import HANDLED, Rewriter
from mila.compiler.passes.simplify import drop_dead_code
from mila.graph import Graph, Node, Tensor, as_shape, elementwise, primitives
from mila.graph.float8 import ledger
from mila.graph.float8.encoding import encode, encoded_side_by_side
from mila.graph.op import fused_with_several_outputs


@fused_with_several_outputs(contracts.softmax_cross_entropy_and_codes)
def loss_and_codes(logits: Tensor, targets: Tensor, dlosses: Tensor, **settings: Any) -> tuple[Tensor, ...]:
    gradient, losses = loss_and_gradient(logits, targets, dlosses, **settings)
    return *encoded_side_by_side([as_shape(gradient, (targets.size, logits.shape[-1]))], None, E5M2), losses


def lower(graph: Graph) -> Graph:
    if not any(node.op is encode for node in graph.nodes):
        return graph
    return lowering.expand_composites(drop_dead_code(_with_one_record(_encoded_at_source(graph))))


def _encoded_at_source(graph: Graph) -> Graph:
    """No loss's gradient, concatenation or padded table is stored in floats only to be encoded."""
    new, readers = Rewriter(graph), graph.readers()

    def sole_source(x: Tensor) -> Node | None:
        """The node that gives the same rows, if nothing else reads them."""
        if x.node is None or len(readers[x]) > 1:
            return None
        is_reshaped = x.node.op is primitives.reshape and x.node.inputs[0].shape[-1:] == x.shape[-1:]
        return sole_source(x.node.inputs[0]) if is_reshaped else x.node

    sources = {node: sole_source(node.inputs[0]) for node in graph.nodes if node.op is encode}
    of_losses = {
        source: node
        for node, source in sources.items()
        if source and source.op is loss_and_gradient and node.inputs[0].size == source.outputs[0].size
    }
    absorbed = set(of_losses.values())

    def visit(node: Node) -> Any:
        if node in of_losses:
            *encoded, new.renamed[node.outputs[1]] = loss_and_codes(*new.inputs(node), **node.settings)
            new.substitute(of_losses[node], encoded)
        if node in of_losses or node in absorbed:
            return HANDLED
        if node.op is not encode:
            return None
        (x, unit), source = new.inputs(node), sources[node]
        if source and _adds_rows(source):
            (given,) = new.inputs(source)
            blocks = given, primitives.zeros((x.shape[0] - given.shape[0], x.shape[1]), x.dtype)
            each = (encoded_side_by_side([block], unit, **node.settings) for block in blocks)
            return [primitives.concatenate(*pair, axis=0) for pair in zip(*each, strict=True)]
        parts = new.inputs(source) if source and _joins_equal_parts(source) else [x]
        matrices = [as_shape(part, (x.shape[0], part.shape[-1])) for part in parts]
        return encoded_side_by_side(matrices, unit, **node.settings)

    return new.run(visit)


def _adds_rows(node: Node) -> bool:
    is_corner = node.op is primitives.pad and (node.settings["starts"], node.settings["steps"]) == ((0, 0), (1, 1))
    return is_corner and node.inputs[0].shape[1] == node.outputs[0].shape[1]


def _joins_equal_parts(node: Node) -> bool:
    is_joining = node.op is primitives.concatenate and node.settings["axis"] == node.outputs[0].ndim - 1
    return is_joining and len({part.shape for part in node.inputs}) == 1


def _with_one_record(graph: Graph) -> Graph:
    """A weight that is used several times has the highest of its peaks entered."""
    notes = [node for node in graph.nodes if node.op is ledger.note]
    if not notes:
        return graph
    peaks: dict[ledger.Account, Tensor] = {}
    with graph.trace.capture() as recording:
        for account, peak in (entry for node in notes for entry in ledger.entries_of(node)):
            peaks[account] = elementwise.maximum(peaks[account], peak) if account in peaks else peak
        writes = ledger.recorded(ledger.pooled(list(peaks.items()), notes[0].settings["share"]))
    others = (node for node in graph.nodes if node.op is not ledger.note)
    return replace(graph, nodes=(*others, *recording), writes=graph.writes | writes)

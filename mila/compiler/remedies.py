"""What would let a program fit that does not, judged by what fills its memory at the worst moment."""

from itertools import accumulate

from mila import dtypes
from mila.compiler.plan import Block, Plan
from mila.graph import Graph, Tensor

_WORTH_NAMING = 0.25
"""Of the working memory."""


def advice(graph: Graph, plan: Plan) -> str:
    held = _held_at_peak(graph, plan)
    turn = next((time for time, node in enumerate(graph.nodes) if node.site.is_backward), None)
    trained = [variable for variable in graph.writes if variable.trainable]
    gradients = sum(4 * variable.size for variable in trained)
    kept = [x for block, x in held.items() if turn is not None and block.first < turn <= block.last]
    largest = max(held.values(), key=lambda x: x.spec.nbytes, default=None)

    def matters(nbytes: float) -> bool:
        return nbytes >= _WORTH_NAMING * plan.nbytes

    found = []
    if largest is not None and largest.node is not None and matters(largest.spec.nbytes):
        found.append(f"Its largest tensor is {largest.spec}, from {largest.node.owner or largest.node.op.name}.")
    recomputes = any(node.site.places for node in graph.nodes)
    activations = sum(x.spec.nbytes for x in kept if x is not largest)
    if matters(activations) and not recomputes:
        found.append(
            f"{_gibibytes(activations)} are kept for the backward pass: make the model within `mila.RematScope()`, "
            "or wrap its blocks in `mila.remat`, to compute those again instead."
        )
    if matters(gradients):
        found.append(
            f"The weights' gradients take {_gibibytes(gradients)} at any batch size: train fewer weights, as with "
            '`enable_lora`, or spread them over several devices with `DataParallel(shard="weights")`.'
        )
    if matters(plan.nbytes - gradients):
        has_rows = any(x.shape and x.shape[0] > 1 for x in graph.trace.inputs)
        keeping = " (`gradient_accumulation_steps` keeps the effective batch)" if trained else ""
        found.append(f"Lower `batch_size`{keeping}, or shorten the inputs." if has_rows else "Shorten the inputs.")
        if not any(x.dtype in dtypes.HALVES for x in held.values()):
            found.append(f"The `mixed_{graph.context.half}` policy halves the size of activations.")
    return " ".join(found)


def _gibibytes(nbytes: int) -> str:
    return f"{nbytes / 2**30:.2f} GiB"


def _held_at_peak(graph: Graph, plan: Plan) -> dict[Block, Tensor]:
    """The blocks of the arena that are in use then, with the first tensor of each."""
    blocks = {block: x for x, block in reversed(plan.blocks.items()) if block.fixed is None}
    changes = [0] * (len(graph.nodes) + 2)
    for block in blocks:
        changes[max(block.first, 0)] += block.nbytes
        changes[block.last + 1] -= block.nbytes
    totals = list(accumulate(changes))
    peak = totals.index(max(totals))
    return {block: x for block, x in blocks.items() if block.first <= peak <= block.last}

"""The embeddings of tokens and of their positions, in one pass."""

from typing import Any

import numpy as np

from mila import dtypes
from mila.compiler.passes.patterns import Match, pattern
from mila.graph import Node, Tensor, elementwise, primitives
from mila.ops import fused


@pattern(elementwise.add)
def _tokens_plus_positions(match: Match, a: Tensor, b: Tensor) -> Any:
    for pair in ((a, b), (b, a)):
        tokens, positions = (match.producer(x, primitives.gather) for x in pair)
        if tokens and positions and _looks_up_ids(tokens) and _looks_up_ids(positions):
            (table, ids), (position_table, places) = tokens.inputs, positions.inputs
            fits = table.shape[1] == position_table.shape[1] and places.size <= position_table.shape[0]
            if fits and 0 < places.ndim <= ids.ndim and _counts_to(places, ids.shape[-1]):
                return fused.encoder(ids, table, position_table)
    return None


def _looks_up_ids(node: Node) -> bool:
    table = node.inputs[0]
    picks_rows = node.settings["axis"] == 0 and node.settings["what"] == "ids"
    return picks_rows and table.ndim == 2 and dtypes.is_float(table.dtype)


def _counts_to(places: Tensor, length: int) -> bool:
    """Whether it is the constant 0, 1, 2, ... along its last axis."""
    if not places.shape[-1] == places.size == length:
        return False
    while places.node is not None and places.node.op is primitives.reshape:
        places = places.node.inputs[0]
    return places.host is not None and np.array_equal(places.host.ravel(), np.arange(places.size))

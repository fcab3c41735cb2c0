"""The embeddings of tokens and of their positions, in one pass."""

import math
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
            if fits and places.ndim <= ids.ndim and _counts_to(places, ids.shape[-1:]):
                return fused.encoder(ids, table, position_table)
    return None


def _looks_up_ids(node: Node) -> bool:
    table = node.inputs[0]
    return (
        table.ndim == 2
        and dtypes.is_float(table.dtype)
        and (node.settings["axis"], node.settings["what"]) == (0, "ids")
    )


def _counts_to(places: Tensor, length: tuple[int, ...]) -> bool:
    if places.shape[-1:] != length or places.size != math.prod(length) or not length:
        return False
    while places.node is not None and places.node.op is primitives.reshape:
        places = places.node.inputs[0]
    return places.host is not None and np.array_equal(places.host.ravel(), np.arange(places.size))

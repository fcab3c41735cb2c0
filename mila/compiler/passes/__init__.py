"""From a traced graph to one that a device can run. Each pass is a pure function from graph to graph."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from itertools import takewhile

from mila.ambient import setting
from mila.compiler.passes import (
    abreast,
    addends,
    early_gradients,
    guards,
    lowering,
    overlap,
    packing,
    patterns,
    rows,
    simplify,
    splits,
)
from mila.compiler.passes.fusion import form_regions
from mila.graph import Graph

_PIPELINE: tuple[tuple[str | None, Callable[[Graph], Graph]], ...] = (
    ("dead_code", simplify.drop_dead_code),
    ("splits", splits.gather),
    ("patterns", patterns.fuse),
    ("packing", packing.pack),
    (None, lowering.dissolve),
    (None, lowering.differentiate),
    ("dead_code", simplify.drop_dead_code),
    (None, lowering.expand_composites),
    ("identities", simplify.drop_identities),
    ("dead_code", simplify.drop_dead_code),
    ("common_subexpressions", simplify.merge_common),
    ("constants", simplify.fold_constants),
    ("dead_code", simplify.drop_dead_code),
    ("early_gradients", early_gradients.join),
    ("rows", rows.keep_sparse),
    ("addends", addends.fold_additions),
    ("abreast", abreast.pair_chains),
    ("overlap", overlap.hoist_reductions),
    (None, guards.check_before_updates),
    (None, guards.guard_writes),
    ("regions", form_regions),
    (None, lowering.detach_results),
)
SWITCHES = frozenset({"kernels", *(name for name, _ in _PIPELINE if name)})
"""What can be switched off. Without `kernels`, fused ops run their composite bodies."""

_named = frozenset(os.environ.get("MILA_DISABLE_PASSES", "").replace(",", " ").split())
if _unknown := _named - SWITCHES:
    raise ValueError(f"MILA_DISABLE_PASSES names {sorted(_unknown)}, but the passes are {sorted(SWITCHES)}.")
switched_off = ContextVar("passes", default=_named)


def without(*names: str) -> AbstractContextManager[None]:
    assert SWITCHES.issuperset(names)
    return setting(switched_off, switched_off.get().union(names))


def optimize(graph: Graph, until: str = "") -> Graph:
    """Runs all passes, or those before the one named."""
    off = switched_off.get()
    if "kernels" in off:
        graph, off = lowering.expand_fused(graph), off | {"patterns"}
    for name, run in takewhile(lambda each: each[0] != until, _PIPELINE):
        if name not in off:
            graph = run(graph)
    return graph

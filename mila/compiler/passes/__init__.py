"""From a traced graph to one that a device can run. Each pass makes a new graph of the nodes of the last."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import partial
from itertools import takewhile
from typing import TypeAlias

from mila.ambient import setting
from mila.compiler.passes import (
    abreast,
    addends,
    control,
    early_gradients,
    float8,
    guards,
    layouts,
    lowering,
    overlap,
    packing,
    patterns,
    pieces,
    remat,
    rows,
    sharded,
    simplify,
    splits,
    transposing,
)
from mila.compiler.passes.fusion import form_regions
from mila.graph import Graph

_Stage: TypeAlias = tuple[tuple[str | None, Callable[[Graph], Graph]], ...]
"""Passes, with the names by which they can be switched off. Bodies go through each stage within their graph's."""

_FORWARD: _Stage = (
    (None, lowering.strip),
    ("dead_code", simplify.drop_dead_code),
    (None, lambda graph: control.rebuild(graph, partial(_run, _FORWARD))),
    ("layouts", layouts.keep_channels_last),
    ("splits", splits.gather),
    ("patterns", patterns.fuse),
    ("packing", packing.pack),
    ("pieces", pieces.divide_heads),
    (None, lowering.dissolve),
    (None, lowering.differentiate),
)
_SIMPLIFYING: _Stage = (
    ("dead_code", simplify.drop_dead_code),
    (None, lowering.expand_composites),
    (None, lambda graph: control.rebuild(graph, partial(_run, _SIMPLIFYING), prunes=True)),
    ("identities", simplify.drop_identities),
    ("dead_code", simplify.drop_dead_code),
    ("common_subexpressions", simplify.merge_common),
    ("constants", simplify.fold_constants),
    ("dead_code", simplify.drop_dead_code),
)
_ARRANGING: _Stage = (
    (None, lambda graph: control.finish(graph, partial(_run, _ARRANGING), partial(_run, _FUSING))),
    (None, pieces.interleave),
    ("early_gradients", early_gradients.join),
    (None, float8.lower),
    ("rows", rows.keep_sparse),
    ("addends", addends.fold_additions),
    ("remat", remat.repeat_stretches),
    ("transposing", transposing.share_launches),
    ("abreast", abreast.pair_chains),
    ("overlap", overlap.hoist_reductions),
    (None, guards.check_before_updates),
    (None, guards.guard_writes),
    (None, sharded.run_on_shards),
)
_FUSING: _Stage = (("regions", form_regions), (None, lowering.detach_results))
_PIPELINE = _FORWARD + _SIMPLIFYING + _ARRANGING + _FUSING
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
    return _run(tuple(takewhile(lambda each: each[0] != until, _PIPELINE)), graph)


def lower(graph: Graph) -> Graph:
    """Only what a forward graph without loops needs in order to run. Its kernels are those of the eager ops."""
    graph = simplify.drop_dead_code(lowering.expand_as_eager_ops_do(lowering.strip(graph)))
    return lowering.detach_results(guards.guard_writes(guards.check_before_updates(graph)))


def _run(stage: _Stage, graph: Graph) -> Graph:
    off = switched_off.get()
    if "kernels" in off:
        off |= {"patterns"}
        graph = lowering.expand_fused(graph) if stage[0] is _FORWARD[0] else graph
    for name, run in stage:
        if name not in off:
            graph = run(graph)
    return graph

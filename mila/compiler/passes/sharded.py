"""Makes a graph that reads and writes whole variables run on their shards."""

import zlib
from dataclasses import replace

from mila.backend.core import ranks
from mila.backend.core.faults import Bounds, Fault
from mila.compiler.passes.gathering import gather_when_needed, whole_of
from mila.graph import Graph, Node, Tensor, Variable, as_dtype, faults, primitives, sharding, sharing
from mila.graph.trace import needed

ON_ANOTHER_RANK = "Another rank got a value that it cannot take."


def run_on_shards(graph: Graph) -> Graph:
    """It follows the guards, so that the copies are renewed from what the shards really end up holding."""
    if all(variable.shard is None for variable in (*graph.trace.stored, *graph.writes)):
        return graph
    changed = [variable for variable in graph.writes if variable.shard is not None]
    graph = replace(graph, writes={v: value for v, value in graph.writes.items() if v.shard is None})
    graph = replace(graph, nodes=tuple(needed(graph.nodes, graph.results)[0]))
    graph = gather_when_needed(_with_faults_shared(graph) if changed else graph)
    graph = _with_copies_renewed(graph, changed)
    return replace(graph, meeting=_meeting(graph))


def _with_faults_shared(graph: Graph) -> Graph:
    """Before anything is written, a fault of one rank becomes a fault of all."""
    nodes: list[Node] = []
    may_differ = False
    for node in graph.nodes:
        if may_differ and (node.op.contract.stops_on_fault or any(map(faults.is_flag, node.reads))):
            with graph.trace.capture() as agreement:
                codes = as_dtype(sharing.summed([faults.flag_on(graph.context)])[0], "float32")
                faults.check(codes, bounds=(Bounds(0, 0, Fault(ON_ANOTHER_RANK)),))
            nodes += agreement
            may_differ = False
        nodes.append(node)
        may_differ |= node.op.contract.checks
    return replace(graph, nodes=tuple(nodes))


def _with_copies_renewed(graph: Graph, changed: list[Variable]) -> Graph:
    shards = [v.shard for v in changed if v.shard is not None and v.shard.copy is not None]
    runs, writes = [graph.writes[shard] for shard in shards], dict[Variable, Tensor]()
    with graph.trace.capture() as gathers:
        for bucket in sharing.buckets(runs, sharing.BUCKET_BYTES / ranks.world.size):
            pending = sharding.all_gather(*(runs[index] for index in bucket), parts=ranks.world.size)
            for index, flat in zip(bucket, sharding.await_gather(*pending), strict=True):
                variable = shards[index].whole
                value = whole_of(flat, variable.shape)
                # The plan puts only an exact fit straight into a variable. It would keep the rest until the end.
                writes[variable] = value if flat.size == value.size else primitives.copy(value)
    return replace(graph, nodes=(*graph.nodes, *gathers), writes=graph.writes | writes)


def _meeting(graph: Graph) -> str:
    starts = sharing.all_reduce, sharding.reduce_scatter, sharding.all_gather
    messages = [(node.op.name, node.specs, node.settings) for node in graph.nodes if node.op in starts]
    checksum = zlib.crc32(repr(messages).encode())
    return f"running a program on sharded variables (messages {checksum:08x})" if messages else ""

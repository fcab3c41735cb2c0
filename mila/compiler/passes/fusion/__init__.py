"""Joins elementwise work, views and reductions into regions, each of which reads and writes memory once."""

from mila.compiler.passes.fusion.emission import emit
from mila.compiler.passes.fusion.exposure import expose
from mila.compiler.passes.fusion.merging import merge_neighbours, merge_small
from mila.compiler.passes.fusion.partition import Partition
from mila.compiler.passes.fusion.recomputation import recompute
from mila.graph import Graph


def form_regions(graph: Graph) -> Graph:
    partition = Partition(expose(graph))
    merge_neighbours(partition)
    recompute(partition)
    merge_small(partition)
    return emit(partition)

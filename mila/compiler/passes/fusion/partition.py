"""`Partition`: a graph's nodes in groups, who reads what, and an order in which the groups can run."""

import bisect
import math
from collections import defaultdict

from mila.compiler.passes.fusion.group import Group
from mila.compiler.passes.fusion.work import Work, work_of
from mila.graph import Graph, Tensor, faults
from mila.graph.op import View, base_of


class Partition:
    """It starts with a group for each node that is needed, at that node's position."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.groups: dict[Group, None] = {}
        self.works: dict[Tensor, Work] = {}
        """For each tensor that a region can give, in the graph's order."""
        self.homes: dict[Tensor, Group] = {}
        self.readers: defaultdict[Tensor, dict[Group, None]] = defaultdict(dict)
        """The groups that load it."""
        end = Group(None, math.inf)
        for x in graph.results:
            self.readers[base_of(x)][end] = None
        self._add_needed_nodes()
        self._fixed = [group.position for group in self.groups if not group.is_region]

    def _add_needed_nodes(self) -> None:
        """A view that all of its readers see through is not needed."""
        groups = []
        for position, node in reversed(list(enumerate(self.graph.nodes))):
            is_needed = (
                node.op.contract.checks or node.op.has_effect(node) or any(self.readers[x] for x in node.results)
            )
            if is_needed and not isinstance(node.op, View):
                work = work_of(node)
                groups.append(Group(node, position, work, work.size if work else 0))
                for x in groups[-1].loads:
                    self.readers[x][groups[-1]] = None
        last_check = None
        for group in reversed(groups):
            self.groups[group] = None
            self.homes.update(dict.fromkeys(group.gives, group))
            self.works.update((value.tensor, work) for value, work in group.computed.items())
            last_check = group if group.node and group.node.op.contract.checks else last_check
            if last_check:  # The fault flag changes without a node that gives it.
                self.homes.update((x, last_check) for x in group.loads if faults.is_flag(x))

    def is_stored(self, x: Tensor) -> bool:
        return bool(self.readers[x]) or x not in self.works

    def outputs_of(self, group: Group) -> list[Tensor]:
        return [x for x in group.gives if self.readers[x]]

    def room_for(self, *pair: Group) -> tuple[float, float]:
        """The positions between which two groups could run together, with no other group moved."""
        givers = (self.homes.get(x) for group in pair for x in group.loads)
        takers = (reader for group in pair for x in group.gives for reader in self.readers[x])
        ready = max((giver.position for giver in givers if giver and giver not in pair), default=-1)
        return ready, min((taker.position for taker in takers if taker not in pair), default=math.inf)

    def operations_between(self, a: float, b: float) -> int:
        """How many nodes that keep their own operation."""
        return abs(bisect.bisect(self._fixed, a) - bisect.bisect(self._fixed, b))

    def join(self, kept: Group, absorbed: Group, position: float, moved: Group) -> None:
        """`moved` is the work of `absorbed` in the loop of `kept`."""
        for x in absorbed.loads:
            del self.readers[x][absorbed]
            self.readers[x][kept] = None
        kept.node = kept.node if kept.position > absorbed.position else absorbed.node
        kept.absorb(moved)
        kept.position = position
        self.homes.update(dict.fromkeys(absorbed.gives, kept))
        for x in kept.gives:
            self.readers[x].pop(kept, None)
        del self.groups[absorbed]

    def tidy(self, changed: Group) -> None:
        """Finds what a group loads now, and drops the work that it or others have thereby come to do for nobody."""
        pending = [changed]
        while pending:
            group = pending.pop()
            before = group.loads
            group.keep_only(self.outputs_of(group))
            for x in group.loads:
                self.readers[x][group] = None
            for x in before:
                if x not in group.loads:
                    del self.readers[x][group]
                    pending += [] if self.is_stored(x) else [self.homes[x]]
            if not group.gives:
                self.groups.pop(group, None)

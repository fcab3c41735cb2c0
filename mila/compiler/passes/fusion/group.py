"""`Group`: the work that will be one region, and whether more can share its loop."""

from __future__ import annotations

from collections.abc import Iterable

from mila.backend.regions import Span, Walk
from mila.backend.regions.region import MOMENTS
from mila.compiler.passes.fusion.work import Value, Work, place
from mila.graph import Node, Tensor
from mila.graph.op import base_of

LONGEST = 96
"""Instructions in a region."""
UNFINISHED = Walk(offset=-1)
"""How a part of a concatenation meets the parts before it. Nothing else can read them in the same region."""


class Group:
    """Without `work`, it stands for a node that keeps its own operation, and that no other work joins."""

    def __init__(self, node: Node | None, position: float, work: Work | None = None, size: int = 0) -> None:
        self.node, self.position, self.size = node, position, size
        self.is_region = work is not None
        self.computed: dict[Value, Work] = {}
        self.gives: dict[Tensor, Walk] = {}
        """What it can store. The rest of `computed` is recomputed for other groups' tensors."""
        self.loads: dict[Tensor, set[Walk]] = {}
        self.spans: set[Span] = set()
        self.late: set[Tensor] = set()
        """The results of column reductions, and what depends on them."""
        if work:
            self.computed[work.result] = work
            self.gives[work.result.tensor] = UNFINISHED if work.node.op is place else work.result.walk
            self.spans.update(filter(None, [work.span]))
            self.late.update([work.result.tensor] if work.span and not work.span.is_row else [])
            self.find_loads()
        elif node:
            self.gives = dict.fromkeys(node.results, Walk())
            self.loads = {base_of(x): {Walk()} for x in node.reads}

    @property
    def length(self) -> int:
        return len(self.computed) + len(self.loads)

    @property
    def cuts(self) -> set[int]:
        """Where its reductions need the points to divide."""
        return {cut for span in self.spans for cut in (span.unit, span.end)} - {1, self.size}

    def fits(self, cuts: Iterable[int]) -> bool:
        cuts = list(cuts)
        if not cuts:
            return True
        walks = {value.walk for value in self.computed}.union(*self.loads.values())
        return all(walk.fits(cut) for cut in cuts for walk in walks)

    def can_share_loop(self, other: Group) -> bool:
        """Each must find what it reads of the other at the point where the other computes it."""
        if not (self.is_region and other.is_region) or self.size != other.size or self.length + other.length > LONGEST:
            return False
        for reader, giver in ((self, other), (other, self)):
            for x in reader.loads.keys() & giver.gives.keys():
                is_too_early = x in giver.late and not reader.is_all_late
                if reader.loads[x] != {giver.gives[x]} or is_too_early:
                    return False
        return self._can_reduce_with(other) and self.fits(other.cuts - self.cuts) and other.fits(self.cuts - other.cuts)

    @property
    def is_all_late(self) -> bool:
        return not self.spans and self.late == self.gives.keys()

    def _can_reduce_with(self, other: Group) -> bool:
        spans = self.spans | other.spans
        if len(spans) <= 1:
            return True
        row, column, *more = sorted(spans, key=lambda span: not span.is_row)
        has_moments = any(work.function in MOMENTS for group in (self, other) for work in group.computed.values())
        return not more and row.is_row and not column.is_row and column.unit == row.length and not has_moments

    def absorb(self, other: Group) -> None:
        self.computed |= other.computed
        self.gives |= other.gives
        self.spans |= other.spans
        self.late |= other.late
        for x, walks in other.loads.items():
            self.loads[x] = self.loads.get(x, set()) | walks
        self.loads = {x: walks for x, walks in self.loads.items() if x not in self.gives}

    def find_loads(self) -> None:
        self.loads = {}
        for work in self.computed.values():
            for operand in work.operands:
                if operand not in self.computed:
                    self.loads.setdefault(operand.tensor, set()).add(operand.walk)
            if (whole := work.continues) is not None and whole not in self.gives:
                self.loads[whole] = {UNFINISHED}

    def keep_only(self, stored: Iterable[Tensor]) -> None:
        """Drops the work that these do not need."""
        results = {
            value.tensor: value for value in self.computed if self.gives.get(value.tensor) in (value.walk, UNFINISHED)
        }
        needed, pending = set(), [results[x] for x in stored]
        while pending:
            if (value := pending.pop()) in self.computed and value not in needed:
                needed.add(value)
                work = self.computed[value]
                pending += [*work.operands, *([results[work.continues]] if work.continues in results else [])]
        self.computed = {value: work for value, work in self.computed.items() if value in needed}
        self.gives = {x: walk for x, walk in self.gives.items() if results[x] in needed}
        self.find_loads()

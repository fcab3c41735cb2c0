"""Lets a region compute a value again where that costs less than storing and loading it.

That is how the backward pass gets activations and dropout masks, and how a region sees through a slice or a transpose
of what another computes. Reductions and named operations are never repeated. Costs are in bytes of memory traffic.
"""

from typing import NamedTuple

from mila.backend.regions.region import effort
from mila.compiler.passes.fusion.group import LONGEST, Group
from mila.compiler.passes.fusion.partition import Partition
from mila.compiler.passes.fusion.work import Value, Work
from mila.graph import Tensor

_MOST_REPEATED = 24


class _Way(NamedTuple):
    """How a group comes by a value. A value without work is loaded."""

    cost: float
    values: dict[Value, Work | None]


def recompute(partition: Partition) -> None:
    for x, work in partition.works.items():
        if work.is_pointwise and partition.readers[x]:
            _reconsider(partition, x)


def _reconsider(partition: Partition, x: Tensor) -> None:
    """If all of its readers do without it, its store is saved too, and perhaps the whole launch."""
    readers, context = list(partition.readers[x]), partition.graph.context
    needs_a_launch = len(partition.outputs_of(partition.homes[x])) == 1 and not partition.homes[x].spans
    storing = x.spec.nbytes + (context.launch_cost if needs_a_launch else 0)
    uses = [(group, Value(x, walk)) for group in readers if group.is_region for walk in sorted(group.loads[x])]
    ways = [_Search(partition, group).computing(value, {}, _loading(value) + storing) for group, value in uses]
    gains = [_loading(value) - way.cost for (_, value), way in zip(uses, ways, strict=True) if way]
    spares_store = all(group.is_region for group in readers) and all(ways) and sum(gains) + storing > 0
    changed: dict[Group, None] = {}
    for (group, value), way in zip(uses, ways, strict=True):
        if way and (spares_store or way.cost < _loading(value)) and group.length + len(way.values) <= LONGEST:
            changed[group] = None
            group.computed |= {value: work for value, work in way.values.items() if work}
            for loaded in (value for value, work in way.values.items() if not work):
                partition.readers[loaded.tensor][group] = None  # Keeps it stored while other groups are tidied.
                group.loads.setdefault(loaded.tensor, set())
    for group in changed:
        partition.tidy(group)


def _loading(value: Value) -> int:
    return value.walk.elements * value.tensor.spec.itemsize


class _Search:
    """The cheapest way to a value for one group, given what that has at hand."""

    def __init__(self, partition: Partition, group: Group) -> None:
        self._partition, self._group, self._cuts = partition, group, group.cuts
        self._instruction = partition.graph.context.instruction_cost * group.size

    def computing(self, value: Value, found: dict[Value, Work | None], budget: float) -> _Way | None:
        work = self._partition.works.get(value.tensor)
        work = work.along(value.walk) if work and work.is_pointwise and len(found) < _MOST_REPEATED else None
        if work is None or not all(operand.walk.fits(cut) for operand in work.operands for cut in self._cuts):
            return None
        way: _Way | None = _Way(effort(work.function) * self._instruction, found | {value: work})
        for operand in work.operands:
            more = self._getting(operand, way.values, budget - way.cost) if way and way.cost < budget else None
            way = way and more and _Way(way.cost + more.cost, more.values)
        return way if way and way.cost < budget else None

    def _getting(self, value: Value, found: dict[Value, Work | None], budget: float) -> _Way | None:
        x, partition = value.tensor, self._partition
        if value in found or value in self._group.computed or value.walk in self._group.loads.get(x, ()):
            return _Way(0, found)
        if x in partition.works and x not in partition.homes[x].gives:
            return self.computing(value, found, budget)
        loaded = _Way(_loading(value) + (0 if partition.is_stored(x) else x.spec.nbytes), found | {value: None})
        return self.computing(value, found, min(budget, loaded.cost)) or loaded

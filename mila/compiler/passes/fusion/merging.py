"""Which groups become one."""

from itertools import islice

from mila.compiler.passes.fusion.group import Group
from mila.compiler.passes.fusion.partition import Partition
from mila.graph import Tensor

_NEAR = 2
"""Large work moves ahead of at most so many other operations. That keeps the gradients out of the forward pass."""
_FELLOW_READERS = 4
"""How many earlier readers of a tensor are asked."""


def merge_neighbours(partition: Partition) -> None:
    """Each node joins the groups that give what it reads, the largest first, and then others that read the same."""
    earlier_readers: dict[Tensor, list[Tensor]] = {}
    for result, work in partition.works.items():
        loaded = list(partition.homes[result].loads)
        for x in sorted(loaded, key=lambda x: -_weight(partition, x)):
            if x in partition.works:
                _merge(partition, partition.homes[x], partition.homes[result], through=x)
        for operand in work.operands:
            if operand.walk.elements == work.size > 1 and operand.tensor in partition.homes[result].loads:
                others = earlier_readers.setdefault(operand.tensor, [])
                for other in islice(reversed(others), _FELLOW_READERS):
                    if operand.walk in partition.homes[other].loads.get(operand.tensor, ()):
                        _merge(partition, partition.homes[other], partition.homes[result])
                others.append(result)


def merge_small(partition: Partition) -> None:
    """Regions that cost less to compute than to launch share a launch, related or not."""
    latest: dict[object, Group] = {}
    for group in sorted(partition.groups, key=lambda group: group.position):
        if group.is_region and _is_small(partition, group):
            keys = (group.size, frozenset(group.spans)), group.size
            others = (latest[key] for key in keys if latest.get(key) in partition.groups)
            kept = next((other for other in others if _merge(partition, other, group, is_free=True)), group)
            latest |= dict.fromkeys(keys, kept)


def _is_small(partition: Partition, group: Group) -> bool:
    return group.size * 64 <= partition.graph.context.launch_cost


def _weight(partition: Partition, x: Tensor) -> int:
    return partition.homes[x].size * x.spec.itemsize if x in partition.works else 0


def _merge(
    partition: Partition, kept: Group, absorbed: Group, through: Tensor | None = None, is_free: bool = False
) -> bool:
    """`is_free` lets the absorbed group move any distance."""
    if kept is absorbed:
        return False
    moved = absorbed if through is None or absorbed.size == kept.size else _beside_result(absorbed, kept, through)
    if moved is None or not kept.can_share_loop(moved):
        return False
    ready, due = partition.room_for(kept, absorbed)
    earlier, later = sorted((kept.position, absorbed.position))
    # A reduction does not wait for what is done with its result, since its large inputs would have to wait too.
    choices = (later, earlier) if moved is absorbed else (earlier, later)
    position = next((each for each in (*choices, (ready + due) / 2) if ready < each < due), None)
    if position is None:
        return False
    if not is_free and partition.operations_between(position, later if moved is absorbed else earlier) > _NEAR:
        return False
    partition.join(kept, absorbed, position, moved)
    return True


def _beside_result(small: Group, large: Group, result: Tensor) -> Group | None:
    """A node that goes on with a reduction's result, as it would be in the loop of that reduction."""
    work, *others = small.computed.values()
    reads_each_once = small.size == result.size and small.loads[result] == {work.result.walk}
    if others or not work.is_pointwise or not reads_each_once or small.size > large.size:
        return None
    moved = work.along(large.gives[result])
    group = moved and Group(small.node, small.position, moved, large.size)
    if group and result in large.late:
        group.late.update(group.gives)
    return group

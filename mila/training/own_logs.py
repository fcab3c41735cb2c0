"""The logs of a step of the user's, made into values for the whole epoch."""

from collections.abc import Iterable
from typing import Any
from weakref import WeakValueDictionary

from mila import ops, tree
from mila.callbacks.callback import Logs
from mila.callbacks.metric_names import MetricGroup
from mila.graph import Node, Tensor, Variable, elementwise
from mila.graph.scope import eagerly, scope, scoped
from mila.metrics import Mean


class Origins:
    """Tells the values of one batch from running results and from state, by what they were computed from."""

    def __init__(self, data: Any) -> None:
        self._of_batch = WeakValueDictionary({id(x): x for x in tree.flatten(data) if isinstance(x, Tensor)})
        self._of_sums: WeakValueDictionary[int, Tensor] = WeakValueDictionary()
        self._added_to: set[Variable] = set()

    def observed(self) -> scoped:
        return scoped(observers=(*scope.observers, self._observe))

    def is_of_one_batch(self, value: Any) -> bool:
        if isinstance(value, float):  # Only an eager step can have turned a tensor into a Python number.
            return scope.trace is None
        return isinstance(value, Tensor) and value.variable is None and id(value) in self._of_batch

    def has_changed(self, sums: Iterable[Variable]) -> bool:
        """Whether the batch went into one of these variables of a metric."""
        return not self._added_to.isdisjoint(sums)

    def _observe(self, node: Node) -> None:
        computed = [x for x in node.reads if x.variable is None]
        sums = [x.variable for x in node.reads if x.variable is not None and x.variable.aggregation == "sum"]
        takes_batch = node.op is elementwise.uniform or any(id(x) in self._of_batch for x in computed)
        if sums or any(id(x) in self._of_sums for x in computed):
            self._of_sums.update({id(x): x for x in node.results})
            if takes_batch:
                self._added_to.update(sums)
        elif takes_batch:
            self._of_batch.update({id(x): x for x in node.results})


class Averages(MetricGroup):
    """The mean over the rows so far of each number, and of the loss, that a step computes for one batch."""

    def update(self, logs: Logs, origins: Origins, rows: int) -> list[str]:
        """Takes in a step's logs, and gives the names of those that it averages."""
        names = [
            name
            for name, value in logs.items()
            if origins.is_of_one_batch(value) and (name == "loss" or getattr(value, "size", 1) == 1)
        ]
        for name in names:
            if name not in self._members:
                with eagerly():
                    self._members = self._members | {name: Mean(name=name)}
            mean = self._members[name]
            mean.update_state(ops.mean(ops.cast(logs[name], mean.dtype)), sample_weight=rows)
        return names

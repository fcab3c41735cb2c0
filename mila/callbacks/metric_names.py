"""The names that a model's metrics have in the logs, and their order."""

from collections.abc import Iterable

from mila.callbacks.callback import Logs
from mila.graph import Variable
from mila.metrics import Metric


class MetricGroup(Metric):
    """Several metrics as one. Its result is a dict, by the names that they have in the logs."""

    def __init__(self, name: str) -> None:
        super().__init__(name=name)
        self._members: dict[str, Metric] = {}
        """Replaced whole when it gains some, which traces notice."""

    @property
    def by_name(self) -> dict[str, Metric]:
        return self._members

    @property
    def metrics(self) -> list[Metric]:
        return list(self._members.values())

    @property
    def variables(self) -> list[Variable]:
        return [variable for metric in self.metrics for variable in metric.variables]

    @property
    def names(self) -> list[str]:
        """The names that stand in the logs as they were given, without an output's name before them."""
        return [name for name, metric in self._members.items() if name == metric.name]

    def result(self) -> Logs:
        return {name: metric.result() for name, metric in self._members.items()}

    def reset_state(self) -> None:
        for metric in self.metrics:
            metric.reset_state()


def by_name(metrics: Iterable[Metric]) -> dict[str, Metric]:
    """With its members in the place of each group."""
    found: dict[str, Metric] = {}
    for metric in metrics:
        found |= metric.by_name if isinstance(metric, MetricGroup) else {metric.name: metric}
    return found


def declared(metrics: Iterable[Metric]) -> list[str]:
    """The names that stand in the logs as they were given."""
    groups = (metric.names if isinstance(metric, MetricGroup) else [metric.name] for metric in metrics)
    return [name for names in groups for name in names]


def in_order(names: Iterable[str], metrics: Iterable[Metric]) -> list[str]:
    """Keras's order: the metrics that keep their own names as they were declared, then the others sorted."""
    names = set(names)
    return list(dict.fromkeys([name for name in declared(metrics) if name in names] + sorted(names)))

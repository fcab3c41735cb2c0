"""The metrics given to `compile`, as one."""

from functools import partial
from typing import Any, NamedTuple

from mila import metrics, registry, tree
from mila.graph.scope import eagerly
from mila.graph.tensor import Tensor
from mila.losses import inputs, judging, labels, pairing
from mila.metrics import Metric, decisions
from mila.training import meaning
from mila.training.compiled_loss import CompiledLoss
from mila.training.outputs import Outputs, name_of, unused_name
from mila.watching import Watched

_BY_SHAPE = ("accuracy", "acc")
_SPARSE = (
    metrics.sparse_categorical_accuracy,
    metrics.sparse_categorical_crossentropy,
    metrics.sparse_top_k_categorical_accuracy,
)


class Entry(NamedTuple):
    output: int
    metric: Any
    is_weighted: bool

    def update(self, y_true: Any, y_pred: Any, sample_weight: Any, loss: Any) -> None:
        """Updates the metric in the light of the output's loss."""
        metric, weights = self.metric, sample_weight if self.is_weighted else None
        with decisions.linking(y_pred, meaning.link_of(loss)):
            if not judging.is_builtin(metric.update_state):
                with judging.judged_by(metric, is_final=False):
                    update = partial(metric.update_state, sample_weight=weights)
                    pairing.refusing_accidents(update, y_true, y_pred, keeps_state=True)
                return
            function = getattr(metric, "fn", None)
            if isinstance(y_true, Tensor) and (function is None or judging.is_builtin(function)):
                if sample_weight is not None and not self.is_weighted:
                    weights = meaning.real_targets(loss, y_true, y_pred, sample_weight)
                if function in _SPARSE and (ignored := getattr(loss, "ignore_class", None)) is not None:
                    kept = labels.one_for_each(y_true, y_pred, getattr(metric, "axis", -1)) != ignored
                    weights = inputs.weights_for(kept.shape, "float32", weights, kept)
            metric.update_state(y_true, y_pred, sample_weight=weights)


class CompiledMetrics(Metric):
    """Updates each output's metrics. Its result is a dict, by the names that they have in the logs."""

    def __init__(self, plain: Any, weighted: Any, output_names: list[str] | None, loss: CompiledLoss | None) -> None:
        super().__init__(name="compile_metrics")
        self._given = _Given(plain, weighted, output_names, loss)
        for identifier in self._given.identifiers():
            if not _is_vague(identifier):
                metrics.get(identifier)

    @property
    def by_name(self) -> dict[str, Any]:
        return {name: entry.metric for name, entry in self._given.entries.items()}

    @property
    def metrics(self) -> list[Any]:
        return list(self.by_name.values())

    @property
    def variables(self) -> list[Any]:
        return [variable for metric in self.metrics for variable in metric.variables]

    @property
    def names(self) -> list[str]:
        """The names that stand in the logs as they were given, without an output's name before them."""
        if self._given.entries:
            return [name for name, entry in self._given.entries.items() if name == entry.metric.name]
        return [name_of(identifier) for identifier in self._given.identifiers()]

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        outputs = Outputs(y_pred, self._given.output_names)
        entries = self._given.entries_for(y_true, outputs).values()
        targets = outputs.targets(y_true, [any(e.output == i for e in entries) for i in range(len(outputs))])
        weights = outputs.spread(sample_weight, "sample_weight")
        for entry in entries:
            index = entry.output
            entry.update(targets[index], outputs.tensors[index], weights[index], self._given.loss_of(index))

    def result(self) -> dict[str, Any]:
        return {name: metric.result() for name, metric in self.by_name.items()}

    def reset_state(self) -> None:
        for metric in self.metrics:
            metric.reset_state()


class _Given(Watched):
    """The arguments of `compile`, and the metrics that they become once the outputs are known."""

    def __init__(self, plain: Any, weighted: Any, output_names: list[str] | None, loss: CompiledLoss | None) -> None:
        self._arguments = registry.with_custom_objects({"metrics": plain, "weighted_metrics": weighted})
        self.output_names, self._loss = output_names, loss
        self.entries: dict[str, Entry] = {}

    def identifiers(self) -> list[Any]:
        return [identifier for identifier in tree.flatten(self._arguments) if identifier is not None]

    def loss_of(self, output: int) -> Any:
        return None if self._loss is None else self._loss.of_output(output)

    def entries_for(self, y_true: Any, outputs: Outputs) -> dict[str, Entry]:
        if not self.entries:
            with eagerly():
                self.entries = self._build(y_true, outputs)
        return self.entries

    def _build(self, y_true: Any, outputs: Outputs) -> dict[str, Entry]:
        wanted = [
            (index, identifier, argument == "weighted_metrics")
            for argument, value in self._arguments.items()
            for index, identifiers in enumerate(_by_output(value, argument, outputs))
            for identifier in tree.flatten(identifiers)
            if identifier is not None
        ]
        targets = outputs.targets(y_true, [any(index == i for index, *_ in wanted) for i in range(len(outputs))])
        entries: dict[str, Entry] = {}
        for index, identifier, is_weighted in wanted:
            metric = _metric_object(identifier, targets[index], outputs.tensors[index], self.loss_of(index))
            if any(metric is entry.metric for entry in entries.values()):
                metric = type(metric).from_config(metric.get_config())
            prefix = f"{outputs.names[index]}_" if len(outputs) > 1 and outputs.names[index] else ""
            name = prefix + metric.name
            name = f"{prefix}weighted_{metric.name}" if is_weighted and name in entries else name
            entries[unused_name(name, entries)] = Entry(index, metric, is_weighted)
        return entries


def _by_output(value: Any, argument: str, outputs: Outputs) -> list[Any]:
    is_list = isinstance(value, list | tuple)
    if len(outputs) == 1 or (is_list and len(value) != len(outputs) and not any(map(tree.is_nested, value))):
        return [value] * len(outputs)
    return outputs.spread(value, argument)


def _is_vague(identifier: Any) -> bool:
    return isinstance(identifier, str) and identifier.lower() in _BY_SHAPE


def _metric_object(identifier: Any, y_true: Any, y_pred: Any, loss: Any) -> Any:
    is_vague = _is_vague(identifier)
    metric = metrics.get(f"{meaning.kind_of_targets(y_true, y_pred, loss)}_accuracy" if is_vague else identifier)
    if not isinstance(metric, Metric):
        return metrics.MeanMetricWrapper(metric, name=name_of(identifier))
    if isinstance(identifier, str):
        metric.name = identifier
    return metric

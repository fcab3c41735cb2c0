"""The metrics given to `compile`, as one."""

from functools import partial
from typing import Any, NamedTuple

from mila import metrics, registry, tree
from mila.callbacks.metric_names import MetricGroup
from mila.data.packing import present
from mila.graph import Tensor
from mila.graph.scope import eagerly
from mila.losses import Loss, inputs, judging, labels, pairing
from mila.metrics import Metric, decisions
from mila.naming import distinct
from mila.ops.masking import declared_mask
from mila.training import meaning
from mila.training.compiled_loss import CompiledLoss
from mila.training.outputs import Outputs, name_of

_BY_SHAPE = ("accuracy", "acc")
_SPARSE = (
    metrics.sparse_categorical_accuracy,
    metrics.sparse_categorical_crossentropy,
    metrics.sparse_top_k_categorical_accuracy,
)


class Entry(NamedTuple):
    output: int
    metric: Metric
    is_weighted: bool

    def update(self, y_true: Any, y_pred: Any, sample_weight: Any, loss: Loss | None) -> None:
        """Updates the metric in the light of the output's loss."""
        metric = self.metric
        weights = sample_weight if self.is_weighted else declared_mask(sample_weight)
        with decisions.linking(y_pred, meaning.link_of(loss)):
            if not judging.is_builtin(metric.update_state):
                with judging.judged_by(metric, is_final=False):
                    update = partial(metric.update_state, sample_weight=weights)
                    pairing.refusing_accidents(update, y_true, y_pred, keeps_state=True)
                return
            function = getattr(metric, "fn", None)
            if isinstance(y_true, Tensor) and (function is None or judging.is_builtin(function)):
                if sample_weight is not None and not self.is_weighted:
                    weights = inputs.common_mask(weights, meaning.real_targets(loss, y_true, y_pred, sample_weight))
                if function in _SPARSE and (ignored := getattr(loss, "ignore_class", None)) is not None:
                    kept = labels.one_for_each(y_true, y_pred, getattr(metric, "axis", -1)) != ignored
                    weights = inputs.weights_for(kept.shape, "float32", weights, kept)
            metric.update_state(y_true, y_pred, sample_weight=weights)


class CompiledMetrics(MetricGroup):
    """Updates each output's metrics. It makes them from the arguments of `compile` once the outputs are known."""

    def __init__(self, plain: Any, weighted: Any, output_names: list[str] | None, loss: CompiledLoss | None) -> None:
        super().__init__(name="compile_metrics")
        self._arguments = registry.with_custom_objects({"metrics": plain, "weighted_metrics": weighted})
        self._output_names, self._loss = output_names, loss
        self._entries: tuple[Entry, ...] = ()
        for identifier in present(self._arguments):
            if not _is_vague(identifier):
                metrics.get(identifier)

    @property
    def names(self) -> list[str]:
        return super().names if self._entries else [name_of(identifier) for identifier in present(self._arguments)]

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        outputs = Outputs(y_pred, self._output_names)
        if not self._entries:
            with eagerly():
                self._build(y_true, outputs)
        targets = outputs.targets(y_true, {entry.output for entry in self._entries})
        weights = outputs.spread(sample_weight, "sample_weight")
        for entry in self._entries:
            index = entry.output
            entry.update(targets[index], outputs.tensors[index], weights[index], self._loss_of(index))

    def _loss_of(self, output: int) -> Loss | None:
        return None if self._loss is None else self._loss.of_output(output)

    def _build(self, y_true: Any, outputs: Outputs) -> None:
        wanted = [
            (index, identifier, argument == "weighted_metrics")
            for argument, value in self._arguments.items()
            for index, identifiers in enumerate(_by_output(value, argument, outputs))
            for identifier in present(identifiers)
        ]
        targets = outputs.targets(y_true, {index for index, *_ in wanted})
        entries: dict[str, Entry] = {}
        for index, identifier, is_weighted in wanted:
            metric = _metric_object(identifier, targets[index], outputs.tensors[index], self._loss_of(index))
            if any(metric is entry.metric for entry in entries.values()):
                metric = type(metric).from_config(metric.get_config())
            prefix = f"{outputs.names[index]}_" if len(outputs) > 1 and outputs.names[index] else ""
            name = prefix + metric.name
            if is_weighted and name in entries:
                name = f"{prefix}weighted_{metric.name}"
            entries[distinct([name], entries)[0]] = Entry(index, metric, is_weighted)
        self._entries = tuple(entries.values())
        self._members = {name: entry.metric for name, entry in entries.items()}


def _by_output(value: Any, argument: str, outputs: Outputs) -> list[Any]:
    """A flat list serves every output, unless it has one entry for each."""
    is_flat_list = isinstance(value, list | tuple) and not any(map(tree.is_nested, value))
    if len(outputs) == 1 or (is_flat_list and len(value) != len(outputs)):
        return [value] * len(outputs)
    return outputs.spread(value, argument)


def _is_vague(identifier: Any) -> bool:
    return isinstance(identifier, str) and identifier.lower() in _BY_SHAPE


def _metric_object(identifier: Any, y_true: Any, y_pred: Any, loss: Loss | None) -> Metric:
    is_vague = _is_vague(identifier)
    metric = metrics.get(f"{meaning.kind_of_targets(y_true, y_pred, loss)}_accuracy" if is_vague else identifier)
    assert metric is not None
    if not isinstance(metric, Metric):
        return metrics.MeanMetricWrapper(metric, name=name_of(identifier))
    if isinstance(identifier, str):
        metric.name = identifier
    return metric

"""What a model learns from: `compile`, and the steps and metrics that follow from it."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

from mila import checks, config, dtypes, ops, optimizers, registry, tree
from mila.callbacks.callback import Logs
from mila.data.packing import unpack_x_y_sample_weight
from mila.graph.scope import scope, scoped
from mila.graph.tape import GradientTape
from mila.layers.layer import Layer
from mila.losses import counts, pairing
from mila.losses.inputs import rows_of
from mila.training.compiled_loss import CompiledLoss
from mila.training.compiled_metrics import CompiledMetrics
from mila.training.loss_tracker import LossTracker, Part, total_of
from mila.training.outputs import Outputs
from mila.training.steps import Steps

_FAMILIES = {"optimizer": "optimizers", "loss": "losses", "metrics": "metrics", "weighted_metrics": "metrics"}


class Frozen(NamedTuple):
    """How much of a model is frozen. One that is not built yet tells only by its layers."""

    is_whole: bool
    layers: int

    @classmethod
    def of(cls, model: Layer) -> Frozen:
        return cls(not model.trainable_weights, sum(not layer.trainable for layer in model._flatten_layers()))


class Objective:
    """What `compile` was given. It is one object so that a model does not take these metrics for its own."""

    def __init__(self, arguments: dict[str, Any], output_names: list[str] | None, frozen: Frozen) -> None:
        self.arguments, self.frozen = arguments, frozen
        self.loss_tracker = LossTracker()
        self.loss = CompiledLoss(arguments["loss"], arguments["loss_weights"]) if _any(arguments["loss"]) else None
        given = arguments["metrics"], arguments["weighted_metrics"]
        self.metrics = CompiledMetrics(*given, output_names, self.loss) if _any(given) else None

    @property
    def is_classification(self) -> bool:
        scores_classes = self.metrics is not None and any("acc" in name for name in self.metrics.names)
        return self.loss is not None and (self.loss.is_classification() or scores_classes)

    @property
    def trackers(self) -> list[Any]:
        compiled = [] if self.metrics is None else [self.metrics]
        return [self.loss_tracker, *compiled, *(self.loss.trackers if self.loss else ())]


class Compilable(Layer):
    """The steps are ordinary methods that a subclass may override. Each is traced once for a shape, and replayed."""

    optimizer: Any = None
    loss: Any = None
    compiled = False
    run_eagerly = False
    steps_per_execution = 1
    jit_compile: bool | str = "auto"
    stop_training = stop_evaluating = stop_predicting = False
    _objective: Objective | None = None
    _skipped_compile = False

    def compile(
        self,
        optimizer: Any = "rmsprop",
        loss: Any = None,
        loss_weights: Any = None,
        metrics: Any = None,
        weighted_metrics: Any = None,
        run_eagerly: bool = False,
        steps_per_execution: int = 1,
        jit_compile: bool | str = "auto",
        auto_scale_loss: bool = True,
    ) -> None:
        """Sets the optimizer, losses and metrics: names or objects, and for several outputs lists or dicts of them.

        `run_eagerly` runs the steps op by op, for debugging. `steps_per_execution` and `jit_compile` change nothing.
        """
        optimizer = None if optimizer is None else optimizers.get(optimizer)
        arguments = {
            "optimizer": optimizer,
            "loss": loss,
            "loss_weights": loss_weights,
            "metrics": metrics,
            "weighted_metrics": weighted_metrics,
            "run_eagerly": bool(run_eagerly),
            "steps_per_execution": checks.integer("compile", "steps_per_execution", steps_per_execution),
            "jit_compile": jit_compile,
        }
        if not auto_scale_loss:
            arguments["auto_scale_loss"] = False
        self._objective = Objective(arguments, getattr(self, "output_names", None), Frozen.of(self))
        needs_scaling = auto_scale_loss and self.dtype_policy.name == "mixed_float16" and optimizer is not None
        if needs_scaling and not isinstance(optimizer, optimizers.LossScaleOptimizer):
            optimizer = optimizers.LossScaleOptimizer(optimizer, name="loss_scale_optimizer")
        self.optimizer, self.loss, self.run_eagerly = optimizer, loss, bool(run_eagerly)
        self.compiled, self.steps_per_execution, self.jit_compile = True, steps_per_execution, jit_compile
        self._steps = Steps(self)

    def get_compile_config(self) -> dict[str, Any]:
        """The arguments of `compile` as JSON data, or an empty dict."""
        if self._objective is None:
            return {}
        arguments = self._objective.arguments
        is_as_given = getattr(self.optimizer, "inner_optimizer", self.optimizer) is arguments["optimizer"]
        return dict(registry.serialize(arguments if is_as_given else arguments | {"optimizer": self.optimizer}))

    def compile_from_config(self, config: dict[str, Any]) -> None:
        """Compiles as `get_compile_config` says. A subclass with a `compile` of its own stays uncompiled, unless it
        overrides both.
        """
        if self._is_overridden("compile"):
            self._skipped_compile = True
        else:
            self.compile(**{name: registry.deserialize(value, _FAMILIES.get(name)) for name, value in config.items()})

    @cached_property
    def _steps(self) -> Steps:
        return Steps(self)

    def _is_overridden(self, method: str) -> bool:
        return getattr(getattr(self, method), "__module__", None) != __name__

    def _compiled_objective(self, caller: str) -> Objective:
        if self._objective is None and self._skipped_compile:
            raise ValueError(
                f"{self._owner} was loaded without its optimizer, losses and metrics, since it has a `compile` of its "
                f"own. Call that before `{caller}`, and then `load_weights` for the optimizer's state. Or override "
                "`get_compile_config` and `compile_from_config`."
            )
        if self._objective is None:
            raise ValueError(f"{self._owner} is not compiled. Call `compile` with a loss before `{caller}`.")
        return self._objective

    # Steps

    def train_step(self, data: Any) -> Logs:
        """Trains on one batch, and gives the logs. An override gets its gradients from a `mila.GradientTape`."""
        x, y, sample_weight = unpack_x_y_sample_weight(data)
        with GradientTape() as tape:
            y_pred = self(x, training=True)
            loss, count = self._tracked_loss(x, y, y_pred, sample_weight, training=True)
            loss = self.optimizer.scale_loss(loss)
        if weights := self.trainable_weights:
            gradients = tape.gradient(loss, weights)
            with self.optimizer.weighing(self._weight_of_gradients(x) if count is None else count):
                self.optimizer.apply(gradients, weights)
        else:
            self._require_frozen_on_purpose()
        return self.compute_metrics(x, y, y_pred, sample_weight=sample_weight)

    def test_step(self, data: Any) -> Logs:
        """Evaluates one batch, and gives the logs."""
        x, y, sample_weight = unpack_x_y_sample_weight(data)
        y_pred = self(x, training=False)
        self._tracked_loss(x, y, y_pred, sample_weight, training=False)
        return self.compute_metrics(x, y, y_pred, sample_weight=sample_weight)

    def predict_step(self, data: Any) -> Any:
        """The outputs for one batch."""
        return self(unpack_x_y_sample_weight(data)[0], training=False)

    def compute_loss(
        self, x: Any = None, y: Any = None, y_pred: Any = None, sample_weight: Any = None, training: bool = True
    ) -> Any:
        """The compiled loss, plus what the layers added with `add_loss` and the penalties of their regularizers."""
        return total_of(self._loss_parts(y, y_pred, sample_weight))

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> Logs:
        """Updates the compiled metrics, and gives the results of all metrics."""
        if self._objective is not None and self._objective.metrics is not None:
            self._objective.metrics.update_state(y, y_pred, sample_weight)
        return self.get_metrics_result()

    def _loss_parts(self, y: Any, y_pred: Any, sample_weight: Any) -> list[Part]:
        parts = [Part(ops.sum(ops.cast(term, dtypes.promote(term.dtype, config.floatx())))) for term in self.losses]
        if self._objective is not None and self._objective.loss is not None:
            parts[:0] = self._objective.loss(y, Outputs(y_pred, getattr(self, "output_names", None)), sample_weight)
        if not parts:
            raise ValueError(f"{self._owner} has no loss. Pass one to `compile`, or call `add_loss` in a layer.")
        return parts

    def _tracked_loss(self, x: Any, y: Any, y_pred: Any, sample_weight: Any, training: bool) -> Part:
        """The loss of the batch, which the logs now include."""
        mode = {"training": training} if "training" in inspect.signature(self.compute_loss).parameters else {}

        def overridden(y: Any, y_pred: Any) -> Any:
            return self.compute_loss(x, y, y_pred, sample_weight, **mode)

        with counts.collected() as found:
            if self._is_overridden("compute_loss"):
                with scoped(owner=f"The `compute_loss` of {self._owner}"):
                    parts = [Part.of(pairing.refusing_accidents, overridden, y, y_pred)]
            else:
                parts = self._loss_parts(y, y_pred, sample_weight)
        self._compiled_objective("fit").loss_tracker.add(parts, rows_of(x))
        return Part(total_of(parts), counts.common(found))

    def _weight_of_gradients(self, x: Any) -> int:
        """How much an unmasked batch counts among those whose gradients are accumulated."""
        loss = self._compiled_objective("fit").loss
        if loss is not None and loss.is_summed:
            return 1
        return rows_of(x) if scope.share is None else scope.share.batch

    def _require_frozen_on_purpose(self) -> None:
        then, now = self._compiled_objective("fit").frozen, Frozen.of(self)
        if not then.is_whole or (self.weights and now.layers > then.layers):
            raise ValueError(
                f"{self._owner} has been frozen whole since its `compile`, so training it would change nothing: "
                "`trainable` takes effect at once. Set `trainable = True` before its own steps, and freeze it only "
                "for those of a model that holds it."
            )
        warnings.warn(f"{self._owner} has no trainable weights, so training changes nothing.", stacklevel=3)

    # Metrics

    @property
    def metrics(self) -> list[Any]:
        """The mean loss, the compiled metrics as one, and the metrics in its attributes and those of its layers."""
        layers = (layer for layer in self._flatten_layers() if layer is self or not isinstance(layer, Compilable))
        held = dict.fromkeys(metric for layer in layers for metric in layer._metrics)
        return [*(self._objective.trackers if self._objective else ()), *held]

    @property
    def metrics_names(self) -> list[str]:
        """The name of each value that `evaluate` returns."""
        if self._steps.test.names:
            return self._in_order(self._steps.test.names)
        return self._in_order([*self._metrics_by_name(), *self._declared_names()])

    def get_metrics_result(self) -> Logs:
        """The current result of each metric, by name."""
        results: Logs = {}
        for metric in self.metrics:
            result = metric.result()
            results |= result if isinstance(result, dict) else {metric.name: result}
        return results

    def reset_metrics(self) -> None:
        """Resets the state of every metric."""
        for metric in self.metrics:
            metric.reset_state()

    def _metrics_by_name(self) -> dict[str, Any]:
        parts = (m.by_name if isinstance(m, CompiledMetrics) else {m.name: m} for m in self.metrics)
        return {name: metric for part in parts for name, metric in part.items()}

    def _declared_names(self) -> list[str]:
        return [name for m in self.metrics for name in (m.names if isinstance(m, CompiledMetrics) else [m.name])]

    def _in_order(self, names: Iterable[str]) -> list[str]:
        """Keras's order: the metrics that keep their own names as they were declared, then the others sorted."""
        names = set(names)
        return list(dict.fromkeys([*(name for name in self._declared_names() if name in names), *sorted(names)]))


def _any(nested: Any) -> bool:
    return any(leaf is not None for leaf in tree.flatten(nested))

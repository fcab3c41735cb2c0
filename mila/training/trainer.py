"""`Trainer`: the half of `Model` that compiles, fits, evaluates and predicts."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Container, Iterable
from functools import cached_property, reduce
from operator import add
from typing import Any

import numpy as np

from mila import checks, config, dtypes, ops, optimizers, registry, tree
from mila.callbacks.callback import Logs
from mila.callbacks.callback_list import CallbackList
from mila.callbacks.history import History
from mila.data.loader import DEFAULT_BATCH_SIZE, Loader, checked_count, open_source
from mila.data.packing import unpack_x_y_sample_weight
from mila.data.table import ClassWeight, Table
from mila.graph.function import Compiled
from mila.graph.tape import GradientTape
from mila.layers.layer import Layer
from mila.metrics import Mean
from mila.training import loop, validation
from mila.training.compiled_loss import CompiledLoss, rows_of
from mila.training.compiled_metrics import CompiledMetrics
from mila.training.fitting import Fit
from mila.training.outputs import Outputs
from mila.training.steps import Steps

_FAMILIES = {"optimizer": "optimizers", "loss": "losses", "metrics": "metrics", "weighted_metrics": "metrics"}


class Objective:
    """What `compile` was given. It is one object so that a model does not take these metrics for its own."""

    def __init__(self, arguments: dict[str, Any], output_names: list[str] | None) -> None:
        self.arguments = arguments
        self.loss_tracker = Mean(name="loss")
        self.loss = CompiledLoss(arguments["loss"], arguments["loss_weights"]) if _any(arguments["loss"]) else None
        given = arguments["metrics"], arguments["weighted_metrics"]
        self.metrics = CompiledMetrics(*given, output_names, self.loss) if _any(given) else None

    @property
    def trackers(self) -> list[Any]:
        compiled = [] if self.metrics is None else [self.metrics]
        return [self.loss_tracker, *compiled, *(self.loss.trackers if self.loss else ())]


class Trainer(Layer):
    """The steps are ordinary methods that a subclass may override. Each is traced once for a shape, and replayed."""

    optimizer: Any = None
    loss: Any = None
    history: History | None = None
    compiled = False
    run_eagerly = False
    stop_training = stop_evaluating = stop_predicting = False
    _objective: Objective | None = None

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
        self._objective = Objective(arguments, getattr(self, "output_names", None))
        needs_scaling = auto_scale_loss and self.dtype_policy.name == "mixed_float16" and optimizer is not None
        if needs_scaling and not isinstance(optimizer, optimizers.LossScaleOptimizer):
            optimizer = optimizers.LossScaleOptimizer(optimizer, name="loss_scale_optimizer")
        self.optimizer, self.loss, self.run_eagerly = optimizer, loss, bool(run_eagerly)
        self.compiled = True
        self._drop_programs()

    def get_compile_config(self) -> dict[str, Any]:
        """The arguments of `compile` as JSON data, or an empty dict."""
        return {} if self._objective is None else dict(registry.serialize(self._objective.arguments))

    def compile_from_config(self, config: dict[str, Any]) -> None:
        """Compiles as `get_compile_config` says. A subclass with a `compile` of its own must override both."""
        if self._is_overridden("compile"):
            warnings.warn(
                f"{self._owner} was loaded uncompiled, since it has a `compile` of its own. Call that, or override "
                "`get_compile_config` and `compile_from_config`.",
                stacklevel=2,
            )
        else:
            self.compile(**{name: registry.deserialize(value, _FAMILIES.get(name)) for name, value in config.items()})

    # Steps

    def train_step(self, data: Any) -> Logs:
        """Trains on one batch, and gives the logs. An override gets its gradients from a `mila.GradientTape`."""
        x, y, sample_weight = unpack_x_y_sample_weight(data)
        with GradientTape() as tape:
            y_pred = self(x, training=True)
            loss = self.optimizer.scale_loss(self._tracked_loss(x, y, y_pred, sample_weight, training=True))
        if weights := self.trainable_weights:
            self.optimizer.apply(tape.gradient(loss, weights), weights)
        else:
            warnings.warn(f"{self._owner} has no trainable weights, so training changes nothing.", stacklevel=2)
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
        terms = [ops.sum(ops.cast(term, dtypes.promote(term.dtype, config.floatx()))) for term in self.losses]
        if self._objective is not None and self._objective.loss is not None:
            outputs = Outputs(y_pred, getattr(self, "output_names", None))
            terms.insert(0, self._objective.loss(y, outputs, sample_weight))
        if not terms:
            raise ValueError(f"{self._owner} has no loss. Pass one to `compile`, or call `add_loss` in a layer.")
        return reduce(add, terms)

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> Logs:
        """Updates the compiled metrics, and gives the results of all metrics."""
        if self._objective is not None and self._objective.metrics is not None:
            self._objective.metrics.update_state(y, y_pred, sample_weight)
        return self.get_metrics_result()

    def _tracked_loss(self, x: Any, y: Any, y_pred: Any, sample_weight: Any, training: bool) -> Any:
        mode = {"training": training} if "training" in inspect.signature(self.compute_loss).parameters else {}
        loss = self.compute_loss(x, y, y_pred, sample_weight, **mode)
        self._compiled_objective("fit").loss_tracker.update_state(loss, sample_weight=rows_of(x))
        return loss

    # Metrics

    @property
    def metrics(self) -> list[Any]:
        """The mean loss, the compiled metrics as one, and the metrics in its attributes and those of its layers."""
        layers = (layer for layer in self._flatten_layers() if layer is self or not isinstance(layer, Trainer))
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

    def _as_result(self, logs: Logs, return_dict: bool) -> Any:
        if return_dict:
            return logs
        return next(iter(logs.values())) if len(logs) == 1 else [logs[name] for name in self._in_order(logs)]

    # Loops

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: int | str = "auto",
        callbacks: Any = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: bool | str = True,
        class_weight: ClassWeight | None = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: int | Container[int] = 1,
    ) -> History:
        """Trains until epoch number `epochs`, and gives the `History` of the logs.

        `x` and `y` are arrays, or lists or dicts of them. Or `x` is a `PyDataset` or any iterable of `(x, y)` batches.
        """
        objective = self._compiled_objective("fit")
        if self.optimizer is None and not self._is_overridden("train_step"):
            raise ValueError(f"{self._owner} was compiled without an optimizer. Pass one to `compile`.")
        epochs = checks.integer("fit", "epochs", epochs, least=0)
        initial_epoch = checks.integer("fit", "initial_epoch", initial_epoch, least=0)
        validation_split = checks.number("fit", "validation_split", validation_split or 0.0, "[0, 1)")
        shuffle = checks.one_of("fit", "shuffle", shuffle, (True, False, "batch"))
        batch_size = checked_count("fit", "batch_size", batch_size)
        steps_per_epoch = checked_count("fit", "steps_per_epoch", steps_per_epoch)
        validation_batch_size = checked_count("fit", "validation_batch_size", validation_batch_size) or batch_size
        validation_steps = checked_count("fit", "validation_steps", validation_steps)
        validates_after = validation.schedule(validation_freq)

        data, held_out = (x, y, sample_weight, class_weight), None
        if validation_data is not None:
            held_out = self._loader(validation.unpack(validation_data), validation_batch_size, validation_steps)
        elif validation_split:
            head, tail = validation.split(*data, validation_split)
            if objective.loss is not None and objective.loss.is_classification():
                validation.warn_of_held_out_classes(tail)
            data, held_out = (head, None, None, None), self._loader((tail,), validation_batch_size, validation_steps)
        training = self._loader(data, batch_size, steps_per_epoch, shuffle=shuffle, wraps=True)

        if initial_epoch:
            from mila.saving import checkpoints

            checkpoints.resume_random_state(self)
        params = {"epochs": epochs, "steps": training.steps, "do_validation": held_out is not None}
        with self._hooks("fit", callbacks, verbose, add_history=True, **params) as hooks:
            Fit(self._steps, training, held_out, hooks).run(initial_epoch, epochs, validates_after)
        return next(callback for callback in hooks.callbacks if isinstance(callback, History))

    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: int | str = "auto",
        sample_weight: Any = None,
        steps: int | None = None,
        callbacks: Any = None,
        return_dict: bool = False,
    ) -> Any:
        """The loss on this data, or a list of the loss and metrics that `metrics_names` labels, or a dict of them."""
        self._compiled_objective("evaluate")
        sizes = checked_count("evaluate", "batch_size", batch_size), checked_count("evaluate", "steps", steps)
        loader = self._loader((x, y, sample_weight), *sizes)
        with self._hooks("evaluate", callbacks, verbose, epochs=1, steps=loader.steps) as hooks:
            return self._as_result(loop.Loop(self._steps, "test", loader, hooks).evaluate(), return_dict)

    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: int | str = "auto",
        steps: int | None = None,
        callbacks: Any = None,
    ) -> Any:
        """The outputs for all of `x` as NumPy arrays, computed batch by batch. Several threads may call it at once."""
        batch_size, steps = checked_count("predict", "batch_size", batch_size), checked_count("predict", "steps", steps)
        is_plain = callbacks is None and steps is None and verbose in (0, "auto")
        if is_plain and _is_ready(x) and len(x) <= (batch_size or DEFAULT_BATCH_SIZE):
            return self._steps.predict(x)
        loader = Loader(open_source(x, batch_size=batch_size, steps=steps), steps)
        verbose = 0 if verbose == "auto" and loader.steps == 1 else verbose
        with self._hooks("predict", callbacks, verbose, epochs=1, steps=loader.steps) as hooks:
            return loop.predict(self._steps, loader, hooks)

    def train_on_batch(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Any = None,
        class_weight: ClassWeight | None = None,
        return_dict: bool = False,
    ) -> Any:
        """Takes one training step, and gives that batch's loss and metrics as `evaluate` would."""
        self._compiled_objective("train_on_batch")
        data = Table(x, y, sample_weight, class_weight).take()
        return self._as_result(self._steps.train.run_alone(data), return_dict)

    def test_on_batch(self, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False) -> Any:
        """`evaluate` for one batch."""
        self._compiled_objective("test_on_batch")
        return self._as_result(self._steps.test.run_alone(Table(x, y, sample_weight).take()), return_dict)

    def predict_on_batch(self, x: Any) -> Any:
        """`predict` for one batch."""
        return self._steps.predict(x if _is_ready(x) else Table(x).take())

    def _train_program(self, x: Any, y: Any = None, batch_size: int | None = None) -> tuple[Compiled, list[Any]]:
        """The compiled training step for the first batch of this data, and that batch as the program's inputs."""
        self._compiled_objective("explain")
        return self._steps.train.prepare(open_source(x, y, batch_size=batch_size, steps=None).sample())

    @cached_property
    def _steps(self) -> Steps:
        return Steps(self)

    def _drop_programs(self) -> None:
        """For a change that no trace can see, such as a new layer."""
        vars(self).pop("_steps", None)

    def _is_overridden(self, method: str) -> bool:
        return getattr(getattr(self, method), "__module__", None) != __name__

    def _compiled_objective(self, caller: str) -> Objective:
        if self._objective is None:
            raise ValueError(f"{self._owner} is not compiled. Call `compile` with a loss before `{caller}`.")
        return self._objective

    def _loader(
        self,
        data: tuple[Any, ...],
        batch_size: int | None,
        steps: int | None,
        shuffle: bool | str = False,
        wraps: bool = False,
    ) -> Loader:
        context = None if self.run_eagerly else self._steps.context
        source = open_source(*data, batch_size=batch_size, steps=steps, shuffle=shuffle, context=context)
        return Loader(source, steps, wraps=wraps)

    def _hooks(self, caller: str, callbacks: Any, verbose: Any, **params: Any) -> CallbackList:
        verbose = 1 if checks.one_of(caller, "verbose", verbose, ("auto", 0, 1, 2, None)) == "auto" else verbose
        return CallbackList(callbacks, add_progbar=bool(verbose), model=self, verbose=verbose, **params)


def _any(nested: Any) -> bool:
    return any(leaf is not None for leaf in tree.flatten(nested))


def _is_ready(x: Any) -> bool:
    """Whether a step can take it as it is. One-row `predict` is mostly overhead, so it skips the batching."""
    return type(x) is np.ndarray and x.ndim > 0 and x.size > 0 and (x.dtype.kind == "f" or x.dtype == np.int32)

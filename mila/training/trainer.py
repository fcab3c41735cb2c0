"""`Trainer`: the methods by which a model is compiled, fitted, evaluated and asked for predictions."""

from collections.abc import Container
from contextlib import closing
from functools import cached_property, partial
from typing import Any, Literal, TypeAlias

import numpy as np

from mila import checks, optimizers, registry, tree
from mila.backend.core import ranks
from mila.callbacks import metric_names
from mila.callbacks.callback import Logs
from mila.callbacks.callback_list import CallbackList, Callbacks
from mila.callbacks.history import History
from mila.compiler.function import Compiled
from mila.data.arrays import DEFAULT_BATCH_SIZE
from mila.data.loader import Loader, open_source
from mila.data.packing import Arrays, Data, Predictions, Tensors, unpack_x_y_sample_weight
from mila.data.schema import Schema
from mila.data.table import ClassWeight, Table, batch_of, is_ready
from mila.graph import GradientTape, Tensor, Variable, meetings
from mila.layers import KerasTensor, Layer
from mila.layers.building import Builder
from mila.layers.tracking import Tracker
from mila.layers.weights import Weights
from mila.losses import LossLike
from mila.metrics import Metric, MetricLike
from mila.optimizers import OptimizerLike
from mila.optimizers.loss_scaling import unwrapped
from mila.saving import checkpoints
from mila.training import predicting, replicas, validation
from mila.training.fitting import Fit
from mila.training.intake import Arguments, Intake, checked_count
from mila.training.loop import Loop
from mila.training.loss_tracker import total_of
from mila.training.objective import Objective, loss_parts
from mila.training.steps import Steps
from mila.tree import Nested

Verbosity: TypeAlias = int | Literal["auto"]
Scores: TypeAlias = float | list[float] | Logs

_FAMILIES = {"optimizer": "optimizers", "loss": "losses", "metrics": "metrics", "weighted_metrics": "metrics"}


class Trainer(Layer):
    """Keras's methods for training. They check their arguments, and leave the work to an `Objective`, which knows the
    loss, to `Steps`, which has the programs, and to an `Intake`, which makes the loaders.

    The steps are ordinary methods that a subclass may override. Each is traced once for a shape, and replayed.
    """

    optimizer: Any = None
    loss: Nested[LossLike] = None
    compiled = False
    run_eagerly = False
    steps_per_execution = 1
    jit_compile: bool | str = "auto"
    stop_training = stop_evaluating = stop_predicting = False
    history: History | None = None
    _objective: Objective | None = None
    _skipped_compile = False

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # A DataFrame's columns go by their names, as in `fit`.
        if args and hasattr(args[0], "iloc"):
            schema = self._intake().schema()
            if isinstance(named := schema.by_name(args[0], "x"), dict):
                args = (batch_of(named, schema=schema, is_all=False), *args[1:])
        if args and (columns := Builder.of(self).columns):
            args = (tree.map_structure(partial(Schema(columns).ordered, name="x"), args[0]), *args[1:])
        return super().__call__(*args, **kwargs)

    def compile(
        self,
        optimizer: OptimizerLike = "rmsprop",
        loss: Nested[LossLike] = None,
        loss_weights: Nested[float | Tensor | Variable | None] = None,
        metrics: Nested[MetricLike] = None,
        weighted_metrics: Nested[MetricLike] = None,
        run_eagerly: bool = False,
        steps_per_execution: int = 1,
        jit_compile: bool | str = "auto",
        auto_scale_loss: bool = True,
    ) -> None:
        """Sets the optimizer, losses and metrics: names or objects, and for several outputs lists or dicts of them.

        `run_eagerly` runs the steps op by op, for debugging. Batch hooks are called once for `steps_per_execution`
        steps. `jit_compile` changes nothing.
        """
        optimizer = optimizers.get(optimizer)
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
        self._objective = Objective(self, arguments)
        needs_scaling = auto_scale_loss and self.dtype_policy.name == "mixed_float16"
        if needs_scaling and optimizer is not None and not isinstance(optimizer, optimizers.LossScaleOptimizer):
            optimizer = optimizers.LossScaleOptimizer(optimizer, name="loss_scale_optimizer")
        self.optimizer, self.loss, self.run_eagerly = optimizer, loss, bool(run_eagerly)
        self.compiled, self.steps_per_execution, self.jit_compile = True, steps_per_execution, jit_compile
        self._steps = Steps(self, self._objective)

    def get_compile_config(self) -> dict[str, Any]:
        """The arguments of `compile` as JSON data, or an empty dict."""
        if self._objective is None:
            return {}
        arguments = self._objective.arguments
        if unwrapped(self.optimizer) is not arguments["optimizer"]:
            arguments = arguments | {"optimizer": self.optimizer}
        return dict(registry.serialize(arguments))

    def compile_from_config(self, config: dict[str, Any]) -> None:
        """Compiles as `get_compile_config` says. A subclass with a `compile` of its own stays uncompiled, unless it
        overrides both.
        """
        if registry.is_own(self.compile):
            self.compile(**{name: registry.deserialize(value, _FAMILIES.get(name)) for name, value in config.items()})
        else:
            self._skipped_compile = True

    # Loops

    def fit(
        self,
        x: Data = None,
        y: Arrays = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: Verbosity = "auto",
        callbacks: Callbacks = None,
        validation_split: float = 0.0,
        validation_data: Data = None,
        shuffle: bool | str = "auto",
        class_weight: ClassWeight | None = None,
        sample_weight: Arrays = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: int | Container[int] = 1,
    ) -> History:
        """Trains until epoch number `epochs`, and gives the `History` of the logs.

        `x` and `y` are arrays, or lists or dicts of them. Or `x` is a `Dataset`, a `PyDataset` or any
        iterable of `(x, y)` batches. By default the data is shuffled, unless a layer is `stateful`.
        """
        objective = self._objective_for("fit")
        if self.optimizer is None and registry.is_own(self.train_step):
            raise ValueError(f"{self._owner} was compiled without an optimizer. Pass one to `compile`.")
        epochs = checks.integer("fit", "epochs", epochs, least=0)
        initial_epoch = checks.integer("fit", "initial_epoch", initial_epoch, least=0)
        validation_split = checks.number("fit", "validation_split", validation_split or 0.0, "[0, 1)")
        shuffle = checks.one_of("fit", "shuffle", shuffle, ("auto", True, False, "batch"))
        batch_size = checked_count("fit", "batch_size", batch_size)
        steps_per_epoch = checked_count("fit", "steps_per_epoch", steps_per_epoch)
        validation_batch_size = checked_count("fit", "validation_batch_size", validation_batch_size) or batch_size
        validation_steps = checked_count("fit", "validation_steps", validation_steps)
        validates_after = validation.schedule(validation_freq)

        with closing(self._intake()) as intake:
            data: Arguments | Table = Arguments(x, y, sample_weight, class_weight)
            rest: Arguments | Table | None = validation.unpack(validation_data)
            if rest is None and validation_split:
                data, rest = intake.split(Arguments(x, y, sample_weight, class_weight), validation_split)
                validation.refuse_held_out_classes(rest, objective)
            training = intake.loader(data, batch_size, steps_per_epoch, shuffle, trains=True)
            held_out = None if rest is None else intake.loader(rest, validation_batch_size, validation_steps)

            if initial_epoch:
                checkpoints.resume_random_state(self)
            params = {"epochs": epochs, "steps": training.steps, "do_validation": held_out is not None}
            with ranks.world.together(), self._hooks("fit", callbacks, verbose, add_history=True, **params) as hooks:
                run = Fit(self._steps, training, held_out, hooks, range(initial_epoch, epochs), validates_after)
                run.build()
                if shuffle == "auto" and any(Weights.of(layer).carried for layer in self._flatten_layers()):
                    training.source.shuffle = False
                self._keep_columns(intake)
                run.run()
        return next(callback for callback in hooks.callbacks if isinstance(callback, History))

    def evaluate(
        self,
        x: Data = None,
        y: Arrays = None,
        batch_size: int | None = None,
        verbose: Verbosity = "auto",
        sample_weight: Arrays = None,
        steps: int | None = None,
        callbacks: Callbacks = None,
        return_dict: bool = False,
    ) -> Scores:
        """The loss on this data, or a list of the loss and metrics that `metrics_names` labels, or a dict of them."""
        self._objective_for("evaluate")
        batch_size = checked_count("evaluate", "batch_size", batch_size)
        steps = checked_count("evaluate", "steps", steps)
        loader = self._intake().loader(Arguments(x, y, sample_weight), batch_size, steps)
        with (
            closing(loader.source),
            ranks.world.together(),
            self._hooks("evaluate", callbacks, verbose, epochs=1, steps=loader.steps) as hooks,
        ):
            testing = Loop(self._steps, "test", loader, hooks)
            testing.build()
            replicas.align(self, self._steps.context)
            return self._as_result(testing.evaluate(), return_dict)

    def predict(
        self,
        x: Data,
        batch_size: int | None = None,
        verbose: Verbosity = "auto",
        steps: int | None = None,
        callbacks: Callbacks = None,
    ) -> Predictions:
        """The outputs for all of `x` as NumPy arrays, computed batch by batch. Several threads may call it at once."""
        batch_size, steps = checked_count("predict", "batch_size", batch_size), checked_count("predict", "steps", steps)
        replicas.meet_for(self, "predict")
        is_plain = callbacks is None and steps is None and verbose in (0, "auto")
        if is_plain and isinstance(x, np.ndarray) and x.ndim and len(x) <= (batch_size or DEFAULT_BATCH_SIZE):
            return Trainer.predict_on_batch(self, x)  # An override of that may call this.
        loader = Loader(open_source(x, batch_size=batch_size, steps=steps, schema=self._intake().schema()), steps)
        verbose = 0 if verbose == "auto" and loader.steps == 1 else verbose
        with closing(loader.source), self._hooks("predict", callbacks, verbose, epochs=1, steps=loader.steps) as hooks:
            return predicting.predict(self._steps, loader, hooks)

    def train_on_batch(
        self,
        x: Arrays,
        y: Arrays = None,
        sample_weight: Arrays = None,
        class_weight: ClassWeight | None = None,
        return_dict: bool = False,
    ) -> Scores:
        """Takes one training step, and gives that batch's loss and metrics as `evaluate` would."""
        self._objective_for("train_on_batch")
        intake = self._intake()
        logs = self._steps.train.run_alone(batch_of(x, y, sample_weight, class_weight, intake.schema(trains=True)))
        self._keep_columns(intake)
        return self._as_result(logs, return_dict)

    def test_on_batch(
        self, x: Arrays, y: Arrays = None, sample_weight: Arrays = None, return_dict: bool = False
    ) -> Scores:
        """`evaluate` for one batch."""
        self._objective_for("test_on_batch")
        logs = self._steps.test.run_alone(batch_of(x, y, sample_weight, schema=self._intake().schema()))
        return self._as_result(logs, return_dict)

    def predict_on_batch(self, x: Arrays) -> Predictions:
        """`predict` for one batch."""
        replicas.meet_for(self, "predict_on_batch")
        return self._steps.predict(x if is_ready(x) else batch_of(x, schema=self._intake().schema()))

    # Steps

    def train_step(self, data: Tensors) -> Logs:
        """Trains on one batch, and gives the logs. An override gets its gradients from a `mila.GradientTape`."""
        objective = self._objective_for("fit")
        x, y, sample_weight = unpack_x_y_sample_weight(data)
        with GradientTape() as tape:
            y_pred = self(x, training=True)
            loss, count = objective.tracked_loss(self, x, y, y_pred, sample_weight, training=True)
            loss = self.optimizer.scale_loss(loss)
        if weights := self.trainable_weights:
            gradients = tape.gradient(loss, weights)
            with self.optimizer.weighing(objective.weight_of_gradients(x) if count is None else count):
                self.optimizer.apply(gradients, weights)
        else:
            objective.require_frozen_on_purpose(self)
        return self.compute_metrics(x, y, y_pred, sample_weight=sample_weight)

    def test_step(self, data: Tensors) -> Logs:
        """Evaluates one batch, and gives the logs."""
        return self._objective_for("evaluate").test(self, data)

    def predict_step(self, data: Tensors) -> Tensors:
        """The outputs for one batch."""
        outputs: Tensors = self(unpack_x_y_sample_weight(data)[0], training=False)
        return outputs

    def compute_loss(
        self,
        x: Tensors = None,
        y: Tensors = None,
        y_pred: Tensors = None,
        sample_weight: Tensors = None,
        training: bool = True,
    ) -> Tensor:
        """The compiled loss, plus what the layers added with `add_loss` and the penalties of their regularizers."""
        compiled = None if self._objective is None else self._objective.loss
        return total_of(loss_parts(self, compiled, y, y_pred, sample_weight))

    def compute_metrics(self, x: Tensors, y: Tensors, y_pred: Tensors, sample_weight: Tensors = None) -> Logs:
        """Updates the compiled metrics, and gives the results of all metrics."""
        if self._objective is not None and self._objective.metrics is not None:
            self._objective.metrics.update_state(y, y_pred, sample_weight)
        return self.get_metrics_result()

    # Metrics

    @property
    def metrics(self) -> list[Metric]:
        """The mean loss, the compiled metrics as one, and the metrics in its attributes and those of its layers."""
        layers = (layer for layer in self._flatten_layers() if layer is self or not isinstance(layer, Trainer))
        held = dict.fromkeys(metric for layer in layers for metric in Tracker.of(layer).of_type(Metric))
        return [*(self._objective.trackers if self._objective else ()), *held]

    @property
    def metrics_names(self) -> list[str]:
        """The name of each value that `evaluate` returns."""
        metrics = self.metrics
        seen = self._steps.test.names or self._steps.sums.names
        names = seen or [*metric_names.by_name(metrics), *metric_names.declared(metrics)]
        return metric_names.in_order(names, metrics)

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

    # Collaborators

    @cached_property
    def _steps(self) -> Steps:
        return Steps(self, None)

    def _objective_for(self, caller: str) -> Objective:
        if self._objective is None and self._skipped_compile:
            raise ValueError(
                f"{self._owner} was loaded without its optimizer, losses and metrics, since it has a `compile` of its "
                f"own. Call that before `{caller}`, and then `load_weights` for the optimizer's state. Or override "
                "`get_compile_config` and `compile_from_config`."
            )
        if self._objective is None:
            raise ValueError(f"{self._owner} is not compiled. Call `compile` with a loss before `{caller}`.")
        return self._objective

    def _declared_inputs(self) -> list[KerasTensor]:
        """The symbolic inputs that the user gave it."""
        return []

    def _column_names(self) -> dict[str, dict[str, bool]]:
        """See `Schema.names`."""
        return {}

    def _intake(self) -> Intake:
        return Intake(self._steps, self._declared_inputs(), Builder.of(self).columns or {})

    def _keep_columns(self, intake: Intake) -> None:
        if intake.columns:
            Builder.of(self).columns = dict(intake.columns)

    def _train_program(self, x: Data, y: Arrays = None, batch_size: int | None = None) -> tuple[Compiled, list[Any]]:
        """The compiled training step for the first batch of this data, and that batch as the program's inputs."""
        self._objective_for("explain")
        if meetings.mode is not None:
            meetings.meet("calling `explain`")
        source = open_source(x, y, batch_size=batch_size, schema=self._intake().schema())
        with closing(source):
            return self._steps.train.prepare(source.sample())

    def _hooks(self, caller: str, callbacks: Callbacks, verbose: Verbosity, **params: Any) -> CallbackList:
        checks.one_of(caller, "verbose", verbose, ("auto", 0, 1, 2, None))
        verbose = 1 if verbose == "auto" else verbose
        return CallbackList(callbacks, add_progbar=bool(verbose), model=self, verbose=verbose, **params)

    def _as_result(self, logs: Logs, return_dict: bool) -> Scores:
        if return_dict:
            return logs
        names = metric_names.in_order(logs, self.metrics) if len(logs) > 1 else logs
        values: list[float] = [logs[name] for name in names]
        return values[0] if len(values) == 1 else values

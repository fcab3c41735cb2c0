"""`Trainer`: the half of `Model` that fits, evaluates and predicts."""

from __future__ import annotations

from collections.abc import Container
from functools import partial
from typing import Any

import numpy as np

from mila import checks, tree
from mila.backend.core import ranks
from mila.callbacks.callback import Logs
from mila.callbacks.callback_list import CallbackList
from mila.callbacks.history import History
from mila.compiler.function import Compiled
from mila.data.loader import DEFAULT_BATCH_SIZE, Loader, checked_count, open_source
from mila.data.schema import Schema
from mila.data.table import ClassWeight, batch_of
from mila.saving import checkpoints
from mila.training import diagnosis, loop, replicas, validation
from mila.training.compilable import Compilable
from mila.training.fitting import Fit
from mila.training.schema import ModelSchema
from mila.training.steps import Step

_READY = np.dtype("float32"), np.dtype("int32")


class Trainer(Compilable):
    """Checks the arguments of each loop, and hands it a loader and the callbacks."""

    history: History | None = None
    _trained_columns: dict[str, list[str]] | None = None
    """The labels of the DataFrames that it was trained on, by their place in the data."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if args and (columns := vars(self).get("_trained_columns")):
            args = (tree.map_structure(partial(Schema(columns).ordered, name="x"), args[0]), *args[1:])
        return super().__call__(*args, **kwargs)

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
        shuffle: bool | str = "auto",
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
        By default the data is shuffled, unless a layer is `stateful`.
        """
        objective = self._compiled_objective("fit")
        if self.optimizer is None and not self._is_overridden("train_step"):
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

        schema, tail = self._schema(learns=True), None
        data = x, y, sample_weight, class_weight
        if validation_data is None and validation_split:
            head, tail = validation.split(*data, schema, validation_split)
            if objective.is_classification:
                validation.refuse_held_out_classes(tail, self.loss)
            data = head, None, None, None
        training = self._loader(data, schema, batch_size, steps_per_epoch, shuffle=shuffle, wraps=True)
        held_out = None
        if validation_data is not None or tail is not None:
            rest = validation.unpack(validation_data) if tail is None else (tail,)
            held_out = self._loader(rest, ModelSchema(self, schema.columns), validation_batch_size, validation_steps)

        if initial_epoch:
            checkpoints.resume_random_state(self)
        params = {"epochs": epochs, "steps": training.steps, "do_validation": held_out is not None}
        with ranks.world.together(), self._hooks("fit", callbacks, verbose, add_history=True, **params) as hooks:
            run = Fit(self._steps, training, held_out, hooks, range(initial_epoch, epochs), validates_after)
            run.build()
            if shuffle == "auto" and any(layer._state_variables for layer in self._flatten_layers()):
                training.source.shuffle = False
            self._learn(schema)
            run.run()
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
        loader = self._loader((x, y, sample_weight), self._schema(), *sizes)
        with ranks.world.together(), self._hooks("evaluate", callbacks, verbose, epochs=1, steps=loader.steps) as hooks:
            testing = loop.Loop(self._steps, "test", loader, hooks)
            testing.build()
            replicas.align(self)
            return self._as_result(testing.evaluate(), return_dict)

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
        if is_plain and isinstance(x, np.ndarray) and x.ndim and len(x) <= (batch_size or DEFAULT_BATCH_SIZE):
            return self._predict_batch(x)
        loader = Loader(open_source(x, batch_size=batch_size, steps=steps, schema=self._schema()), steps)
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
        schema = self._schema(learns=True)
        result = self._on_batch(self._steps.train, batch_of(x, y, sample_weight, class_weight, schema), return_dict)
        self._learn(schema)
        return result

    def test_on_batch(self, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False) -> Any:
        """`evaluate` for one batch."""
        self._compiled_objective("test_on_batch")
        return self._on_batch(self._steps.test, batch_of(x, y, sample_weight, schema=self._schema()), return_dict)

    def predict_on_batch(self, x: Any) -> Any:
        """`predict` for one batch."""
        return self._predict_batch(x)

    def _on_batch(self, step: Step, data: Any, return_dict: bool) -> Any:
        logs = step.run_alone(data)
        step.has_warned = step.has_warned or diagnosis.warn_of_loss(logs.get("loss"))
        return self._as_result(logs, return_dict)

    def _predict_batch(self, x: Any) -> Any:
        """Predicting one row is mostly overhead, so an array that a step can take as it is goes straight there."""
        is_ready = type(x) is np.ndarray and x.size and x.dtype in _READY
        return self._steps.predict(x if is_ready else batch_of(x, schema=self._schema()))

    def _train_program(self, x: Any, y: Any = None, batch_size: int | None = None) -> tuple[Compiled, list[Any]]:
        """The compiled training step for the first batch of this data, and that batch as the program's inputs."""
        self._compiled_objective("explain")
        source = open_source(x, y, batch_size=batch_size, steps=None, schema=self._schema())
        return self._steps.train.prepare(source.sample())

    def _schema(self, learns: bool = False) -> ModelSchema:
        return ModelSchema(self, dict(self._trained_columns or {}), learns)

    def _learn(self, schema: Schema) -> None:
        if schema.columns:
            vars(self)["_trained_columns"] = dict(schema.columns)

    def _loader(
        self,
        data: tuple[Any, ...],
        schema: Schema,
        batch_size: int | None,
        steps: int | None,
        shuffle: bool | str = False,
        wraps: bool = False,
    ) -> Loader:
        context = None if self.run_eagerly else self._steps.context
        source = open_source(*data, batch_size=batch_size, steps=steps, shuffle=shuffle, context=context, schema=schema)
        return Loader(source, steps, wraps=wraps, is_shared=True)

    def _hooks(self, caller: str, callbacks: Any, verbose: Any, **params: Any) -> CallbackList:
        verbose = 1 if checks.one_of(caller, "verbose", verbose, ("auto", 0, 1, 2, None)) == "auto" else verbose
        return CallbackList(callbacks, add_progbar=bool(verbose), model=self, verbose=verbose, **params)

    def _as_result(self, logs: Logs, return_dict: bool) -> Any:
        if return_dict:
            return logs
        return next(iter(logs.values())) if len(logs) == 1 else [logs[name] for name in self._in_order(logs)]

"""The epochs of one `fit`."""

from collections.abc import Callable
from typing import Any

from mila.callbacks.backup import BackupAndRestore
from mila.callbacks.callback import Logs
from mila.callbacks.callback_list import CallbackList
from mila.data.loader import Loader
from mila.training import replicas
from mila.training.logs import flatten
from mila.training.loop import Loop
from mila.training.steps import Steps


class Fit:
    """Trains and validates. Its `progress` is what a backup needs beside the state of the model."""

    def __init__(self, steps: Steps, training: Loader, validation: Loader | None, callbacks: CallbackList) -> None:
        self._steps, self._model, self._callbacks = steps, steps.model, callbacks
        self._training = Loop(steps, "train", training, callbacks)
        self._validation = None if validation is None else Loop(steps, "test", validation, callbacks)
        self._epoch = 0
        """The epoch under way, or between two epochs the next."""
        for callback in callbacks.callbacks:
            if isinstance(callback, BackupAndRestore):
                callback._run = self

    def run(self, first: int, stop: int, validates_after: Callable[[int], bool]) -> None:
        model, callbacks = self._model, self._callbacks
        self._training.build()
        if self._validation is not None:
            self._validation.build()
        self._epoch, model.stop_training = first, False
        callbacks.on_train_begin()
        replicas.align(model)
        logs: Logs = {}
        while (
            not replicas.must_stop(model, "stop_training") and self._epoch < stop and not self._training.loader.is_dry
        ):
            epoch = self._epoch
            self._steps.reset_metrics()
            callbacks.on_epoch_begin(epoch)
            if (trained := self._training.run()) is None:
                break
            logs = trained
            if self._validation is not None and validates_after(epoch + 1):
                logs = flatten(logs | {f"val_{name}": value for name, value in self._validation.evaluate().items()})
            self._epoch += 1
            callbacks.on_epoch_end(epoch, logs)
        if model.optimizer is not None and model.optimizer.built:
            model.optimizer.finalize_variable_values(model.trainable_weights)
        callbacks.on_train_end(logs)

    @property
    def is_mid_epoch(self) -> bool:
        return self._training.loader.done > 0

    def progress(self) -> dict[str, Any]:
        return {
            "epoch": self._epoch,
            "stopped": bool(self._model.stop_training) and not self.is_mid_epoch,
            "training": self._training.loader.position(),
            "validation": None if self._validation is None else self._validation.loader.position(),
            "logs": self._training.logs() if self.is_mid_epoch else {},
            "metrics": [variable.numpy() for variable in self._model.metrics_variables] if self.is_mid_epoch else [],
            "callbacks": self._callbacks._memory(),
        }

    def resume(self, progress: dict[str, Any]) -> None:
        self._epoch, self._model.stop_training = progress["epoch"], progress["stopped"]
        self._training.loader.seek(progress["training"])
        self._training.logs = lambda: dict(progress["logs"])
        if self._validation is not None and progress["validation"] is not None:
            self._validation.loader.seek(progress["validation"])
        variables = self._model.metrics_variables
        if [variable.shape for variable in variables] == [value.shape for value in progress["metrics"]]:
            for variable, value in zip(variables, progress["metrics"], strict=True):
                variable.assign(value)
        self._callbacks._recall(progress["callbacks"])

"""Callbacks that end training."""

import math
from typing import Any, SupportsFloat

from mila import checks
from mila.backend.core import ranks
from mila.callbacks.callback import Callback, Logs
from mila.callbacks.monitor import Monitor
from mila.layers.hooks import is_replaced


class EarlyStopping(Monitor):
    """Stops after `patience` epochs in which `monitor` has not improved by `min_delta` and passed `baseline`.

    With `restore_best_weights`, the model ends with the weights of its best epoch, whether or not it stops early.
    """

    remembered = ("best", "best_epoch", "best_weights", "wait", "stopped_epoch")

    def __init__(
        self,
        monitor: str = "val_loss",
        min_delta: float = 0,
        patience: int = 0,
        verbose: int = 0,
        mode: str = "auto",
        baseline: float | None = None,
        restore_best_weights: bool = False,
        start_from_epoch: int = 0,
    ) -> None:
        super().__init__(monitor, mode, min_delta)
        checks.number(self, "patience", patience, "[0, inf]")
        self.patience = patience
        self.verbose = verbose
        self.baseline = baseline
        self.restore_best_weights = restore_best_weights
        self.start_from_epoch = checks.integer(self, "start_from_epoch", start_from_epoch, least=0)
        self._reset()

    def _reset(self) -> None:
        self.best = None
        self.best_weights: list[Any] | None = None
        self.wait = self.best_epoch = self.stopped_epoch = 0

    @property
    def _is_watching(self) -> bool:
        return not is_replaced(self, "get_monitor_value")

    def get_monitor_value(self, logs: Logs | None) -> SupportsFloat | None:
        """The epoch's score, or None to pass over the epoch. An override may compute it from several metrics."""
        return self._current(logs)

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self._reset()

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        if (value := self.get_monitor_value(logs)) is None or epoch < self.start_from_epoch:
            return
        current = float(value)
        self.wait += 1
        if self._is_improvement(current, self.best):
            self.best, self.best_epoch = current, epoch
            if self.restore_best_weights:
                self.best_weights = self.model.get_weights()
            if self._is_improvement(current, self.baseline):
                self.wait = 0
        elif self.wait >= self.patience and epoch > 0:
            self.stopped_epoch = epoch
            self.model.stop_training = True

    def on_train_end(self, logs: Logs | None = None) -> None:
        if self.verbose and self.stopped_epoch:
            ranks.say(f"Epoch {self.stopped_epoch + 1}: early stopping")
        if self.best_weights is not None:
            if self.verbose:
                ranks.say(f"Restoring the weights of the best epoch, {self.best_epoch + 1}")
            self.model.set_weights(self.best_weights)
        super().on_train_end(logs)


class TerminateOnNaN(Callback):
    """Makes `fit` end quietly at a step that is not finite, where it would raise. With `raise_error`, it raises a
    `RuntimeError`. Either way the weights are those before that step, and checkpoints and backups stay as they are.
    """

    def __init__(self, raise_error: bool = False) -> None:
        self.raise_error = raise_error

    def terminate(self, reason: str) -> None:
        """Stops the training."""
        if self.raise_error:
            raise RuntimeError(reason)
        ranks.say(f"Training stops. {reason}")
        self.model.stop_training = True

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        """For a loop of your own, and for a step that logs its loss as a Python number."""
        if not math.isfinite(loss := (logs or {}).get("loss", 0.0)):
            self.terminate(f"The loss of batch {batch} is {loss}.")

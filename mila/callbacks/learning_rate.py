"""Callbacks that change the learning rate between epochs."""

import inspect
from collections.abc import Callable
from typing import SupportsFloat

import numpy as np

from mila import checks
from mila.backend.core import ranks
from mila.callbacks.callback import Callback, Logs
from mila.callbacks.monitor import Monitor
from mila.graph import Readable


class LearningRateScheduler(Callback):
    """Sets the learning rate before each epoch to `schedule(epoch, rate)` or `schedule(epoch)`, and logs it."""

    def __init__(self, schedule: Callable[..., SupportsFloat], verbose: int = 0) -> None:
        self.schedule = schedule
        self.verbose = verbose

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        arguments = [epoch, float(self.model.optimizer.learning_rate)]
        try:
            inspect.signature(self.schedule).bind(*arguments)
        except TypeError:
            arguments = [epoch]
        rate = self.schedule(*arguments)
        rate = checks.number(self, "schedule(epoch)", rate.item() if isinstance(rate, Readable | np.ndarray) else rate)
        self.model.optimizer.learning_rate = rate
        if self.verbose:
            ranks.say(f"Epoch {epoch + 1}: setting the learning rate to {rate:.6g}")

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        if logs is not None:
            logs["learning_rate"] = float(self.model.optimizer.learning_rate)


class ReduceLROnPlateau(Monitor):
    """Multiplies the learning rate by `factor`, down to `min_lr`, when `monitor` stalls for `patience` epochs.

    The `cooldown` epochs after a reduction are not counted.
    """

    remembered = ("best", "wait", "cooldown_counter")

    def __init__(
        self,
        monitor: str = "val_loss",
        factor: float = 0.1,
        patience: int = 10,
        verbose: int = 0,
        mode: str = "auto",
        min_delta: float = 1e-4,
        cooldown: int = 0,
        min_lr: float = 0.0,
    ) -> None:
        super().__init__(monitor, mode, min_delta)
        checks.number(self, "patience", patience, "[0, inf]")
        self.factor = checks.number(self, "factor", factor, "(0, 1)")
        self.patience = patience
        self.verbose = verbose
        self.cooldown = checks.integer(self, "cooldown", cooldown, least=0)
        self.min_lr = checks.number(self, "min_lr", min_lr)
        self._reset()

    def _reset(self) -> None:
        self.best = None
        self.wait = self.cooldown_counter = 0

    def in_cooldown(self) -> bool:
        """Whether epochs go uncounted, after a reduction."""
        return self.cooldown_counter > 0

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self._reset()

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        rate = float(self.model.optimizer.learning_rate)
        if logs is not None:
            logs["learning_rate"] = rate
        if (current := self._current(logs)) is None:
            return
        if self.in_cooldown():
            self.cooldown_counter, self.wait = self.cooldown_counter - 1, 0
        if self._is_improvement(current, self.best):
            self.best, self.wait = current, 0
        elif not self.in_cooldown():
            self.wait += 1
            if self.wait >= self.patience and rate > np.float32(self.min_lr):
                rate = max(rate * self.factor, self.min_lr)
                self.model.optimizer.learning_rate = rate
                self.cooldown_counter, self.wait = self.cooldown, 0
                if self.verbose:
                    ranks.say(f"Epoch {epoch + 1}: reducing the learning rate to {rate:.6g}")

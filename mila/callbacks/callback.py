"""The base class of callbacks."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeAlias

import numpy as np

from mila import checks
from mila.registry import is_own

if TYPE_CHECKING:
    from mila.training.fitting import Fit
    from mila.training.trainer import Trainer

Logs: TypeAlias = dict[str, Any]
Phase: TypeAlias = Literal["train", "test", "predict"]
LogReader: TypeAlias = Callable[[], Logs]
"""Gives the logs, and waits for the device to do so."""

UNLIMITED = sys.maxsize


def is_numeric(value: Any) -> bool:
    """Whether a value in the logs is a number, or an array or a tensor of them. A callback may add anything."""
    try:
        return not isinstance(value, str) and value is not None and np.asarray(value, float).size > 0
    except (TypeError, ValueError):
        return False


class Callback:
    """Override the hooks that you need. A batch hook makes the steps run one at a time, which slows small models.

    `BackupAndRestore` keeps the attributes that change during training, and those named in `remembered`: numbers,
    strings, arrays, variables, random generators, and lists, dicts or plain objects of them.
    """

    remembered: ClassVar[tuple[str, ...]] = ()
    model: Any = None
    params: Any = None

    @property
    def runs_users_code(self) -> bool:
        """Whether its class is the user's, or it was given functions."""
        return not is_own(type(self)) or any(
            callable(value) for name, value in vars(self).items() if name != "model" and not name.startswith("_")
        )

    def set_model(self, model: Trainer) -> None:
        self.model = model

    def set_params(self, params: dict[str, Any]) -> None:
        self.params = params

    def on_train_begin(self, logs: Logs | None = None) -> None:
        """Called when `fit` starts."""

    def on_train_end(self, logs: Logs | None = None) -> None:
        """Called when `fit` ends, with the last epoch's logs."""

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        """Called before each epoch of `fit`, counted from zero."""

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        """Called after each epoch and its validation. Later callbacks see what it adds to `logs`."""

    def on_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        """An older name of `on_train_batch_begin`."""

    def on_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        """An older name of `on_train_batch_end`."""

    def on_train_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        """Called before each training step."""
        self.on_batch_begin(batch, logs)

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        """Called after each training step, with the metrics of the epoch so far."""
        self.on_batch_end(batch, logs)

    def on_test_begin(self, logs: Logs | None = None) -> None:
        """Called when `evaluate` or a validation starts."""

    def on_test_end(self, logs: Logs | None = None) -> None:
        """Called when `evaluate` or a validation ends, with its results."""

    def on_test_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        """Called before each step of `evaluate` or a validation."""

    def on_test_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        """Called after each step of `evaluate` or a validation, with the metrics so far."""

    def on_predict_begin(self, logs: Logs | None = None) -> None:
        """Called when `predict` starts."""

    def on_predict_end(self, logs: Logs | None = None) -> None:
        """Called when `predict` ends."""

    def on_predict_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        """Called before each step of `predict`."""

    def on_predict_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        """Called after each step of `predict`, with its result in `logs["outputs"]`."""


class Reporter(Callback):
    """A built-in callback that only prints or writes logs, so that it runs on rank 0 alone."""


class Follower(Callback):
    """A built-in callback that lets many steps run at once, and their logs go unread.

    `before_fit` comes before any data is read. A loop runs at most `batches_until_due` steps before it calls
    `after_batches`. `after_last_batch` precedes the hooks that end an epoch, an evaluation or a prediction. `after_run`
    comes last of all, also after an error.
    """

    _fit: Fit | None = None
    """None in a loop of the user's own."""

    def before_fit(self, fit: Fit) -> None:
        self._fit = fit

    def batches_until_due(self, phase: Phase) -> int:
        return UNLIMITED

    def after_batches(self, phase: Phase, last: int, count: int, logs: LogReader) -> None:
        return

    def after_last_batch(self) -> None:
        return

    def after_run(self) -> None:
        self._fit = None

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        super().on_train_batch_end(batch, logs)
        self.after_batches("train", batch, 1, lambda: logs or {})

    def on_test_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        super().on_test_batch_end(batch, logs)
        self.after_batches("test", batch, 1, lambda: logs or {})

    def on_predict_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        super().on_predict_batch_end(batch, logs)
        self.after_batches("predict", batch, 1, lambda: logs or {})


class Periodic(Follower):
    """Acts after every so many training steps, counted across epochs, unless its period is `"epoch"`."""

    def _set_period(self, name: str, period: int | str) -> None:
        self._period = None if period == "epoch" else checks.integer(self, name, period)
        self._batches_seen = 0

    def _on_period(self, batch: int, logs: LogReader) -> None:
        raise NotImplementedError

    def batches_until_due(self, phase: Phase) -> int:
        if self._period is None or phase != "train":
            return UNLIMITED
        return self._period - self._batches_seen % self._period

    def after_batches(self, phase: Phase, last: int, count: int, logs: LogReader) -> None:
        if phase == "train":
            self._batches_seen += count
            if self._period and self._batches_seen % self._period == 0:
                self._on_period(last, logs)


class LambdaCallback(Callback):
    """A callback made of functions, each given under the name of its hook."""

    def __init__(
        self,
        on_epoch_begin: Callable[[int, Logs], object] | None = None,
        on_epoch_end: Callable[[int, Logs], object] | None = None,
        on_train_begin: Callable[[Logs], object] | None = None,
        on_train_end: Callable[[Logs], object] | None = None,
        on_train_batch_begin: Callable[[int, Logs], object] | None = None,
        on_train_batch_end: Callable[[int, Logs], object] | None = None,
        **kwargs: Any,
    ) -> None:
        hooks = {name: hook for name, hook in locals().items() if name.startswith("on_")} | kwargs
        if unknown := [name for name in kwargs if name.startswith("on_") and not hasattr(Callback, name)]:
            raise ValueError(f"LambdaCallback got `{unknown[0]}`, but callbacks have no such hook.")
        vars(self).update({name: hook for name, hook in hooks.items() if hook is not None})

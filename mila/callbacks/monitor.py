"""What the callbacks that watch a metric share."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

from mila import checks, ops, registry
from mila.callbacks import metric_names
from mila.callbacks.callback import Follower, LogReader, Logs, Phase

if TYPE_CHECKING:
    from mila.training.fitting import Fit

Comparison: TypeAlias = Callable[[Any, Any], Any]

_RISING = ("acc", "auc", "precision", "recall", "f1", "fbeta", "iou", "r2", "sensitivity", "specificity")
_FALLING = ("loss", "error", "crossentropy", "mae", "mse", "mape", "msle", "perplexity")


class Monitor(Follower):
    """Keeps the `best` value of the metric named `monitor`, and raises as soon as it is clear that there is none.

    A user's callback may add the metric to the logs, also in some epochs only.
    """

    _period: int | None = None
    _comparison: Comparison | None = None
    _knows_names = _has_seen = False
    _is_waiting = False
    """It has looked for its metric, and never found it."""

    def __init__(self, monitor: str, mode: str, min_delta: float = 0, best: float | None = None) -> None:
        self.monitor = monitor
        self.mode = checks.one_of(self, "mode", mode, ("auto", "min", "max"))
        self.min_delta = min_delta
        self.best = best

    @property
    def monitor_op(self) -> Comparison:
        """Whether its first argument is better than its second."""
        return self._comparison or (ops.greater if self._rises() else ops.less)

    @monitor_op.setter
    def monitor_op(self, comparison: Comparison | None) -> None:
        self._comparison = comparison

    @property
    def min_delta(self) -> float:
        """Once there is a model, it is negative for a metric that should fall, as subclasses of Keras's expect."""
        falls = self._margin and self.model is not None and not self._rises()
        return -self._margin if falls else self._margin

    @min_delta.setter
    def min_delta(self, value: float) -> None:
        self._margin = abs(checks.number(self, "min_delta", value, "(-inf, inf)"))

    @property
    def _is_watching(self) -> bool:
        return True

    def before_fit(self, fit: Fit) -> None:
        super().before_fit(fit)
        needs_validation = fit.epochs and self._is_watching and self.monitor.startswith("val_")
        if not needs_validation or self._may_be_added():
            return
        if fit.validation is None or self._period:
            raise self._missing()
        if not any(fit.validates_after(epoch + 1) for epoch in fit.epochs):
            raise self._missing("No epoch of this `fit` validates. Lower `validation_freq`.")

    def on_train_end(self, logs: Logs | None = None) -> None:
        if self._has_waited_in_vain:
            raise self._missing(logs=logs)

    @property
    def _has_waited_in_vain(self) -> bool:
        return self._is_waiting and not getattr(self.model, "stop_training", False)

    def after_batches(self, phase: Phase, last: int, count: int, logs: LogReader) -> None:
        # The first steps show the names of all metrics, long before their epoch ends.
        if phase == "train" and not self._knows_names:
            self._knows_names = True
            if self._is_watching and not self._may_be_added() and registry.is_own(self.model.test_step):
                self._require_among(logs())
        super().after_batches(phase, last, count, logs)

    def _require_among(self, of_training: Logs) -> None:
        names = {*of_training, "learning_rate"}
        if self.monitor not in names and self.monitor.removeprefix("val_") not in names:
            validates = self._fit is not None and self._fit.validation is not None
            raise self._missing(logs=of_training | {f"val_{name}": None for name in of_training if validates})

    def after_run(self) -> None:
        super().after_run()
        self._knows_names = self._has_seen = self._is_waiting = False

    def _current(self, logs: Logs | None) -> float | None:
        """The metric's value, or None if it may come in another epoch."""
        logs = logs or {}
        if self.monitor in logs:
            self._has_seen, self._is_waiting = True, False
            return float(logs[self.monitor])
        if not self._has_seen:
            if not self._may_come_later(logs):
                raise self._missing(logs=logs)
            self._is_waiting = True
        return None

    def _may_come_later(self, logs: Logs) -> bool:
        validates = (self.params or {}).get("do_validation") and self._period is None
        if validates and self._lacks_validation(logs):
            return True
        name = self.monitor.removeprefix("val_")
        is_meant_for_fit = name in ("acc", "accuracy") or any(name in logged for logged in logs)
        return self._may_be_added() and not is_meant_for_fit

    def _may_be_added(self) -> bool:
        """Whether a user's code sees the logs before it does. In a loop of their own, it always has."""
        if self._fit is None:
            return True
        ahead = itertools.takewhile(lambda callback: callback is not self, self._fit.callbacks)
        hooks = ("on_train_batch_end", "on_batch_end") if self._period else ("on_epoch_end",)
        methods = [self.model.train_step, *(getattr(each, hook) for each in (*ahead, self) for hook in hooks)]
        return not all(map(registry.is_own, methods))

    def _missing(self, fix: str = "", logs: Logs | None = None) -> ValueError:
        known = f" The logs have {list(logs)}." if logs else ""
        fix = fix or self._advice(logs or {})
        return ValueError(f"{type(self).__name__} monitors '{self.monitor}', which is not in the logs.{known} {fix}")

    def _advice(self, logs: Logs) -> str:
        if not self._lacks_validation(logs):
            return "Monitor one of those, or put the callback that adds it before this one."
        if self._period:
            return "Validation comes once an epoch, so use `save_freq='epoch'`."
        return "Pass `validation_data`, with a `validation_freq` that is reached, or monitor a metric of training."

    def _lacks_validation(self, logs: Logs) -> bool:
        return self.monitor.startswith("val_") and not any(name.startswith("val_") for name in logs)

    def _is_improvement(self, value: float, reference: float | None) -> bool:
        if math.isnan(value):
            return False
        if reference is None:
            return True
        if self._comparison is not None:
            return bool(self._comparison(value - self.min_delta, reference))
        return value - self._margin > reference if self._rises() else value + self._margin < reference

    def _rises(self) -> bool:
        if self._comparison is not None:
            return bool(self._comparison(1.0, 0.0))
        if self.mode != "auto":
            return self.mode == "max"
        name = self.monitor.removeprefix("val_")
        metric = metric_names.by_name(getattr(self.model, "metrics", ())).get(name)
        if not name.endswith("loss") and (direction := getattr(metric, "_direction", None)):
            return bool(direction == "up")
        for word in reversed(name.lower().split("_")):
            if word.startswith(_RISING + _FALLING):
                return word.startswith(_RISING)
        raise ValueError(
            f"{type(self).__name__} cannot tell whether '{self.monitor}' should rise or fall. "
            "Pass `mode='max'` or `mode='min'`."
        )

"""What the callbacks that watch a metric share."""

import math
import warnings
from typing import Any

from mila import checks
from mila.callbacks.callback import Callback, Logs

_RISING = ("acc", "auc", "precision", "recall", "f1", "fbeta", "iou", "r2", "sensitivity", "specificity")
_FALLING = ("loss", "error", "crossentropy", "mae", "mse", "mape", "msle", "perplexity")


class Monitor(Callback):
    """Keeps the `best` value of the metric named `monitor`."""

    _period: int | None = None

    def __init__(self, monitor: str, mode: str, min_delta: float = 0, best: float | None = None) -> None:
        self.monitor = monitor
        self.mode = checks.one_of(self, "mode", mode, ("auto", "min", "max"))
        self.min_delta = abs(checks.number(self, "min_delta", min_delta, "(-inf, inf)"))
        self.best = best
        self._has_looked = False

    def _current(self, logs: Logs | None) -> float | None:
        """The metric's value. Epochs without validation lack it for a good reason."""
        logs = logs or {}
        if self.monitor in logs:
            return float(logs[self.monitor])
        validates = (self.params or {}).get("do_validation") and self._period is None
        awaits_validation = validates and self.monitor.removeprefix("val_") in logs
        if not self._has_looked and not awaits_validation:
            self._has_looked = True
            fix = "Validate and look once an epoch, or monitor" if self._period else "Pass `validation_data` or monitor"
            fix = fix if self.monitor.startswith("val_") else "Monitor"
            warnings.warn(
                f"{type(self).__name__} monitors '{self.monitor}', which is not in the logs. "
                f"{fix} one of {list(logs)}.",
                stacklevel=2,
            )
        return None

    def _improves(self, value: float, reference: float | None) -> bool:
        if reference is None or math.isnan(value):
            return not math.isnan(value)
        return value - self.min_delta > reference if self._rises() else value + self.min_delta < reference

    def _rises(self) -> bool:
        if self.mode != "auto":
            return self.mode == "max"
        name = self.monitor.removeprefix("val_")
        named: dict[str, Any] = self.model._metrics_by_name() if hasattr(self.model, "_metrics_by_name") else {}
        if not name.endswith("loss") and (direction := getattr(named.get(name), "_direction", None)):
            return bool(direction == "up")
        for word in reversed(name.lower().split("_")):
            if word.startswith(_RISING + _FALLING):
                return word.startswith(_RISING)
        raise ValueError(
            f"{type(self).__name__} cannot tell whether '{self.monitor}' should rise or fall. "
            "Pass `mode='max'` or `mode='min'`."
        )

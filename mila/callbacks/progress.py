"""The progress bar."""

import math
import sys
import time
from functools import cache
from typing import Any

import numpy as np

from mila.callbacks.callback import Follower, LogReader, Logs, Phase, Reporter, is_numeric
from mila.defaults import defaults
from mila.printing import show

REDRAW_SECONDS = 0.1
LOG_LINE_SECONDS = 60.0


class ProgbarLogger(Follower, Reporter):
    """Prints a line for each epoch. Unless `verbose` is 2, it shows the epoch under way too: as a live bar in a
    terminal or notebook, and as a line a minute in a file.
    """

    _bar: Any = None
    _phase: Phase | None = None
    _is_fitting = False

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self._is_fitting = True

    def on_train_end(self, logs: Logs | None = None) -> None:
        self._is_fitting = False

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self._begin("train", f"Epoch {epoch + 1}/{self._setting('epochs', '?')}")

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        self._end("train", logs)

    def on_test_begin(self, logs: Logs | None = None) -> None:
        if not self._is_fitting:
            self._begin("test", "Evaluate")

    def on_test_end(self, logs: Logs | None = None) -> None:
        self._end("test", logs)

    def on_predict_begin(self, logs: Logs | None = None) -> None:
        self._begin("predict", "Predict")

    def on_predict_end(self, logs: Logs | None = None) -> None:
        self._end("predict", None)

    def _setting(self, name: str, default: Any = None) -> Any:
        return (self.params or {}).get(name, default)

    def _begin(self, phase: Phase, title: str) -> None:
        self._close_bar()
        verbose = self._setting("verbose", 1)
        self._phase = phase if verbose else None
        self._title = title
        self._done = self._ran = 0  # They differ in a resumed epoch, whose first steps ran earlier.
        self._began = self._shown = time.perf_counter()
        self._is_live = defaults.prints and _can_redraw()
        self._interval = REDRAW_SECONDS if self._is_live else LOG_LINE_SECONDS
        if verbose == 2:
            self._interval = math.inf

    def after_batches(self, phase: Phase, last: int, count: int, logs: LogReader) -> None:
        is_validation = (self._phase, phase) == ("train", "test")
        if phase == self._phase:
            self._done, self._ran = last + 1, self._ran + count
        elif not (is_validation and self._is_live):
            return
        if time.perf_counter() - self._shown < self._interval:
            return
        values = "" if phase == "predict" else _describe(logs())
        self._shown = time.perf_counter()
        if not self._is_live:
            show(self._line(self._setting("steps") or "?") + values)
            return
        if self._bar is None:
            title = f"{self._title}, validation" if is_validation else self._title
            total = None if is_validation else self._setting("steps")
            self._bar = open_bar(desc=title, total=total, initial=last + 1, leave=False, dynamic_ncols=True)
        self._bar.set_postfix_str(values.removeprefix(" - "), refresh=False)
        self._bar.update(last + 1 - self._bar.n)

    def _end(self, phase: Phase, logs: Logs | None) -> None:
        if phase == self._phase:
            self._close_bar()
            show(self._line(max(self._done, self._setting("steps") or 0)) + _describe(logs or {}))
            self._phase = None

    def _line(self, total: int | str) -> str:
        seconds = time.perf_counter() - self._began
        return f"{self._title} - {self._done}/{total} - {_time(seconds)} - {_time(seconds / max(self._ran, 1))}/step"

    def after_last_batch(self) -> None:
        self._close_bar()  # Other callbacks may print now.

    def _close_bar(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def after_run(self) -> None:
        super().after_run()
        self._close_bar()
        self._is_fitting = False


def _can_redraw() -> bool:
    """`sys.stdout` may be a user's object with only `write` and `flush`, and under `pythonw` it is None."""
    return "ipykernel" in sys.modules or (hasattr(sys.stdout, "isatty") and sys.stdout.isatty())


def open_bar(unit: str = "step", mininterval: float = 0, **options: Any) -> Any:
    return _bar_class()(file=sys.stdout, unit=unit, mininterval=mininterval, miniters=1, **options)


@cache
def _bar_class() -> Any:
    """tqdm's text bar, which notebooks show without widgets, and without the thread that watches for stalls."""
    from tqdm import tqdm

    return type("Bar", (tqdm,), {"monitor_interval": 0})


def _time(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.0f}us"
    if seconds < 1:
        return f"{seconds * 1e3:.0f}ms"
    return f"{seconds:.1f}s" if seconds < 10 else f"{seconds:.0f}s"


def _describe(logs: Logs) -> str:
    return "".join(f" - {name}: {_number(value)}" for name, value in logs.items())


def _number(value: Any) -> str:
    if isinstance(value, int) or not is_numeric(value):
        return str(value)
    mean = float(np.asarray(value, float).mean())
    return f"{mean:.4f}" if abs(mean) >= 1e-3 or mean == 0 else f"{mean:.4e}"

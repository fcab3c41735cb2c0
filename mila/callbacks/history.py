"""The record of a run that `fit` returns."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from mila.callbacks.callback import Callback, Logs
from mila.extras import require

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class History(Callback):
    """`history` has a list of values for each name in the logs, and `epoch` the numbers of the epochs."""

    def __init__(self) -> None:
        self.history: dict[str, list[Any]] = {}
        self.epoch: list[int] = []
        self._epochs_of: dict[str, list[int]] = {}

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self.epoch = []
        if self.model is not None:
            self.model.history = self

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        self.epoch.append(epoch)
        for name, value in (logs or {}).items():
            self.history.setdefault(name, []).append(value)
            self._epochs_of.setdefault(name, []).append(epoch)

    def plot(self, *names: str) -> Figure:
        """A matplotlib figure with a panel for each of these metrics, or for all, and its validation values."""
        pyplot, ticker = (require(f"matplotlib.{name}", "plots") for name in ("pyplot", "ticker"))
        known = dict.fromkeys(name.removeprefix("val_") for name in self.history)
        if not known or not known.keys() >= set(names):
            raise ValueError(f"Cannot plot {list(names) or 'anything'}: this history has {list(known)}.")
        names = names or tuple(known)
        figure: Figure = pyplot.figure(figsize=(4 * len(names), 3), layout="tight")
        for name, panel in zip(names, figure.subplots(1, len(names), squeeze=False).flat, strict=True):
            for key, label in ((name, "training"), (f"val_{name}", "validation")):
                if key in self.history:
                    panel.plot([epoch + 1 for epoch in self._epochs_of[key]], self.history[key], ".-", label=label)
            panel.set_title(name, parse_math=False)
            panel.set_xlabel("epoch")
            panel.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
            panel.legend()
        return figure

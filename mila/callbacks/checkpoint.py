"""Saving the model while it trains."""

import os
from pathlib import Path

from mila.backend import ranks
from mila.callbacks.callback import LogReader, Logs, Periodic
from mila.callbacks.monitor import Monitor


class ModelCheckpoint(Monitor, Periodic):
    """Saves the model or its weights after each epoch or every `save_freq` steps, or only when `monitor` improves.

    `filepath` may hold fields: `"run/{epoch:02d}-{val_loss:.3f}.keras"`.
    """

    remembered = ("best", "_batches_seen")

    def __init__(
        self,
        filepath: str | os.PathLike[str],
        monitor: str = "val_loss",
        verbose: int = 0,
        save_best_only: bool = False,
        save_weights_only: bool = False,
        mode: str = "auto",
        save_freq: int | str = "epoch",
        initial_value_threshold: float | None = None,
    ) -> None:
        super().__init__(monitor, mode, best=initial_value_threshold)
        self.filepath = os.fspath(filepath)
        self.verbose = verbose
        self.save_best_only = save_best_only
        self.save_weights_only = save_weights_only
        self.save_freq = save_freq
        self._set_period("save_freq", save_freq)
        self._epoch = 0
        is_for_weights = self.filepath.endswith(".weights.h5")
        if bool(save_weights_only) != is_for_weights or not self.filepath.endswith((".keras", ".h5", ".hdf5")):
            raise ValueError(
                "ModelCheckpoint needs `filepath` to end in '.keras' or '.h5', or with `save_weights_only=True` in "
                f"'.weights.h5', but got {self.filepath!r} and save_weights_only={save_weights_only}."
            )

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self._epoch = epoch

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        if self._period is None:
            self._save({**(logs or {}), "epoch": epoch + 1})

    def _on_period(self, batch: int, logs: LogReader) -> None:
        self._save({"batch": batch + 1, **logs(), "epoch": self._epoch + 1})

    def _save(self, fields: Logs) -> None:
        current, report = None, "saving"
        if self.save_best_only:
            current = self._current(fields)
            if current is None and not self._has_looked:
                return
            if current is not None and not self._improves(current, self.best):
                self._report(fields, f"{self.monitor} did not improve on {self.best}")
                return
            report = report if current is None else f"{self.monitor} improved to {current:.5f}, saving"
        path = Path(self._fill_in(fields))
        self._report(fields, f"{report} to {path}")
        path.parent.mkdir(parents=True, exist_ok=True)
        (self.model.save_weights if self.save_weights_only else self.model.save)(str(path), overwrite=True)
        self.best = self.best if current is None else current

    def _fill_in(self, fields: Logs) -> str:
        try:
            return self.filepath.format(**fields)
        except KeyError as error:
            raise KeyError(
                f"ModelCheckpoint's filepath {self.filepath!r} names {error}, but the fields are {list(fields)}."
            ) from None

    def _report(self, fields: Logs, message: str) -> None:
        if self.verbose:
            ranks.say(f"Epoch {fields['epoch']}: {message}")

"""Resuming an interrupted `fit`."""

import os
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

from mila.backend import ranks
from mila.callbacks.callback import LogReader, Logs, Periodic
from mila.saving import checkpoints


class Run(Protocol):
    """How far a `fit` has come."""

    @property
    def is_mid_epoch(self) -> bool: ...

    def progress(self) -> dict[str, Any]: ...

    def resume(self, progress: dict[str, Any]) -> None: ...


class BackupAndRestore(Periodic):
    """Backs up all the state of a `fit` after each epoch or every `save_freq` steps. Run again, it resumes bit for bit.

    `double_checkpoint` keeps the backup before the last too, in case the disk damages the last.
    """

    remembered = ("_batches_seen",)

    def __init__(
        self,
        backup_dir: str | os.PathLike[str],
        save_freq: int | str = "epoch",
        double_checkpoint: bool = False,
        delete_checkpoint: bool = True,
    ) -> None:
        if not backup_dir:
            raise ValueError("BackupAndRestore needs `backup_dir`, the folder for its backup, but got an empty one.")
        self.backup_dir = os.fspath(backup_dir)
        self.save_freq = save_freq
        self.double_checkpoint = double_checkpoint
        self.delete_checkpoint = delete_checkpoint
        self._set_period("save_freq", save_freq)
        self._latest, self._previous = Path(backup_dir, "latest.weights.h5"), Path(backup_dir, "previous.weights.h5")
        self._run: Run | None = None
        self._restore_again: Path | None = None

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self._batches_seen, self._restore_again = 0, None
        self._latest.parent.mkdir(parents=True, exist_ok=True)
        backups = [path for path in (self._latest, self._previous) if path.exists()]
        ranks.world.least(f"seeing {len(backups)} backups in its `backup_dir`, which all must share")
        for path in backups:
            try:
                self._restore(path)
            except (ValueError, OSError) as error:
                if path == backups[-1]:
                    error.add_note(f"To train from the start instead, delete {path}.")
                    raise
                warnings.warn(f"Resuming from the backup before the last. {error}", stacklevel=2)
            else:
                self._restore_again = path if self._fit().is_mid_epoch else None
                return

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        # The callbacks have now begun this epoch a second time. Undo that: a scheduler may have changed the rate again.
        if self._restore_again is not None:
            self._restore(self._restore_again)
            self._restore_again = None

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        if self._period is None:
            self._back_up()

    @ranks.on_first
    def on_train_end(self, logs: Logs | None = None) -> None:
        if self.delete_checkpoint:
            for path in (self._previous, self._latest):
                path.unlink(missing_ok=True)
            with suppress(OSError):
                self._latest.parent.rmdir()

    def _on_period(self, batch: int, logs: LogReader) -> None:
        self._back_up()

    @ranks.on_first
    def _back_up(self) -> None:
        progress = self._fit().progress()
        if self.double_checkpoint and self._latest.exists():
            self._latest.replace(self._previous)
        checkpoints.write(self.model, self._latest, progress)

    def _restore(self, path: Path) -> None:
        self._fit().resume(checkpoints.read(self.model, path))

    def _fit(self) -> Run:
        if self._run is None:
            raise RuntimeError("BackupAndRestore works only in `fit`. In a loop of your own, use `model.save`.")
        return self._run

    def _close(self) -> None:
        self._run = None

"""Resuming an interrupted `fit`."""

from __future__ import annotations

import os
import warnings
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from mila import atomic
from mila.backend.core import ranks
from mila.callbacks.callback import LogReader, Logs, Periodic
from mila.callbacks.identity import Identity, Settings, model_settings, optimizer_settings
from mila.callbacks.memory import Memory
from mila.graph import meetings
from mila.saving import checkpoints, places
from mila.saving.containers.shard_files import Written

if TYPE_CHECKING:
    from mila.training.fitting import Fit


@dataclass
class _Past:
    """What one model has done with backups in this process."""

    finished: list[int] = field(default_factory=list)
    left: dict[int, Settings] = field(default_factory=dict)
    """The settings that it had when it left a call's backup behind."""


_pasts: WeakKeyDictionary[Any, _Past] = WeakKeyDictionary()


class BackupAndRestore(Periodic):
    """Backs up all the state of a `fit` after each epoch or every `save_freq` steps. Run again, it resumes bit for bit.

    It refuses the backup of another model, loss, optimizer, data set or `fit`, and leaves it as it is.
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
        self._folder = places.local_path(backup_dir)
        self._latest, self._previous, self._epoch_start = (
            self._folder / f"{name}.weights.h5" for name in ("latest", "previous", "epoch")
        )
        self._identity: Identity | None = None
        self._memory = Memory(())
        self._restore_again: Path | None = None
        self._is_latest_damaged = False

    def on_train_begin(self, logs: Logs | None = None) -> None:
        run, past = self._run(), _pasts.setdefault(self.model, _Past())
        self._memory = Memory(run.callbacks)
        self._batches_seen, self._restore_again, self._is_latest_damaged = 0, None, False
        identity = Identity.of(self.model, run.loader, run.epochs, list(past.finished))
        self._folder.mkdir(parents=True, exist_ok=True)
        backups = [path for path in (self._latest, self._previous) if path.exists()]
        ranks.world.least(f"seeing {len(backups)} backups in its `backup_dir`, which all must share")
        self._identity = self._resume(backups, identity, past) if backups else identity
        if not run.loader.done:
            self._mark_epoch()

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        # The callbacks have now begun this epoch a second time. Undo that: a scheduler may have changed the rate again.
        if self._restore_again is not None:
            self._memory.restore(checkpoints.read(self.model, self._restore_again)["callbacks"])
            self._run().loader.resume_drawing()
            self._restore_again = None

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        if self._period is None:
            self._back_up()
        self._mark_epoch()

    def on_train_end(self, logs: Logs | None = None) -> None:
        if self._identity is not None and not self._run().is_cut_short:
            _pasts[self.model].finished.append(self._identity.call)
            if self.delete_checkpoint:
                self._identity = None
                self._delete()

    @property
    def _paths(self) -> tuple[Path, ...]:
        return self._previous, self._latest, self._epoch_start

    @ranks.on_first
    def _delete(self) -> None:
        for path in self._paths:
            path.unlink(missing_ok=True)
        checkpoints.sweep(self._folder, ())
        with suppress(OSError):
            self._folder.rmdir()

    def _on_period(self, batch: int, logs: LogReader) -> None:
        self._back_up()

    def _back_up(self) -> None:
        self._commit(self._latest, checkpoints.prepare(self.model, self._folder))
        self._is_latest_damaged = False

    def _mark_epoch(self) -> None:
        """The user's batches may come in another order next time. An epoch must then be redone from its start."""
        run = self._run()
        if self._period is not None and run.loader.source.dataset is not None and len(run.epochs) > 1:
            self._commit(self._epoch_start, checkpoints.prepare(self.model, self._folder))

    @meetings.on_first("backing up")
    def _commit(self, path: Path, shards: Written | None) -> None:
        progress = self._progress()
        if path == self._latest and self.double_checkpoint and path.exists() and not self._is_latest_damaged:
            atomic.rename(path, self._previous)
        checkpoints.write(self.model, path, progress, shards)
        checkpoints.sweep(self._folder, self._paths)

    def _progress(self) -> dict[str, Any]:
        assert self._identity is not None
        own = {"identity": asdict(self._identity), "optimizers": optimizer_settings(self.model)}
        return self._run().progress() | own | {"callbacks": self._memory.contents()}

    def _resume(self, backups: list[Path], identity: Identity, past: _Past) -> Identity:
        """Goes on from the first backup that can be read, and gives the identity that the run began with."""
        path, *fallbacks = backups
        try:
            progress = checkpoints.progress_in(path)
            if not (difference := self._difference(progress, identity, past)):
                checkpoints.read(self.model, path)
        except (ValueError, OSError) as error:
            if not fallbacks:
                error.add_note(f"To train from the start instead, delete {path}.")
                raise
            self._is_latest_damaged = True
            warnings.warn(f"Resuming from the backup before the last. {error}", stacklevel=2)
            return self._resume(fallbacks, identity, past)
        if difference:
            raise ValueError(
                f"The backup in '{self.backup_dir}' belongs to another run: {difference}. It is left as it is. Give "
                f"this `fit` a `backup_dir` of its own, or delete that one. {_to_keep(path)}"
            )
        if ranks.world.any("comparing the order of its batches", not self._run().resume(progress)):
            progress = self._redo_epoch(path, progress)
        self._memory.restore(progress["callbacks"])
        self._restore_again = path if self._run().loader.done else None
        return Identity(**progress["identity"]) if "identity" in progress else identity

    def _difference(self, progress: dict[str, Any], identity: Identity, past: _Past) -> str | None:
        epoch, wanted = progress["epoch"], self._run().epochs
        if "identity" in progress:  # Format version 1 has none.
            stored = Identity(**progress["identity"])
            if difference := identity.difference(stored, [progress["optimizers"], past.left.get(stored.call, {})]):
                return difference
            if stored.call in past.finished and (epoch >= wanted.stop or progress["stopped"]):
                return "an earlier `fit` of this model finished and kept it, so this one would train nothing"
        begun = epoch + 1 if progress["training"]["done"] else epoch
        if begun < wanted.start or epoch > wanted.stop:
            return f"it has done {epoch} epochs, but this `fit` runs from {wanted.start} to {wanted.stop}"
        return None

    def _redo_epoch(self, path: Path, broken_off: dict[str, Any]) -> dict[str, Any]:
        start = checkpoints.progress_in(self._epoch_start) if self._epoch_start.exists() else {}
        if start.get("identity") != broken_off["identity"]:
            raise ValueError(
                f"The data comes in another order than when the backup in '{self.backup_dir}' was made, so the rest of "
                "the epoch would repeat some samples and miss others. Seed whatever shuffles it, or delete the backup. "
                + _to_keep(path)
            )
        if start["epoch"] == broken_off["epoch"]:
            warnings.warn(
                f"The data comes in another order than before, so epoch {start['epoch'] + 1} starts over. "
                "Seed whatever shuffles it, and a run can resume within an epoch.",
                stacklevel=2,
            )
        self._run().resume(checkpoints.read(self.model, self._epoch_start))
        return start

    def _run(self) -> Fit:
        if self._fit is None:
            raise RuntimeError("BackupAndRestore works only in `fit`. In a loop of your own, use `model.save`.")
        return self._fit

    def after_run(self) -> None:
        super().after_run()
        identity, self._identity, self._memory = self._identity, None, Memory(())
        if identity is not None:
            _pasts[self.model].left = {identity.call: model_settings(self.model)}


def _to_keep(path: Path) -> str:
    return f"To start from its weights all the same, pass '{path}' to `load_weights`."

"""Saving the model while it trains."""

import os
from pathlib import Path

from mila import atomic, registry
from mila.backend.core import ranks
from mila.callbacks.best_files import EarlierFile
from mila.callbacks.callback import LogReader, Logs, Periodic
from mila.callbacks.monitor import Monitor
from mila.graph import meetings
from mila.saving import places, scores, writing
from mila.saving.scores import Score


class ModelCheckpoint(Monitor, Periodic):
    """Saves the model or its weights after each epoch or every `save_freq` steps, or only when `monitor` improves.

    `filepath` may hold fields: `"run/{epoch:02d}-{val_loss:.3f}.keras"`. With `save_best_only`, the file holds its
    score. A run that goes on from it replaces it only with a better one. Any other run keeps a better file as
    `NAME.earlier-1.keras`.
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
        self.filepath = os.path.expanduser(filepath)
        places.local_path(filepath)
        self.verbose = verbose
        self.save_best_only = save_best_only
        self.save_weights_only = save_weights_only
        self.save_freq = save_freq
        self._set_period("save_freq", save_freq)
        self._epoch = 0
        self._resumes: bool | None = None
        self._earlier: dict[Path, EarlierFile] = {}
        is_for_weights = self.filepath.endswith(".weights.h5")
        if bool(save_weights_only) != is_for_weights or not self.filepath.endswith((".keras", ".h5", ".hdf5")):
            raise ValueError(
                "ModelCheckpoint needs `filepath` to end in '.keras' or '.h5', or with `save_weights_only=True` in "
                f"'.weights.h5', but got {self.filepath!r} and save_weights_only={save_weights_only}."
            )

    def on_train_begin(self, logs: Logs | None = None) -> None:
        """What would stop a save should do so before any training."""
        self._resumes, self._earlier = None, {}
        if ranks.world.rank == 0 and not self._has_fields:
            atomic.require_writable(Path(self.filepath))
        if not self.save_weights_only and registry.is_own(self.model.save):
            writing.require_storable(self.model)

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self._epoch = epoch
        if self._resumes is None:
            self._resumes = epoch > 0

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        if self._period is None:
            self._save_model(epoch=epoch, batch=None, logs=logs)

    def on_train_end(self, logs: Logs | None = None) -> None:
        """A run whose metric never came is kept before it is refused, if that replaces nothing."""
        path = Path(self.filepath)
        is_unsaved = self._has_waited_in_vain and not self._has_fields
        if is_unsaved and ranks.world.any("looking for its checkpoint", not path.exists()):
            self._save(path, None)
        super().on_train_end(logs)

    @property
    def _has_fields(self) -> bool:
        return "{" in self.filepath

    @property
    def _is_watching(self) -> bool:
        return self.save_best_only

    def _on_period(self, batch: int, logs: LogReader) -> None:
        self._save_model(epoch=self._epoch, batch=batch, logs=logs())

    def _save_model(self, epoch: int, batch: int | None, logs: Logs | None) -> None:
        """Saves, unless only the best is wanted and this is not. Its name and `_get_file_path` are Keras's."""
        fields = _fields(epoch, batch, logs)
        if not self.save_best_only:
            path = Path(self._get_file_path(epoch, batch, logs))
            self._report(fields, f"saving to {path}")
            self._save(path, None)
        elif (current := self._current(fields)) is not None:
            if self._is_improvement(current, self.best):
                data = None if self._fit is None else self._fit.checksum(self.monitor.startswith("val_"))
                path = Path(self._get_file_path(epoch, batch, logs))
                self._save_best(path, fields, Score(self.monitor, self._rises(), current, data))
                self.best = current
            else:
                self._report(fields, f"{self.monitor} did not improve on {self.best}")

    def _save_best(self, path: Path, fields: Logs, score: Score) -> None:
        """Rank 0 alone looks at files. The others wait for it, whether or not it saves."""
        if ranks.world.rank:
            if not _all_skip(False):
                self._save(path, score)
            return
        if path not in self._earlier:
            self._earlier[path] = EarlierFile(path, bool(self._resumes), scores.ancestry.get(self.model))
        earlier = self._earlier[path]
        stays = earlier.stays(score)
        is_known_to_all = _all_skip(stays)
        if stays and earlier.score is not None:
            self._report(fields, f"{self.monitor} did not improve on {earlier.score.value}, which {path} has")
            if not is_known_to_all:
                ranks.world.await_first()  # The others wait for a save.
            return
        if aside := earlier.make_way(score):
            ranks.say(f"{path} is from an earlier run. Unless this one does as well, that file is kept as {aside}.")
        self._report(fields, f"{self.monitor} improved to {score.value:.5f}, saving to {path}")
        self._save(path, score)
        earlier.discard_if_matched(score)

    def _save(self, path: Path, score: Score | None) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with scores.noting(score):
            (self.model.save_weights if self.save_weights_only else self.model.save)(str(path), overwrite=True)

    def _get_file_path(self, epoch: int, batch: int | None, logs: Logs | None) -> str:
        fields = _fields(epoch, batch, logs)
        try:
            return self.filepath.format(**fields)
        except (KeyError, IndexError) as error:
            named = f"names {error}" if isinstance(error, KeyError) else "has a field without a name"
            raise KeyError(
                f"ModelCheckpoint's filepath {self.filepath!r} {named}, but the fields are {list(fields)}."
            ) from None

    def _report(self, fields: Logs, message: str) -> None:
        if self.verbose:
            ranks.say(f"Epoch {fields['epoch']}: {message}")


def _fields(epoch: int, batch: int | None, logs: Logs | None) -> Logs:
    """What `filepath` may name. Epochs and batches are counted from one."""
    step = {} if batch is None else {"batch": batch + 1}
    return step | (logs or {}) | {"epoch": epoch + 1}


def _all_skip(skips: bool) -> bool:
    """Sharded ranks save together, so they must hear if rank 0 does not."""
    return meetings.mode is not None and ranks.world.any("deciding on a checkpoint", skips)

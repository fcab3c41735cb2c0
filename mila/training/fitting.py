"""The epochs of one `fit`."""

import math
import zlib
from collections.abc import Callable
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mila import tree
from mila.backend.core.faults import FaultError, NotFiniteError
from mila.callbacks.backup import BackupAndRestore
from mila.callbacks.callback import Callback, Follower, Logs, Reporter
from mila.callbacks.callback_list import CallbackList
from mila.callbacks.history import History
from mila.callbacks.stopping import TerminateOnNaN
from mila.data.arrays import ArraySource
from mila.data.loader import Loader
from mila.data.reach import reachable
from mila.graph import meetings
from mila.layers import Layer
from mila.registry import is_own
from mila.saving.state import paths
from mila.saving.state.optimizers import drop_idle_slots
from mila.training import replicas
from mila.training.logs import flatten
from mila.training.loop import Loop
from mila.training.steps import Steps


class Fit:
    """Trains and validates. Its `progress` is what a backup needs beside the state of the model and the callbacks.

    `validates_after` takes an epoch that is counted from one.
    """

    def __init__(
        self,
        steps: Steps,
        training: Loader,
        validation: Loader | None,
        callbacks: CallbackList,
        epochs: range,
        validates_after: Callable[[int], bool],
    ) -> None:
        self.loader, self.validation, self.callbacks = training, validation, callbacks.callbacks
        self.epochs, self.validates_after = epochs, validates_after
        self._steps, self._model, self._hooks = steps, steps.model, callbacks
        self._loaders = {"`x`": training}
        self._training = Loop(steps, "train", training, callbacks)
        self._testing: Loop | None = None
        if validation is not None:
            self._loaders["`validation_data`"] = validation
            self._testing = Loop(steps, "test", validation, callbacks)
        self._epoch = epochs.start
        """The epoch under way, or between two epochs the next."""
        self._resumed_sums: list[NDArray[Any]] = []
        self._checksums: dict[Loader, int] = {}
        self._is_terminated = False

    def build(self) -> None:
        """Refuses data that cannot last, and makes all that the steps need. It trains nothing."""
        if len(self.epochs) > 1:
            self.loader.require_several_epochs()
        for callback in self.callbacks:
            if isinstance(callback, Follower):
                callback.before_fit(self)
        if any(isinstance(callback, BackupAndRestore) for callback in self.callbacks):
            for loader in self._loaders.values():
                loader.keep_journal()
        self._follow_arrays()
        drop_idle_slots(self._model)
        self._training.build()
        if self._testing is not None:
            self._build_validation(self._testing)

    def _build_validation(self, loop: Loop) -> None:
        source = loop.loader.source
        if isinstance(source, ArraySource) and source.table.schema.columns and self.loader.source.dataset is not None:
            source.table.refresh()  # The dataset has only now shown the order of its columns.
        loop.build()
        if not source.is_repeatable:
            source.sample()  # A generator that is used up is refused before an epoch is spent.
            validations = (epoch for epoch in self.epochs if self.validates_after(epoch + 1))
            if len(list(islice(validations, 2))) > 1:
                loop.loader.keep()

    def _follow_arrays(self) -> None:
        """Arrays are converted and sent to the device once, unless a callback of the user's can get at them."""
        sources = [loader.source for loader in self._loaders.values() if isinstance(loader.source, ArraySource)]
        callbacks = [callback for callback in self.callbacks if callback.runs_users_code]
        if not sources or not callbacks:
            return
        objects = list(reachable(callbacks, self._may_hold_data))
        for source in sources:
            if source.table.is_among(objects):
                within_epochs = source is self.loader.source and self._training.hooks.are_overridden
                source.changes = "between steps" if within_epochs else "between epochs"

    def _may_hold_data(self, item: object) -> bool:
        return item is self._model or isinstance(item, Callback) or not is_own(type(item))

    def run(self) -> None:
        model, callbacks = self._model, self._hooks
        model.stop_training = False
        callbacks.on_train_begin()
        replicas.align(model, self._steps.context)
        logs: Logs = {}
        while not replicas.must_stop(model, "stop_training") and self._has_epochs_left:
            epoch = self._epoch
            self._training.begin()
            callbacks.on_epoch_begin(epoch)
            self._resume_metrics()
            try:
                trained = self._train(epoch)
            except NotFiniteError as error:
                logs = self._terminate(error, logs)
                break
            if trained is None:
                break
            logs = trained
            if self._testing is not None and self.validates_after(epoch + 1):
                logs = flatten(logs | {f"val_{name}": value for name, value in self._testing.evaluate().items()})
            self._epoch += 1
            callbacks.on_epoch_end(epoch, logs)
        if model.optimizer is not None and model.optimizer.built:
            model.optimizer.finalize_variable_values(model.trainable_weights)
        callbacks.on_train_end(logs)
        for name, loader in self._loaders.items():
            if loader.shortage:
                raise ValueError(
                    f"{name} {loader.shortage} The model keeps what it has learned, and `model.history` the logs."
                )

    @property
    def _has_epochs_left(self) -> bool:
        return self._epoch < self.epochs.stop and not self.is_cut_short

    def _train(self, epoch: int) -> Logs | None:
        try:
            return self._training.run(epoch)
        except FaultError as error:
            if self._model.run_eagerly:  # The other ranks may be in the middle of their step.
                raise
            raise replicas.common_cause(error) from None

    def _terminate(self, error: NotFiniteError, earlier: Logs) -> Logs:
        """With `TerminateOnNaN`, the epoch is reported as NaN. Other callbacks do not hear of it, and save nothing."""
        guard = next((callback for callback in self.callbacks if isinstance(callback, TerminateOnNaN)), None)
        # In an eager step only this rank may have met it, and the others wait for its shards.
        if guard is None or (self._model.run_eagerly and meetings.mode is not None):
            raise error
        guard.terminate(str(error))
        self._is_terminated = True
        names = self._model.metrics_names
        validated = [f"val_{name}" for name in names if self._testing is not None]
        logs = dict.fromkeys([*earlier, *names, *validated], math.nan)
        for callback in self.callbacks:
            if isinstance(callback, Reporter | History):
                callback.on_epoch_end(self._epoch, logs)
        return logs

    @property
    def is_cut_short(self) -> bool:
        """Whether it met NaN, or the data ran out. It then ends as usual, so that callbacks can save their work."""
        return self._is_terminated or any(loader.shortage for loader in self._loaders.values())

    def checksum(self, of_validation: bool) -> int:
        """A checksum of the data's first row, to tell whether two runs' scores can be compared."""
        loader = self.validation if of_validation and self.validation is not None else self.loader
        if loader not in self._checksums:
            rows = [np.atleast_1d(np.asarray(leaf))[:1].tolist() for leaf in tree.flatten(loader.source.sample())]
            self._checksums[loader] = zlib.crc32(repr(rows).encode())
        return self._checksums[loader]

    def progress(self) -> dict[str, Any]:
        is_mid_epoch = self.loader.done > 0
        return {
            "epoch": self._epoch,
            "stopped": bool(self._model.stop_training) and not is_mid_epoch,
            "training": self.loader.position(),
            "validation": None if self.validation is None else self.validation.position(),
            "logs": self._training.logs() if is_mid_epoch else {},
            "metrics": [variable.numpy() for variable in self._steps.sums.variables] if is_mid_epoch else [],
            "trainable": [bool(part.trainable) for part in self._freezable()],
        }

    def resume(self, progress: dict[str, Any]) -> bool:
        """Goes on from a `progress`. Tells whether the epoch's batches so far are those that it would have now."""
        self._epoch, self._model.stop_training = progress["epoch"], progress["stopped"]
        self._training.logs = lambda: dict(progress["logs"])
        if self.validation is not None and progress["validation"] is not None:
            self.validation.seek(progress["validation"])
        for part, trainable in zip(self._freezable(), progress.get("trainable", ()), strict=False):
            if part.trainable != trainable:
                part.trainable = trainable
        self._resumed_sums = progress["metrics"]
        return self.loader.seek(progress["training"])

    def _resume_metrics(self) -> None:
        """Once, puts the metrics where they were when the epoch was broken off."""
        stored, self._resumed_sums = self._resumed_sums, []
        variables = self._steps.sums.variables if stored else []
        if [variable.shape for variable in variables] == [value.shape for value in stored]:
            for variable, value in zip(variables, stored, strict=True):
                variable.assign(value)

    def _freezable(self) -> list[Any]:
        """What a callback may have frozen or thawed, each before its parts."""
        return [*paths.of_type(self._model, Layer), *self._model.weights]

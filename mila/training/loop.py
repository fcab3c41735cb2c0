"""One epoch of a step over its data."""

import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

from mila.backend.core import ranks
from mila.backend.core.faults import FaultError, NotFiniteError
from mila.callbacks.callback import LogReader, Logs, Phase
from mila.callbacks.callback_list import CallbackList
from mila.data.loader import Loader
from mila.training import diagnosis, replicas
from mila.training.batch_hooks import BatchHooks
from mila.training.steps import Steps
from mila.training.sums import Caller

SECONDS_PER_WAIT = 0.1
_GROWTH = 16
_MOST_KEPT = 64
"""Batches from the host are kept until their steps are known to be sound, so that an error can name a row."""


class Pace:
    """Sizes the runs of steps so that the host waits for the device about every `SECONDS_PER_WAIT`.

    That is often enough for Ctrl-C, the progress bar and faults, and seldom enough to keep a GPU busy.
    """

    def __init__(self) -> None:
        self._window = 1
        self.restart()

    def restart(self) -> None:
        self._queued, self._began = 0, time.perf_counter()

    def admit(self, wanted: int, wait: Callable[[], None]) -> int:
        """How many of these steps to enqueue now."""
        if self._queued == self._window:
            wait()
            fitting = self._window * SECONDS_PER_WAIT / max(time.perf_counter() - self._began, 1e-6)
            self._window = max(1, min(int(fitting), _GROWTH * self._window))
            self.restart()
        count = ranks.world.least("taking a step", min(wanted, self._window - self._queued))
        self._queued += count
        return count


class Loop:
    """Trains or tests on a loader's epochs."""

    def __init__(self, steps: Steps, phase: Phase, loader: Loader, callbacks: CallbackList) -> None:
        self.loader, self.hooks = loader, BatchHooks(callbacks.callbacks, phase, steps.model.steps_per_execution)
        self._steps, self._phase, self._callbacks = steps, phase, callbacks
        self._step = steps.train if phase == "train" else steps.test
        self._stop_flag = "stop_training" if phase == "train" else "stop_evaluating"
        self._caller, self._pace = Caller(), Pace()
        self._unchecked: dict[int, Any] = {}
        """The data of the steps since the last look for a fault, by their numbers."""
        self._sound = 0
        """How many of the epoch's steps are known to have met no fault."""
        self._taken_before = 0
        """What the count of steps taken was at the epoch's step 0."""
        self._has_warned = False
        self.logs: LogReader = dict

    def build(self) -> None:
        if not self._step.is_built:
            self._step.build(self.loader.source.sample())

    def begin(self) -> None:
        """Starts an epoch's logs afresh."""
        self._steps.sums.begin(self._caller)

    def run(self, epoch: int | None = None) -> Logs | None:
        """Runs the rest of the epoch, and gives its logs, or None if the data had no batch left."""
        loader = self.loader
        try:
            self._run_steps()
            logs = self._step.final_logs(self.logs, self._caller) if loader.done else None
            self.hooks.after_last()
        except FaultError as error:
            if self._phase != "train" or self._sound == loader.done:
                raise
            raise self._explained(error, epoch) from None
        finally:
            self._steps.sums.end(self._caller)
            self._steps.context.expect(None)
        if logs is not None and not self._has_warned:
            self._has_warned = diagnosis.warn_of_loss(logs.get("loss"), loader.source.flaws())
        loader.end_epoch()
        return logs

    def evaluate(self) -> Logs:
        self.build()
        if self._steps.model.stop_evaluating:  # A needless assignment may make programs compare what they read.
            self._steps.model.stop_evaluating = False
        self.begin()
        self._callbacks.on_test_begin()
        logs = self.run() or {}
        self._callbacks.on_test_end(logs)
        return logs

    def _run_steps(self) -> None:
        model, context, loader, hooks = self._steps.model, self._steps.context, self.loader, self.hooks
        self._pace.restart()
        hooks.start(loader.done)
        self._sound = loader.done
        self._taken_before = self._step.taken - loader.done if self._phase == "train" else 0
        with closing(loader.epoch(self._admit)) as epoch:
            for batches in epoch:
                hooks.before(loader.done - batches.length)
                if batches.feed is None:
                    self._unchecked[loader.done - 1] = batches.data
                self.logs = self._step.run(batches, self._caller)
                context.expect(loader.look_ahead())
                if hooks.until_due() == batches.length or len(self._unchecked) == _MOST_KEPT:
                    self._check()
                if ranks.world.any("ending a step", hooks.until_period() == batches.length):
                    self._check()
                    replicas.settle(model, context)
                hooks.after(loader.done - 1, batches.length, self.logs)
                if replicas.must_stop(model, self._stop_flag):
                    break
        self._check()
        replicas.settle(model, context)
        hooks.end_group(self.logs)

    def _check(self) -> None:
        """Waits for the steps so far. No callback may act on a step that was skipped after a fault."""
        if self._sound != self.loader.done:
            self._steps.context.raise_fault(self._caller)
            self._sound, self._unchecked = self.loader.done, {}

    def _explained(self, error: FaultError, epoch: int | None) -> FaultError:
        ended = self._step.taken - self._taken_before
        step = min(max(ended, self._sound), self.loader.done - 1)
        where = f"Step {step + 1}" if epoch is None else f"Step {step + 1} of epoch {epoch + 1}"
        if not isinstance(error, NotFiniteError):
            return FaultError(f"{error} {where} met this, and so changed no weight.")
        batch, rows = self.loader.recall(step) or (self._unchecked.get(step), None)
        return self._step.explained(error, where, batch, None if rows is None else rows.tolist())

    def _admit(self, ready: int) -> int:
        return self._pace.admit(min(ready, self.hooks.until_due()), self._check)

"""What the callbacks do around the steps of one phase."""

from collections.abc import Sequence
from functools import cached_property

from mila.callbacks.callback import UNLIMITED, Callback, Follower, LogReader, Phase


class BatchHooks:
    """Steps run one group at a time, and their logs are read, only if some callback overrides a batch hook.

    A group has `steps_per_execution` steps. As in Keras, an epoch's last is numbered as if it were full.
    """

    def __init__(self, callbacks: list[Callback], phase: Phase, steps_per_execution: int) -> None:
        self._callbacks, self._phase, self._steps_per_execution = callbacks, phase, steps_per_execution
        self._done = 0
        self._group_end: int | None = None
        """The number of the last step of the group under way."""
        self._followers = [callback for callback in callbacks if isinstance(callback, Follower)]
        self._begin, self._end = f"on_{phase}_batch_begin", f"on_{phase}_batch_end"

    @property
    def are_overridden(self) -> bool:
        return bool(self._beginning or self._ending)

    def until_due(self) -> int:
        """How many steps may run before any callback acts."""
        in_group = self._group_size - self._done % self._group_size if self.are_overridden else UNLIMITED
        return min(in_group, self.until_period())

    def until_period(self) -> int:
        """How many steps may run before a built-in callback acts."""
        return min([follower.batches_until_due(self._phase) for follower in self._followers], default=UNLIMITED)

    def start(self, done: int) -> None:
        """Begins an epoch, of which this many steps are `done` already."""
        self._done, self._group_end = done, None

    def before(self, first: int) -> None:
        """Precedes a run of steps, with the number of its first."""
        if self._group_end is None:
            self._group_end = first - first % self._group_size + self._group_size - 1
            for callback in self._beginning:
                getattr(callback, self._begin)(first, {})

    def after(self, last: int, count: int, read: LogReader) -> None:
        """Follows a run of `count` steps, with the number of its last."""
        self._done = last + 1
        ending: Sequence[Callback] = ()
        if self._group_end is not None and last >= self._group_end:
            self._group_end, ending = None, self._ending
        logs = read() if ending else None
        for callback in self._callbacks:
            if callback in ending:
                getattr(callback, self._end)(last, logs)
            elif isinstance(callback, Follower):
                callback.after_batches(self._phase, last, count, read if logs is None else logs.copy)

    def end_group(self, read: LogReader) -> None:
        """Ends the group under way, for an epoch that stopped within it."""
        if self._group_end is not None and self._ending:
            logs = read()
            for callback in self._ending:
                getattr(callback, self._end)(self._group_end, logs)

    def after_last(self) -> None:
        for follower in self._followers:
            follower.after_last_batch()

    @cached_property
    def _group_size(self) -> int:
        """A built-in callback counts the calls of a batch hook that its subclass overrides."""
        return 1 if any(isinstance(callback, Follower) for callback in self._ending) else self._steps_per_execution

    @cached_property
    def _beginning(self) -> list[Callback]:
        return [callback for callback in self._callbacks if _overrides(callback, self._begin)]

    @cached_property
    def _ending(self) -> list[Callback]:
        return [callback for callback in self._callbacks if _overrides(callback, self._end)]


def _overrides(callback: Callback, hook: str) -> bool:
    """Whether it has a hook of its own, under this name or the older one, in its class or on itself."""
    owners = [callback, *(cls for cls in type(callback).__mro__ if cls not in (Callback, Follower))]
    names = {hook, hook.replace("_train_", "_")}
    return any(names & vars(owner).keys() for owner in owners)

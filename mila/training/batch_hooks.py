"""What the callbacks do around the steps of one phase."""

from functools import cached_property

from mila.callbacks.callback import UNLIMITED, Callback, Follower, LogReader, Phase


class BatchHooks:
    """Steps run one at a time, and their logs are read, only if some callback overrides a batch hook."""

    def __init__(self, callbacks: list[Callback], phase: Phase) -> None:
        self._callbacks, self._phase = callbacks, phase
        self._followers = [callback for callback in callbacks if isinstance(callback, Follower)]
        self._begin, self._end = f"on_{phase}_batch_begin", f"on_{phase}_batch_end"

    @property
    def are_overridden(self) -> bool:
        return bool(self._beginning or self._ending)

    def until_due(self) -> int:
        """How many steps may run before any callback acts."""
        return 1 if self.are_overridden else self.until_period()

    def until_period(self) -> int:
        """How many may run before a built-in one does."""
        return min([UNLIMITED, *[follower.batches_until_due(self._phase) for follower in self._followers]])

    def before(self, first: int) -> None:
        for callback in self._beginning:
            getattr(callback, self._begin)(first, {})

    def after(self, last: int, count: int, read: LogReader) -> None:
        logs = read() if self._ending else None
        for callback in self._callbacks:
            if callback in self._ending:
                getattr(callback, self._end)(last, logs)
            elif isinstance(callback, Follower):
                callback.after_batches(self._phase, last, count, read if logs is None else logs.copy)

    def after_last(self) -> None:
        for follower in self._followers:
            follower.after_last_batch()

    @cached_property
    def _beginning(self) -> list[Callback]:
        return [callback for callback in self._callbacks if _overrides(callback, self._begin)]

    @cached_property
    def _ending(self) -> list[Callback]:
        return [callback for callback in self._callbacks if _overrides(callback, self._end)]


def _overrides(callback: Callback, hook: str) -> bool:
    """Under this name or the older one, in its class or on itself."""
    owners = [callback, *(cls for cls in type(callback).__mro__ if cls not in (Callback, Follower))]
    names = {hook, hook.replace("_train_", "_")}
    return any(names & vars(owner).keys() for owner in owners)

"""Several callbacks as one."""

from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any, Self

from mila import tree
from mila.backend.core import ranks
from mila.callbacks.backup import BackupAndRestore
from mila.callbacks.callback import UNLIMITED, Callback, LogReader, Logs, Phase
from mila.callbacks.history import History
from mila.callbacks.progress import ProgbarLogger


def _to_each(hook: str, arguments: int = 0) -> Callable[..., None]:
    """A method that passes a hook on, with this many arguments before the logs, which all callbacks share."""

    @wraps(getattr(Callback, hook))
    def call(self: "CallbackList", *args: Any, **kwargs: Any) -> None:
        logs = args[arguments] if len(args) > arguments else kwargs.pop("logs", None)
        leading, logs = (*args[:arguments], *kwargs.values()), {} if logs is None else logs
        for callback in self.callbacks:
            getattr(callback, hook)(*leading, logs)

    return call


class CallbackList(Callback):
    """Calls each of its callbacks in turn, for a training loop of your own. `params` go to their `set_params`."""

    def __init__(
        self,
        callbacks: Any = None,
        add_history: bool = False,
        add_progbar: bool = False,
        model: Any = None,
        **params: Any,
    ) -> None:
        self.callbacks: list[Callback] = list(_flatten(callbacks))
        for wanted, kind in ((add_progbar, ProgbarLogger), (add_history, History)):
            if wanted and not any(isinstance(callback, kind) for callback in self.callbacks):
                self.callbacks.append(kind())
        if ranks.world.rank:
            self.callbacks = [callback for callback in self.callbacks if not callback._only_reports]
        # A backup must hold what the others have done at the same moment, and restore it after they have reset.
        self.callbacks.sort(key=lambda callback: isinstance(callback, BackupAndRestore))
        self._overriders: dict[str, list[Callback]] = {}
        if model is not None:
            self.set_model(model)
        if params:
            self.set_params(params)

    def append(self, callback: Callback) -> None:
        self.callbacks.append(callback)
        self._overriders.clear()

    def set_model(self, model: Any) -> None:
        self.model = model
        for callback in self.callbacks:
            callback.set_model(model)

    def set_params(self, params: dict[str, Any]) -> None:
        self.params = params
        for callback in self.callbacks:
            callback.set_params(params)

    on_train_begin = _to_each("on_train_begin")
    on_train_end = _to_each("on_train_end")
    on_test_begin = _to_each("on_test_begin")
    on_test_end = _to_each("on_test_end")
    on_predict_begin = _to_each("on_predict_begin")
    on_predict_end = _to_each("on_predict_end")
    on_epoch_begin = _to_each("on_epoch_begin", 1)
    on_epoch_end = _to_each("on_epoch_end", 1)
    on_train_batch_begin = on_batch_begin = _to_each("on_train_batch_begin", 1)
    on_train_batch_end = on_batch_end = _to_each("on_train_batch_end", 1)
    on_test_batch_begin = _to_each("on_test_batch_begin", 1)
    on_test_batch_end = _to_each("on_test_batch_end", 1)
    on_predict_batch_begin = _to_each("on_predict_batch_begin", 1)
    on_predict_batch_end = _to_each("on_predict_batch_end", 1)

    @property
    def acts_on_batches(self) -> bool:
        """Whether the user's code runs between training steps."""
        return bool(self._overriding("on_train_batch_begin") or self._overriding("on_train_batch_end"))

    def report_epoch(self, epoch: int, logs: Logs) -> None:
        """Ends an epoch for those callbacks alone that record, print or write logs."""
        for callback in self.callbacks:
            if callback._only_reports or isinstance(callback, History):
                callback.on_epoch_end(epoch, logs)

    def _batches_until_due(self, phase: Phase) -> int:
        if self._overriding(f"on_{phase}_batch_begin") or self._overriding(f"on_{phase}_batch_end"):
            return 1
        return self._batches_until_period(phase)

    def _batches_until_period(self, phase: Phase) -> int:
        """How many steps may run before a built-in callback acts."""
        return min((callback._batches_until_due(phase) for callback in self.callbacks), default=UNLIMITED)

    def _before_batches(self, phase: Phase, first: int) -> None:
        hook = f"on_{phase}_batch_begin"
        for callback in self._overriding(hook):
            getattr(callback, hook)(first, {})

    def _after_batches(self, phase: Phase, last: int, count: int, logs: LogReader) -> None:
        hook = f"on_{phase}_batch_end"
        overriding = self._overriding(hook)
        if overriding:
            values: Logs = logs()
            logs = lambda: values  # noqa: E731
        for callback in self.callbacks:
            if callback in overriding:
                getattr(callback, hook)(last, logs())
            else:
                callback._after_batches(phase, last, count, logs)

    def _after_last_batch(self) -> None:
        for callback in self.callbacks:
            callback._after_last_batch()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for callback in self.callbacks:
            callback._close()

    def _overriding(self, hook: str) -> list[Callback]:
        if hook not in self._overriders:
            names = hook, hook.replace("_train_", "_")
            self._overriders[hook] = [c for c in self.callbacks if any(_overrides(c, name) for name in names)]
        return self._overriders[hook]


def _overrides(callback: Callback, hook: str) -> bool:
    return getattr(getattr(callback, hook), "__func__", None) is not getattr(Callback, hook)


def _flatten(callbacks: Any) -> Iterator[Callback]:
    for callback in tree.flatten(callbacks):
        if isinstance(callback, CallbackList):
            yield from callback.callbacks
        elif isinstance(callback, Callback):
            yield callback
        elif callback is not None:
            raise TypeError(
                f"`callbacks` must hold instances of `mila.callbacks.Callback`, but got {callback!r}. "
                "Call a class to make one, or wrap a function in `LambdaCallback`."
            )

"""Several callbacks as one."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import wraps
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from mila import tree
from mila.backend.core import ranks
from mila.callbacks.backup import BackupAndRestore
from mila.callbacks.callback import Callback, Follower, Reporter
from mila.callbacks.history import History
from mila.callbacks.progress import ProgbarLogger
from mila.layers.hooks import require_none_overridden

if TYPE_CHECKING:
    from mila.training.trainer import Trainer

Callbacks: TypeAlias = Callback | Sequence[Callback | None] | None


def _to_each(hook: str, arguments: int = 0) -> Callable[..., None]:
    """A method that passes a hook on, with this many arguments before the logs, which all callbacks share."""

    @wraps(getattr(Callback, hook))
    def call(self: CallbackList, *args: Any, **kwargs: Any) -> None:
        logs = args[arguments] if len(args) > arguments else kwargs.pop("logs", None)
        logs = {} if logs is None else logs
        leading = *args[:arguments], *kwargs.values()  # The epoch or the batch, by position or by name.
        for callback in self.callbacks:
            getattr(callback, hook)(*leading, logs)

    return call


class CallbackList(Callback):
    """Calls each of its callbacks in turn, for a training loop of your own. `params` go to their `set_params`."""

    def __init__(
        self,
        callbacks: Callbacks = None,
        add_history: bool = False,
        add_progbar: bool = False,
        model: Trainer | None = None,
        **params: Any,
    ) -> None:
        self.callbacks: list[Callback] = list(_flatten(callbacks))
        for wanted, kind in ((add_progbar, ProgbarLogger), (add_history, History)):
            if wanted and not any(isinstance(callback, kind) for callback in self.callbacks):
                self.callbacks.append(kind())
        if ranks.world.rank:
            self.callbacks = [callback for callback in self.callbacks if not isinstance(callback, Reporter)]
        # A backup must hold what the others have done at the same moment, and restore it after they have reset.
        self.callbacks.sort(key=lambda callback: isinstance(callback, BackupAndRestore))
        if model is not None:
            self.set_model(model)
        if params:
            self.set_params(params)

    def append(self, callback: Callback) -> None:
        self.callbacks.append(callback)

    def set_model(self, model: Trainer) -> None:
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

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for callback in self.callbacks:
            if isinstance(callback, Follower):
                callback.after_run()


def _flatten(callbacks: Callbacks) -> Iterator[Callback]:
    for callback in tree.flatten(callbacks):
        if isinstance(callback, CallbackList):
            yield from callback.callbacks
        elif isinstance(callback, Callback):
            require_none_overridden(type(callback), instead="on_epoch_end")
            yield callback
        elif callback is not None:
            raise TypeError(
                f"`callbacks` must hold instances of `mila.callbacks.Callback`, but got {callback!r}. "
                "Call a class to make one, or wrap a function in `LambdaCallback`."
            )

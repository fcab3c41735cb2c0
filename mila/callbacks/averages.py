"""Evaluating with the moving averages of the weights."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from mila.callbacks.callback import Follower, Logs
from mila.optimizers import Optimizer
from mila.optimizers.state import master_of

if TYPE_CHECKING:
    from mila.training.fitting import Fit


class SwapEMAWeights(Follower):
    """Gives the model its optimizer's moving averages as weights while it validates, evaluates or predicts.

    With `swap_on_epoch`, it also has them between epochs, for a `ModelCheckpoint` that comes later in the list.
    """

    remembered = ("_trained",)

    def __init__(self, swap_on_epoch: bool = False) -> None:
        self.swap_on_epoch = swap_on_epoch
        self._trained: list[NDArray[Any]] | None = None
        """The weights that training goes on from, while the averages have their place."""

    def _averaging_optimizer(self) -> Optimizer:
        optimizer: Optimizer = self.model.optimizer
        if not getattr(optimizer, "use_ema", False):
            raise ValueError(
                "SwapEMAWeights has no averages to use. Compile with an optimizer that has `use_ema=True`."
            )
        return optimizer

    def before_fit(self, fit: Fit) -> None:
        super().before_fit(fit)
        self._averaging_optimizer()

    def _use_averages(self, logs: Logs | None = None) -> None:
        if self._trained is None:
            optimizer = self._averaging_optimizer()
            weights = optimizer.mila_state.weights
            self._trained = [master_of(weight).numpy() for weight in weights]
            optimizer.finalize_variable_values(weights)

    def _use_trained(self, logs: Logs | None = None) -> None:
        if self._trained is not None:
            for weight, value in zip(self._averaging_optimizer().mila_state.weights, self._trained, strict=True):
                master_of(weight).assign(value)
            self._trained = None

    on_test_begin = on_predict_begin = _use_averages
    on_test_end = on_predict_end = _use_trained

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self._use_trained()

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        if self.swap_on_epoch:
            self._use_averages()

    def on_train_end(self, logs: Logs | None = None) -> None:
        """`fit` has left the averages in the model for good."""
        self._trained = None

    def after_run(self) -> None:
        super().after_run()
        self._use_trained()

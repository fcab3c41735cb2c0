"""The state of a model's metrics, which the calls on that model take turns to use."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from mila.callbacks.callback import Logs
from mila.compiler.function import Function
from mila.graph import Variable
from mila.training import logs, running
from mila.training.own_logs import Averages

if TYPE_CHECKING:
    from mila.training.steps import Steps


class Caller:
    """Stands for one `fit`, `evaluate` or call on a batch, to which its faults and its metrics' sums belong."""

    def __init__(self) -> None:
        self.set_aside: list[tuple[Variable, NDArray[Any]]] = []
        """Its sums, while another call on the same model, in a callback or another thread, uses the metrics."""


class Sums:
    """All that an epoch's logs are computed from: the metrics, and the averages of what a user's step logs."""

    def __init__(self, steps: Steps) -> None:
        self._steps, self._model = steps, steps.model
        self.averages = Averages(name="averages")
        self.names: list[str] = []
        """Those of the metrics' results, once they have been read. One metric may give several."""
        self._user: Caller | None = None
        """Whose sums the metrics hold."""

    @property
    def variables(self) -> list[Variable]:
        return [*self._model.metrics_variables, *self.averages.variables]

    def begin(self, caller: Caller) -> None:
        """Starts the call's sums from zero."""
        caller.set_aside = []
        with self.serving(caller):
            self._run(self._reset)

    def end(self, caller: Caller) -> None:
        """The metrics keep its results, until another call needs them."""
        if self._user is caller:
            self._user = None

    @contextmanager
    def serving(self, caller: Caller) -> Iterator[None]:
        """In the block, the metrics hold this call's sums."""
        with self._steps.context.lock:
            if self._user is not caller:
                self._hand_to(caller)
            yield

    def read(self, caller: Caller) -> Logs:
        """The metrics' results for this call."""
        with self.serving(caller):
            packed, layout = self._run(self._results)
        values: Logs = layout.unpack(packed)
        return values

    def _hand_to(self, caller: Caller) -> None:
        if self._user is not None:
            self._user.set_aside = [(variable, variable.numpy()) for variable in self.variables]
        self._user = caller
        if caller.set_aside:
            self._run(self._reset)  # The other call may have made more variables.
        while caller.set_aside:
            variable, value = caller.set_aside.pop()
            variable.assign(value)

    def _run(self, function: Function) -> Any:
        if self._model.run_eagerly:
            plain = function.__wrapped__  # type: ignore[attr-defined]
            return running.to_host(running.eagerly(self._steps.context, lambda _: plain(), None))
        compiled, _ = function.prepare()
        program = compiled.program
        return compiled.pack(program.run_to_host(()) if program.graph.outputs else program.run(()))

    @cached_property
    def _reset(self) -> Function:
        def reset() -> None:
            self._model.reset_metrics()
            self.averages.reset_state()

        return Function(reset, self._steps.context)

    @cached_property
    def _results(self) -> Function:
        def results() -> tuple[Any, logs.Layout]:
            packed, layout = logs.pack(self._model.get_metrics_result())
            self.names = list(layout.entries)
            return packed, layout

        return Function(results, self._steps.context)

"""A model's steps as programs."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from mila import ops
from mila.backend.core import DeviceContext, ranks
from mila.backend.core.faults import NotFiniteError
from mila.callbacks import metric_names
from mila.callbacks.callback import LogReader, Logs
from mila.compiler import passes
from mila.compiler.function import Compiled, Function
from mila.compiler.origin import find_origin
from mila.data.packing import Arrays, Predictions, map_masked
from mila.data.shares import Seat, cut, require_same
from mila.data.source import Batches
from mila.graph import Readable, Tensor, Variable, faults, sharing
from mila.graph.scope import scoped
from mila.graph.sharing import Share
from mila.graph.variable import context_for
from mila.layers.masks import with_mask
from mila.layers.weights import require_all_held
from mila.losses.inputs import rows_of
from mila.registry import is_own
from mila.training import diagnosis, logs, replicas, running
from mila.training.objective import Objective
from mila.training.own_logs import Origins
from mila.training.pooling import Pool
from mila.training.rules import Rules
from mila.training.sums import Caller, Sums

if TYPE_CHECKING:
    from mila.training.trainer import Trainer

_Packed: TypeAlias = tuple[Tensor | None, logs.Layout | None]
"""The logs that a step gives. A built-in one has no layout, since it leaves them in the metrics."""


class Steps:
    """The programs of one model, made when first needed. A pickle or a copy starts without them."""

    def __init__(self, model: Trainer, objective: Objective | None) -> None:
        self.model, self.objective = model, objective
        self.sums = Sums(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Steps, (self.model, self.objective)

    @cached_property
    def context(self) -> DeviceContext:
        return context_for(self.model.variables)

    @cached_property
    def train(self) -> ModelStep:
        return ModelStep(self, "train_step")

    @cached_property
    def test(self) -> ModelStep:
        return ModelStep(self, "test_step")

    def predict(self, data: Arrays) -> Predictions:
        """The outputs for one batch."""
        if self.model.run_eagerly:
            outputs: Predictions = running.to_host(running.eagerly(self.context, self.model.predict_step, data))
        else:
            compiled, inputs = running.prepare(self._predict, data)
            outputs = compiled.pack(compiled.program.run_to_host(inputs))
        return outputs

    @cached_property
    def _predict(self) -> Function:
        return Function(lambda data: self.model.predict_step(data), self.context)


class _Logged(NamedTuple):
    values: Logs
    averaged: list[str]
    """The names of those that are averaged over the epoch."""
    of_batch: Logs
    """The others that come from this batch alone."""


class ModelStep:
    """`train_step` or `test_step`. The built-in ones only update the metrics: results are computed when read."""

    def __init__(self, steps: Steps, method: str) -> None:
        self._model, self._method, self._objective = steps.model, method, steps.objective
        self._context, self._sums = steps.context, steps.sums
        self._function = Function(self._call, steps.context)
        self._has_built_eagerly = self._has_warned = False
        self._taken = Variable(0, dtype="int32", trainable=False, name="steps_taken")
        self.names: list[str] = []
        """The names in the logs, if the step is the user's."""
        self._averaged_by_metrics: set[str] = set()
        """Those under which it logs one batch's value, and also updates a metric."""
        self._rules = Rules(
            steps.model, method, steps.context, lambda data: self._on_own_rows(data).of_batch, self._drop_programs
        )

    @property
    def is_builtin(self) -> bool:
        return is_own(getattr(self._model, self._method)) and is_own(self._model.compute_metrics)

    @property
    def is_built(self) -> bool:
        return self._has_built_eagerly if self._model.run_eagerly else self._function.has_program

    @property
    def taken(self) -> int:
        """How many training steps have ended. After a fault, the device skips those that were enqueued."""
        return int(self._taken)

    def build(self, data: Any) -> None:
        """Makes the weights, the optimizer's state and the metrics, and computes no step."""
        if not self._model.run_eagerly:
            self.prepare(*cut(data, Seat.own()))
            return
        if self.is_builtin:
            caller = Caller()
            with self._sums.serving(caller):
                running.eagerly(self._context, self._build_eagerly, data)
                self._sums.end(caller)
        self._has_built_eagerly = True

    def prepare(self, data: Any, share: Share | None = None) -> tuple[Compiled, list[Any]]:
        compiled, inputs = running.prepare(self._function, data, share)
        if compiled.is_settled and self._rules.are_due(share):
            self._rules.find(running.specs_of(data), share)
            compiled, inputs = running.prepare(self._function, data, share)
            self._rules.hold = compiled.reads.hold
        return compiled, inputs

    def run(self, batches: Batches, caller: Caller) -> LogReader:
        """Enqueues the step on each batch. What it returns reads the logs of the last, until the next run."""
        if (share := batches.share) is not None:
            require_same(f"running `{self._method}` on {share.batch} rows", batches.checksum)
        with self._sums.serving(caller):
            if self._model.run_eagerly:
                packed, layout = self._run_eagerly(batches.data, share)
            else:
                packed, layout = self._run_programs(batches, caller)
        return partial(self._sums.read, caller) if layout is None else partial(_read, packed, layout)

    def run_alone(self, data: Any) -> Logs:
        """The logs of this one batch."""
        caller = Caller()
        with ranks.world.together():
            if not self.is_built:
                self.build(data)
                replicas.align(self._model, self._context)
            try:
                self._sums.begin(caller)
                read = self.run(Batches.cut_from(data, Seat.own()), caller)
                self._context.raise_fault(caller)
                values = read()
            except NotFiniteError as error:
                raise self.explained(error, "The step", data) from None
            finally:
                self._sums.end(caller)
        self._has_warned = self._has_warned or diagnosis.warn_of_loss(values.get("loss"))
        return values

    def final_logs(self, last: LogReader, caller: Caller) -> Logs:
        """Those of an epoch, from those of its last step."""
        if not self._averaged_by_metrics:
            return last()
        results = self._sums.read(caller)
        return {name: results[name] if name in self._averaged_by_metrics else x for name, x in last().items()}

    def explained(
        self, error: NotFiniteError, where: str, data: Any, rows: Sequence[int] | None = None
    ) -> NotFiniteError:
        """The error again, with what running the step once more shows. One rank cannot do that alone."""
        origin = None
        if data is not None and not self._model.run_eagerly and ranks.world.size == 1:
            with passes.without("regions"), suppress(MemoryError):  # A region may span several layers.
                compiled, inputs = self.prepare(*cut(data, Seat.own()))
                origin = find_origin(compiled.program, inputs)
        return NotFiniteError(diagnosis.explain(str(error), where, data, rows, origin))

    def _run_programs(self, batches: Batches, caller: Caller) -> _Packed:
        left, feed = batches.length, batches.feed
        while left:
            compiled, inputs = self.prepare(batches.data, batches.share)
            program = compiled.program
            times = left if compiled.is_settled else 1
            outputs = program.run(inputs, caller) if feed is None else program.run_fed(feed, times, caller)
            left -= times
        result: _Packed = compiled.pack(outputs)
        return result

    def _run_eagerly(self, data: Any, share: Share | None) -> _Packed:
        self._rules.before_eager_step(running.specs_of(data), share, self.is_builtin)
        return running.eagerly(self._context, partial(self._call, share=share), data)

    def _build_eagerly(self, data: Any) -> None:
        """The step may not be traceable. Evaluating a batch builds the same things, and leaves the weights alone."""
        assert self._objective is not None
        kept = [(variable, variable.numpy()) for variable in self._model.non_trainable_variables]
        self._objective.test(self._model, map_masked(with_mask, data))
        for variable, value in kept:
            variable.assign(value)

    def _drop_programs(self) -> None:
        """They would pool the step's changes in the wrong way."""
        self._function = Function(self._call, self._context)

    def _call(self, data: Any, share: Share | None) -> _Packed:
        pool = Pool(share, self._rules.by_variable)
        with pool.step():
            result, averaged, _ = self._on_own_rows(data)
        if self._method == "train_step":
            require_all_held(self._model)
            self._taken.assign_add(1)
        if self.is_builtin:
            return None, None
        result = pool.updated(result | {name: self._sums.averages.by_name[name].result() for name in averaged})
        packed, layout = logs.pack(result)
        self.names = list(layout.entries)
        with scoped(share=share):
            return (None if packed is None else sharing.mean(packed)), layout

    def _on_own_rows(self, data: Any) -> _Logged:
        data, trains = map_masked(with_mask, data), self._method == "train_step"
        with scoped(trains=trains):
            step = getattr(self._model, self._method)
            logged = _Logged(step(data), [], {}) if self.is_builtin else self._own_step(data)
            if trains and isinstance(loss := logged.values.get("loss"), Readable):
                faults.require_finite([("The loss", ops.convert_to_tensor(loss))])
        return logged

    def _own_step(self, data: Any) -> _Logged:
        model, origins = self._model, Origins(data)
        with origins.observed():
            result = logs.flatten(getattr(model, self._method)(data))
        averaged = self._sums.averages.update(result, origins, rows_of(data))
        metrics = metric_names.by_name(model.metrics)
        self._averaged_by_metrics = {
            name for name in result.keys() & metrics.keys() if origins.has_changed(metrics[name].variables)
        }
        of_batch = {name: x for name, x in result.items() if name not in averaged and origins.is_of_one_batch(x)}
        return _Logged(result, averaged, of_batch)


def _read(packed: Tensor | None, layout: logs.Layout) -> Logs:
    return layout.unpack(None if packed is None else packed.numpy())

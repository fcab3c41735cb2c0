"""A model's steps as programs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from mila import dtypes, ops, tree
from mila.backend.core import ranks
from mila.backend.core.buffer import Spec
from mila.backend.core.context import DeviceContext
from mila.backend.core.faults import NotFiniteError
from mila.backend.policy import device
from mila.callbacks.callback import LogReader, Logs
from mila.compiler.function import Compiled, Function
from mila.compiler.origin import find_origin
from mila.data.packing import unpack_x_y_sample_weight
from mila.data.shares import cut
from mila.data.source import Batches
from mila.graph import faults
from mila.graph.operators import Readable
from mila.graph.scope import scoped
from mila.graph.sharing import Share
from mila.graph.variable import Variable, context_for
from mila.losses.inputs import rows_of
from mila.training import diagnosis, logs, replicas
from mila.training.own_logs import Averages, Origins

if TYPE_CHECKING:
    from mila.training.compilable import Compilable


class Call:
    """Stands for one `fit`, `evaluate` or call on a batch, to which its faults and its metrics' sums belong."""

    def __init__(self) -> None:
        self.sums: list[tuple[Variable, Any]] = []
        """Kept here while another call on the same model, in a callback or another thread, uses the metrics."""


class Steps:
    """The programs of one model, made when first needed. A pickle or a copy starts without them."""

    def __init__(self, model: Compilable) -> None:
        self.model = model
        self.averages = Averages()
        self._user: Call | None = None
        """Whose sums the metrics hold."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Steps, (self.model,)

    @cached_property
    def context(self) -> DeviceContext:
        return context_for(self.model.variables)

    @cached_property
    def train(self) -> Step:
        return Step(self, "train_step")

    @cached_property
    def test(self) -> Step:
        return Step(self, "test_step")

    def predict(self, data: Any) -> Any:
        """The outputs for one batch, as arrays."""
        if self.model.run_eagerly:
            return _to_host(self.run_eagerly(self.model.predict_step, data))
        compiled, inputs = _prepare(self._predict, data)
        return compiled.pack(compiled.program.run_to_host(inputs))

    @property
    def sums(self) -> list[Variable]:
        """All that an epoch's logs are computed from."""
        averages = [variable for mean in self.averages.means.values() for variable in mean.variables]
        return [*self.model.metrics_variables, *averages]

    def begin(self, call: Call) -> None:
        """Starts the call's sums from zero."""
        call.sums = []
        with self.serving(call):
            self._run_on_metrics(self._reset)

    def end(self, call: Call) -> None:
        """The metrics keep its results, until another call needs them."""
        if self._user is call:
            self._user = None

    @contextmanager
    def serving(self, call: Call) -> Iterator[None]:
        """In the block, the metrics hold this call's sums."""
        with self.context.lock:
            if self._user is not call:
                if self._user is not None:
                    self._user.sums = [(variable, variable.numpy()) for variable in self.sums]
                self._user = call
                if call.sums:
                    self._run_on_metrics(self._reset)
                while call.sums:
                    variable, value = call.sums.pop()
                    variable.assign(value)
            yield

    def read_metrics(self, call: Call) -> Logs:
        with self.serving(call):
            packed, layout = self._run_on_metrics(self._results)
        values: Logs = layout.unpack(packed)
        return values

    def run_eagerly(self, step: Callable[[Any], Any], data: Any) -> Any:
        with self.context.lock, device(self.context.name):
            return step(tree.map_structure(lambda x: None if x is None else ops.convert_to_tensor(x, x.dtype), data))

    def _run_on_metrics(self, function: Function) -> Any:
        if self.model.run_eagerly:
            return _to_host(self.run_eagerly(lambda _: function.__wrapped__(), None))  # type: ignore[attr-defined]
        compiled, _ = function.prepare()
        program = compiled.program
        return compiled.pack(program.run_to_host(()) if program.graph.outputs else program.run(()))

    @cached_property
    def _predict(self) -> Function:
        return Function(lambda data: self.model.predict_step(data), self.context)

    @cached_property
    def _reset(self) -> Function:
        def reset() -> None:
            self.model.reset_metrics()
            for mean in self.averages.means.values():
                mean.reset_state()

        return Function(reset, self.context)

    @cached_property
    def _results(self) -> Function:
        return Function(lambda: logs.pack(self.model.get_metrics_result()), self.context)


class Step:
    """`train_step` or `test_step`. The built-in ones only update the metrics: results are computed when read."""

    def __init__(self, steps: Steps, method: str) -> None:
        self._steps, self._method = steps, method
        self._function = Function(self._call, steps.context)
        self._has_built_eagerly = self.has_warned = False
        self._taken = Variable(0, dtype="int32", trainable=False, name="steps_taken")
        self.names: list[str] = []
        """The names in the logs, if the step is the user's."""
        self._averaged_by_metrics: set[str] = set()
        """Those under which it logs one batch's value, and also updates a metric."""

    @property
    def is_builtin(self) -> bool:
        return not any(self._steps.model._is_overridden(name) for name in (self._method, "compute_metrics"))

    @property
    def is_built(self) -> bool:
        return self._has_built_eagerly if self._steps.model.run_eagerly else self._function.has_program

    @property
    def taken(self) -> int:
        """How many training steps have ended. After a fault, the device skips those that were enqueued."""
        return int(self._taken)

    def build(self, data: Any) -> None:
        """Makes the weights, the optimizer's state and the metrics, and computes no step."""
        model = self._steps.model
        if not model.run_eagerly:
            self.prepare(*cut(data))
        else:
            if self.is_builtin:
                with self._steps.serving(building := Call()):
                    self._steps.run_eagerly(self._build_eagerly, data)
                    self._steps.end(building)
            self._has_built_eagerly = True

    def prepare(self, data: Any, share: Share | None = None) -> tuple[Compiled, list[Any]]:
        return _prepare(self._function, data, share)

    def run(self, batches: Batches, call: Call) -> LogReader:
        """Enqueues the step on each batch. What it returns reads the logs of the last, until the next run."""
        data, share = cut(batches.data) if batches.share is None else (batches.data, batches.share)
        if share is not None:
            ranks.world.least(f"running `{self._method}` on {share.batch} rows")
        with self._steps.serving(call):
            if self._steps.model.run_eagerly:
                packed, layout = self._steps.run_eagerly(partial(self._call, share=share), data)
            else:
                packed, layout = self._run_programs(data, share, batches, call)
        return partial(self._steps.read_metrics, call) if layout is None else partial(_read, packed, layout)

    def run_alone(self, data: Any) -> Logs:
        """The logs of this one batch."""
        steps, call = self._steps, Call()
        with ranks.world.together():
            if not self.is_built:
                self.build(data)
                replicas.align(steps.model)
            try:
                steps.begin(call)
                read = self.run(Batches(data), call)
                steps.context.raise_fault(call)
                return read()
            except NotFiniteError as error:
                raise self.explained(error, "The step", data) from None
            finally:
                steps.end(call)

    def final_logs(self, last: LogReader, call: Call) -> Logs:
        if not self._averaged_by_metrics:
            return last()
        results = self._steps.read_metrics(call)
        return {name: results[name] if name in self._averaged_by_metrics else x for name, x in last().items()}

    def explained(self, error: NotFiniteError, where: str, data: Any, rows: Any = None) -> NotFiniteError:
        """The error again, with what running the step once more shows. One rank cannot do that alone."""
        origin = None
        if data is not None and not self._steps.model.run_eagerly and ranks.world.size == 1:
            compiled, inputs = self.prepare(*cut(data))
            origin = find_origin(compiled.program, inputs)
        return NotFiniteError(diagnosis.explain(str(error), where, data, rows, origin))

    def _run_programs(self, data: Any, share: Share | None, batches: Batches, call: Call) -> Any:
        left = batches.length
        while left:
            compiled, inputs = self.prepare(data, share)
            program, times = compiled.program, left if compiled.is_settled else 1
            outputs = program.run(inputs, call) if batches.feed is None else program.run_fed(batches.feed, times, call)
            left -= times
        return compiled.pack(outputs)

    def _build_eagerly(self, data: Any) -> None:
        """The step may not be traceable. Evaluating a batch builds the same things, and leaves the weights alone."""
        model = self._steps.model
        x, y, sample_weight = unpack_x_y_sample_weight(data)
        kept = [(variable, variable.numpy()) for variable in model.non_trainable_variables]
        y_pred = model(x, training=False)
        model._tracked_loss(x, y, y_pred, sample_weight, training=False)
        model.compute_metrics(x, y, y_pred, sample_weight)
        for variable, value in kept:
            variable.assign(value)

    def _call(self, data: Any, share: Share | None) -> tuple[Any, logs.Layout | None]:
        model, trains = self._steps.model, self._method == "train_step"
        with replicas.sharing_a_batch(share), scoped(trains=trains):
            result, averaged = (getattr(model, self._method)(data), []) if self.is_builtin else self._own_step(data)
            if trains and isinstance(loss := result.get("loss"), Readable):
                faults.require_finite([("The loss", ops.convert_to_tensor(loss))])
        if trains:
            model._require_all_held()
            self._taken.assign_add(1)
        if self.is_builtin:
            return None, None
        packed, layout = logs.pack(result | {name: self._steps.averages.means[name].result() for name in averaged})
        self.names = list(layout.entries)
        return replicas.mean_logs(packed, share), layout

    def _own_step(self, data: Any) -> tuple[Logs, list[str]]:
        """Its logs, and the names of those that need averaging."""
        model, origins = self._steps.model, Origins(data)
        with origins.observed():
            result = logs.flatten(getattr(model, self._method)(data))
        averaged = self._steps.averages.update(result, origins, rows_of(data))
        metrics = model._metrics_by_name()
        running = {name for name in result if name in metrics and origins.has_changed(metrics[name].variables)}
        self._averaged_by_metrics = running
        return result, averaged


def _prepare(function: Function, data: Any, *settings: Any) -> tuple[Compiled, list[Any]]:
    """The program for a batch, and its inputs. Their dtypes are settled: given as arrays, int64 would be narrowed."""
    compiled, _ = function.prepare(tree.map_structure(_spec, data), *settings)
    return compiled, [leaf for leaf in tree.flatten(data) if leaf is not None]


def _spec(leaf: Any) -> Any:
    return Spec(leaf.shape, dtypes.standardize(leaf.dtype)) if isinstance(leaf, np.ndarray) else leaf


def _to_host(nested: Any) -> Any:
    return tree.map_structure(lambda x: x.numpy() if isinstance(x, Readable) else x, nested)


def _read(packed: Any, layout: logs.Layout) -> Logs:
    return layout.unpack(None if packed is None else packed.numpy())

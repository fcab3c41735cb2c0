"""A model's steps as programs."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from mila import dtypes, ops, tree
from mila.backend import ranks
from mila.backend.buffer import Spec
from mila.backend.context import DeviceContext
from mila.backend.policy import device
from mila.callbacks.callback import LogReader, Logs
from mila.data.packing import unpack_x_y_sample_weight
from mila.data.shares import cut
from mila.data.source import Batches
from mila.graph.function import Compiled, Function
from mila.graph.operators import Readable
from mila.graph.sharing import Share
from mila.graph.trace import assume
from mila.graph.variable import context_for
from mila.training import logs, replicas

if TYPE_CHECKING:
    from mila.training.compilable import Compilable


class Steps:
    """The programs of one model, made when first needed. A pickle or a copy starts without them."""

    def __init__(self, model: Compilable) -> None:
        self.model = model
        self.metric_state: tuple[int, ...] = ()
        """Changes when a trace makes new metrics, and so outdates the programs that reset and read them."""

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

    def reset_metrics(self) -> None:
        self._run_on_metrics(self._reset)

    def read_metrics(self) -> Logs:
        packed, layout = self._run_on_metrics(self._results)
        values: Logs = layout.unpack(packed)
        return values

    def run_eagerly(self, step: Callable[[Any], Any], data: Any) -> Any:
        with self.context.lock, device(self.context.name):
            return step(tree.map_structure(lambda x: None if x is None else ops.convert_to_tensor(x, x.dtype), data))

    def _run_on_metrics(self, work: _OnMetrics) -> Any:
        if self.model.run_eagerly:
            return _to_host(self.run_eagerly(lambda _: work.python(), None))
        compiled = work.compiled(self)
        if compiled.program.graph.outputs:
            return compiled.pack(compiled.program.run_to_host(()))
        return compiled.pack(compiled.program.run(()))

    @cached_property
    def _predict(self) -> Function:
        return Function(lambda data: self.model.predict_step(data), self.context)

    @cached_property
    def _reset(self) -> _OnMetrics:
        return _OnMetrics(lambda: self.model.reset_metrics())

    @cached_property
    def _results(self) -> _OnMetrics:
        return _OnMetrics(lambda: logs.pack(self.model.get_metrics_result()))


class _OnMetrics:
    """A function of the metrics' state alone."""

    def __init__(self, python: Callable[[], Any]) -> None:
        self.python = python
        self._compiled: Compiled | None = None

    def compiled(self, steps: Steps) -> Compiled:
        def traced() -> Any:
            assume(steps, "metric_state")
            return self.python()

        if self._compiled is None or not self._compiled.is_current():
            self._compiled, _ = Function(traced, steps.context).prepare()
        return self._compiled


class Step:
    """`train_step` or `test_step`. The built-in ones only update the metrics: results are computed when read."""

    def __init__(self, steps: Steps, method: str) -> None:
        self._steps, self._method = steps, method
        self._function = Function(self._trace, steps.context)
        self.is_built = self.has_warned = False
        self.names: list[str] = []
        """The names in the logs, if the step is the user's."""

    @property
    def is_builtin(self) -> bool:
        return not any(self._steps.model._is_overridden(name) for name in (self._method, "compute_metrics"))

    def build(self, data: Any) -> None:
        """Makes the weights, the optimizer's state and the metrics, and computes no step."""
        model = self._steps.model
        if not model.run_eagerly:
            self.prepare(*cut(data))
        elif self.is_builtin:
            self._steps.run_eagerly(self._build_eagerly, data)
        if self.is_builtin and not model._is_overridden("compute_loss") and model._objective and model._objective.loss:
            model._objective.loss.check_labels(*unpack_x_y_sample_weight(data)[1:])
        self.is_built = True

    def prepare(self, data: Any, share: Share | None = None) -> tuple[Compiled, list[Any]]:
        return _prepare(self._function, data, share)

    def run(self, batches: Batches) -> LogReader:
        """Enqueues the step on each batch. What it returns reads the logs of the last, until the next run."""
        data, share = cut(batches.data) if batches.share is None else (batches.data, batches.share)
        if share is not None:
            ranks.world.least(f"running `{self._method}` on {share.batch} rows")
        if self._steps.model.run_eagerly:
            packed, layout = self._steps.run_eagerly(partial(self._call, share=share), data)
        else:
            compiled, inputs = self.prepare(data, share)
            program, feed = compiled.program, batches.feed
            packed, layout = compiled.pack(
                program.run(inputs) if feed is None else program.run_fed(feed, batches.length)
            )
        return self._steps.read_metrics if layout is None else partial(_read, packed, layout)

    def run_alone(self, data: Any) -> Logs:
        """The logs of this one batch."""
        with ranks.world.together():
            if not self.is_built:
                self.build(data)
                replicas.align(self._steps.model)
            self._steps.reset_metrics()
            read = self.run(Batches(data))
            self._steps.context.raise_fault()
            return read()

    def final_logs(self, last: LogReader) -> Logs:
        """A step of the user's may log its last batch's values under the names of the metrics that average them."""
        if self.is_builtin:
            return last()
        own, results = last(), self._steps.read_metrics()
        return results if results.keys() == own.keys() else own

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
        with replicas.sharing_a_batch(share):
            result = getattr(self._steps.model, self._method)(data)
        if self.is_builtin:
            return None, None
        packed, layout = logs.pack(result)
        self.names = list(layout.entries)
        return replicas.mean_logs(packed, share), layout

    def _trace(self, data: Any, share: Share | None) -> tuple[Any, logs.Layout | None]:
        assume(self._steps.model, "optimizer")
        result = self._call(data, share)
        self._steps.metric_state = tuple(map(id, self._steps.model.metrics_variables))
        return result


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

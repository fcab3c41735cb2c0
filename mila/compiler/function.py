"""`jit`: trace a function once for each kind of input, and replay it from then on."""

import functools
import inspect
import itertools
from collections.abc import Callable, Hashable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from mila import dtypes, tree
from mila.ambient import collector_paused
from mila.backend.core import DeviceContext, Spec
from mila.backend.policy import device
from mila.compiler import outdated, passes
from mila.compiler.program import Program
from mila.compiler.reads import Reads, Recorder, fingerprint
from mila.defaults import defaults
from mila.graph import Graph, Tensor, Trace, Variable, host_array
from mila.graph.scope import eager_context, interruptible, scope, scoped
from mila.graph.sites import FORWARD
from mila.graph.text import Lookup, Lookups, Spelled, Text, is_text
from mila.graph.trace import traced
from mila.graph.variable import context_for

MOST_PROGRAMS, MOST_BYTES = 512, 1 << 30
"""Of one function. Beyond either, it drops the programs that it has not run for longest."""
_MOST_UNSETTLED = 2
_OUTPUT = object()


@dataclass(eq=False)
class Compiled:
    """A program, how its outputs nest, and what must still hold for it to be right."""

    program: Program
    template: Any
    reads: Reads
    is_settled: bool
    """Otherwise its trace changed a value that it had read, so the next would differ, and it serves only one run."""

    def is_current(self) -> bool:
        return (self.is_settled or not self.program.has_run) and self.reads.hold()

    @property
    def lookups(self) -> tuple[Lookup, ...]:
        return tuple(self.program.graph.trace.lookups)

    def pack(self, outputs: list[Any]) -> Any:
        return packed(self.template, outputs)


def packed(template: Any, outputs: list[Any]) -> Any:
    """A traced function's result, with these values in the places of its tensors."""
    if template is _OUTPUT:
        return outputs[0]
    values = iter(outputs)

    def filled(leaf: Any) -> Any:
        if isinstance(leaf, Spelled):
            return leaf.spell(np.asarray(next(values)))
        return next(values) if leaf is _OUTPUT else leaf

    return tree.map_structure(filled, template)


def trace(function: Callable[..., Any], args: Any, kwargs: Any, unrolls: bool = False) -> tuple[Graph, Any]:
    """Calls the function with a stand-in for each `Spec` and text array. Gives the graph and how its result nests."""

    def call(recorded: Trace) -> Any:
        lookups, numbers = Lookups(list(filter(_is_text_array, tree.flatten((args, kwargs))))), itertools.count()

        def stand_in(x: Any) -> Any:
            if _is_text_array(x):
                return Text(x.shape, recorded, next(numbers), lookups)
            return recorded.input(x) if isinstance(x, Spec) else x

        given, named = tree.map_structure(stand_in, (args, kwargs))
        return tree.map_structure(_result, function(*given, **named))

    recorded, result = traced(call, unrolls)
    leaves = (leaf.ids if isinstance(leaf, Spelled) else leaf for leaf in tree.flatten(result))
    outputs = tuple(leaf for leaf in leaves if isinstance(leaf, Tensor))
    variables = [*recorded.stored, *recorded.writes]
    context = context_for(variables) if variables else eager_context()
    template = tree.map_structure(lambda leaf: _OUTPUT if isinstance(leaf, Tensor) else leaf, result)
    return Graph(recorded, context, tuple(recorded.nodes), outputs, recorded.writes), template


def _result(x: Any) -> Any:
    if isinstance(x, Text):
        raise ValueError("A traced function cannot return the strings that it was given. Keep them beside its result.")
    return x.value if isinstance(x, Variable) else x


class Function:
    """A function with a bounded cache of programs. It runs on the device of its variables, else on the policy's.

    Arrays and tensors among the arguments are the program's inputs. Any other argument is baked into it.
    """

    def __init__(self, function: Callable[..., Any], context: DeviceContext | None = None) -> None:
        copied = ("__dict__",) if inspect.isroutine(function) else ()  # A layer's would keep weights that it drops.
        functools.update_wrapper(self, function, updated=copied)
        self._function, self._context = function, context
        self._cache: dict[Hashable, list[Compiled]] = {}
        """In the order of their last use. Ctrl-C while a key is hashed would corrupt an `OrderedDict`."""
        self._shared_reads: Reads | None = None
        self._unsettled: list[Hashable] = []
        """For each of the latest traces that did not settle, the fingerprint of its graph if it may hold a time."""
        outdated.note(self)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if scope.trace is not None or scope.tapes or scope.stateless:
            return self._function(*args, **kwargs)
        compiled, inputs = self.prepare(*args, **kwargs)
        if scope.draws is not None and compiled.program.graph.writes:  # It may draw, and must do so by the element.
            return self._function(*args, **kwargs)
        outputs = compiled.program.run(inputs)
        if compiled.program.can_fault and not compiled.program.context.is_asynchronous:
            compiled.program.context.raise_fault()
        return compiled.pack(outputs)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    @property
    def has_program(self) -> bool:
        """Whether some trace of it still holds."""
        return any(variant.reads.hold() for variants in list(self._cache.values()) for variant in variants)

    def prepare(self, *args: Any, **kwargs: Any) -> tuple[Compiled, list[Any]]:
        """The program for these arguments, and its inputs. A `Spec` may stand for an array."""
        if scope.stateless:
            raise ValueError("`fit`, `evaluate` and `predict` cannot run inside a StatelessScope. Call the model.")
        leaves = [_as_argument(leaf) for leaf in tree.flatten((args, kwargs))]
        specs = [_spec(leaf) for leaf in leaves]
        context = self._context or eager_context()
        kinds = tuple(
            (spec.shape, spec.dtype) if spec else _baked(leaf) for leaf, spec in zip(leaves, specs, strict=True)
        )
        settings = context.settings(), defaults.read_by_ops(), passes.switched_off.get()
        key = tree.outline((args, kwargs)), kinds, context, settings
        inputs = [leaf for leaf, spec in zip(leaves, specs, strict=True) if spec]
        made = Lookups([leaf for leaf in leaves if _is_text_array(leaf)])

        def key_with_ids(lookups: tuple[Lookup, ...]) -> Hashable:
            """Texts of one shape may give ids of many. Any program for those texts tells how to find out."""
            return key, *((lookup, made[lookup].shape) for lookup in lookups)

        with context.lock:
            compiled = self._find(key)
            if compiled is not None and compiled.lookups:
                compiled = self._find(key_with_ids(compiled.lookups))
            if compiled is None:
                stand_ins = [spec or leaf for leaf, spec in zip(leaves, specs, strict=True)]
                compiled = self._compile(context, *tree.pack_sequence_as((args, kwargs), stand_ins))
                self._keep(key, compiled)
                if compiled.lookups:
                    self._keep(key_with_ids(compiled.lookups), compiled)
        return compiled, [*inputs, *(made[lookup] for lookup in compiled.lookups)]

    def _find(self, key: Hashable) -> Compiled | None:
        compiled = next((variant for variant in self._cache.get(key, ()) if variant.is_current()), None)
        if compiled is not None:
            self._cache[key] = self._cache.pop(key, [compiled])  # A worker may have dropped it meanwhile.
        return compiled

    def drop_outdated(self) -> bool:
        if self._shared_reads and not self._shared_reads.hold():
            self._shared_reads = None
        stale = [(kept, each) for kept in list(self._cache.values()) for each in kept if not each.reads.hold()]
        for kept, each in stale:
            kept.remove(each)
        return bool(stale)

    def _keep(self, key: Hashable, compiled: Compiled) -> None:
        self._cache[key] = [compiled, *self._cache.pop(key, [])[:3]]
        count = nbytes = 0
        for age, (kind, kept) in enumerate(reversed(list(self._cache.items()))):
            count, nbytes = count + len(kept), nbytes + sum(each.program.footprint for each in kept)
            if age and (count > MOST_PROGRAMS or nbytes > MOST_BYTES):
                self._cache.pop(kind, None)

    @interruptible
    def _compile(self, context: DeviceContext, args: Any, kwargs: Any) -> Compiled:
        shared = self._shared_reads if self._shared_reads and self._shared_reads.hold() else None
        recorder = Recorder(shared)
        plain = [x for x in tree.flatten((args, kwargs)) if not isinstance(x, Spec | np.ndarray)]
        policy = nullcontext() if context.is_private else device(context.name)
        afresh = scoped(autocast=None, owner=None, site=FORWARD, draws=None, is_aside=context.is_private)
        with policy, afresh, collector_paused():
            graph, template = recorder.record(lambda: trace(self._function, args, kwargs), self._function, *plain)
            form = (fingerprint(graph.nodes, graph.results), str(template)) if recorder.unrepeatable else None
            is_settled = self._settles(recorder, form)
            reads = recorder.reads(graph.trace)
            self._shared_reads = shared or (reads if is_settled else None)
            return Compiled(Program(passes.optimize(graph)), template, reads, is_settled)

    def _settles(self, recorder: Recorder, form: Hashable) -> bool:
        """Whether another trace would give the same graph. Code that could read a clock must show that it does."""
        by_chance = recorder.drawn_from()
        if form is not None and form not in self._unsettled:
            by_chance += recorder.unrepeatable
        changed = recorder.changed()
        if not by_chance and not changed:
            self._unsettled = []
            return True
        if len(self._unsettled) < _MOST_UNSETTLED:
            self._unsettled.append(form)
            return False
        raise ValueError(
            f"{by_chance[0]} gives the host's random numbers or time, which a traced function would repeat in every "
            "call. Draw from `mila.random`, pass the value in as data, or use `run_eagerly=True`."
            if by_chance
            else f"{changed[0]} changes in each call, but a traced function runs its Python only once. "
            "Keep that value in a `Variable`, or use `run_eagerly=True`."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Function, (self._function,)


def _is_text_array(x: object) -> bool:
    """A single string is a setting."""
    return isinstance(x, np.ndarray) and is_text(x)


def _as_argument(x: Any) -> Any:
    return host_array(x) if isinstance(x, np.ndarray | np.generic) and not is_text(x) else x


def _spec(leaf: Any) -> Spec | None:
    if isinstance(leaf, np.ndarray) and not is_text(leaf):
        return Spec(leaf.shape, dtypes.standardize(leaf.dtype))
    if isinstance(leaf, Tensor):
        return leaf.spec
    return leaf if isinstance(leaf, Spec) else None


def _baked(value: object) -> object:
    """A cache key for any other argument: numbers and strings by value, texts by shape, objects by identity."""
    if isinstance(value, np.ndarray):
        return value.shape, Text.dtype
    return (type(value), value) if isinstance(value, int | float | str | None) else _Identity(value)


class _Identity:
    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self.value is other.value

    def __hash__(self) -> int:
        return id(self.value)


def jit(function: Callable[..., Any]) -> Function:
    """Compiles a function of ops, as `fit` does its step.

    Python runs only while it is traced: once for each combination of input shapes and of non-array arguments, and again
    when an attribute, global or closure that it read has changed. Changes to variables take effect on every call.
    """
    return Function(function)

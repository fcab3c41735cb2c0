"""Eager work that comes again and again is replayed, if all of its Python is mila's, so that nobody can tell.

A replay has the very kernels of the eager ops, and so gives the same bits.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from mila import dtypes
from mila.backend.core import Spec
from mila.compiler import outdated, passes
from mila.compiler.function import packed, trace
from mila.compiler.program import Program
from mila.compiler.reads import Reads, Recorder
from mila.compiler.taped import Taped
from mila.defaults import defaults
from mila.graph import Tensor
from mila.graph.scope import eager_context, scope, scoped
from mila.registry import is_own

_EAGER_RUNS = 4
"""Making a program costs about as much as these."""
_MOST_KINDS = 64


class Habit(NamedTuple):
    run: Callable[[Sequence[Any]], list[Tensor]]
    template: Any
    reads: Reads

    def __call__(self, inputs: Sequence[Any]) -> Any:
        return packed(self.template, self.run(inputs))


class Habits:
    """Those of one layer or optimizer. A copy starts without any."""

    def __init__(self) -> None:
        self._kinds: dict[Hashable, Habit | int | None] = {}
        """For each kind of call, its habit, or how often it has come, or None if it cannot become one."""
        outdated.note(self)

    def find(
        self, kind: Hashable, inputs: Sequence[Any], stand_in: Callable[[], Callable[..., Any] | None]
    ) -> Habit | None:
        """`stand_in` gives a function of the inputs that does the same, or None. Where that raises, there is none."""
        context, counters = eager_context(), scope.draws and scope.draws.set_counters()
        settings = context, context.settings(), defaults.read_by_ops(), bool(scope.tapes), scope.trains, counters
        key = kind, settings, *[(x.shape, x.dtype, _context_of(x)) for x in inputs]
        found = self._kinds.get(key, 0)
        if isinstance(found, Habit):
            if found.reads.hold():
                return found
            found = 0
        if found is None:
            return None
        if len(self._kinds) >= _MOST_KINDS and key not in self._kinds:
            self._kinds.pop(next(iter(self._kinds)), None)
        self._kinds[key] = made = found + 1 if found < _EAGER_RUNS else _formed(stand_in(), inputs)
        return made if isinstance(made, Habit) else None

    def drop_outdated(self) -> bool:
        stale = [key for key, kept in list(self._kinds.items()) if isinstance(kept, Habit) and not kept.reads.hold()]
        for key in stale:
            self._kinds.pop(key, None)
        return bool(stale)

    def __reduce__(self) -> tuple[Any, ...]:
        return Habits, ()


def is_plainly_eager() -> bool:
    """Whether ops run at once, and nothing but tapes looks at them."""
    is_diverted = scope.trace or scope.observers or scope.stateless
    return not is_diverted and scope.share is None and scope.condition is None


def are_all_ours(objects: Iterable[object]) -> bool:
    """Whether their classes, and the functions in their attributes, are mila's."""
    members = (member for each in objects for member in (type(each), *vars(each).values()))
    return all(is_own(member) for member in members if callable(member))


def _context_of(x: object) -> object:
    return x.context if isinstance(x, Tensor) else None


def _formed(function: Callable[..., Any] | None, inputs: Sequence[Any]) -> Habit | None:
    if function is None:
        return None
    recorder, specs = Recorder(), [Spec(x.shape, dtypes.standardize(x.dtype)) for x in inputs]
    try:
        with scoped(autocast=None):
            graph, template = recorder.record(lambda: trace(function, specs, {}, unrolls=True))
            reads = recorder.reads(graph.trace)
            if any(_context_of(x) not in (None, graph.context) for x in inputs):
                return None
            return Habit(Taped(graph) if scope.tapes else Program(passes.lower(graph)).run_checked, template, reads)
    except Exception:  # Op by op, it works or raises as it always has.
        return None

"""`Recorder`: the Python values that a trace reads, and which of them it changes.

Watched objects report their attributes as they are read. An `Explorer` finds all else, before the code runs.
"""

from collections.abc import Callable, Hashable
from contextvars import ContextVar
from types import FrameType
from typing import Any, TypeVar

from mila.ambient import setting
from mila.compiler.reads import bytecode, values
from mila.compiler.reads.bytecode import Path
from mila.compiler.reads.explorer import Explorer
from mila.compiler.reads.values import Read, Reads
from mila.graph import Trace
from mila.graph.scope import scope
from mila.introspection import watching
from mila.introspection.authorship import is_plumbing
from mila.registry import is_own

T = TypeVar("T")

_host_functions: ContextVar[list[Any] | None] = ContextVar("those of the open trace", default=None)
_outermost: ContextVar["Recorder | None"] = ContextVar("the recorder of the whole trace", default=None)


def runs_in_each_step(*functions: Any) -> None:
    """The program will call these, and the trace does not. So what only they read is free to change."""
    if (noted := _host_functions.get()) is not None:
        noted += functions


class Recorder:
    """Serves one trace. What mila's own code changes in it, such as by building a layer, is done once and for all."""

    def __init__(self, earlier: Reads | None = None) -> None:
        """`earlier` are another trace's reads, which still hold. It shares those, and so need not note them again."""
        self._earlier, self._noted = earlier, frozenset() if earlier is None else earlier.plain
        self._plain: set[Hashable] = set()
        self._assigned: dict[Hashable, Read] = {}
        self._written: set[Hashable] = set()
        """A value that the trace sets before it reads it does not come from outside."""
        self._seen: dict[Hashable, Any] = {}
        """The owners are kept, so that no other object gets their ids."""
        self._explored: list[tuple[Any, str, Path, bool]] = []
        self._found = self._while_traced = Explorer()
        """All that the code may read, and the part of that which is not only read by functions of each step."""

    @property
    def unrepeatable(self) -> list[str]:
        return self._while_traced.unrepeatable

    @property
    def iterators(self) -> list[str]:
        return self._while_traced.iterators

    def record(self, trace: Callable[[], T], *roots: Any) -> T:
        """Calls `trace`. `roots` are the function that it traces, and that function's plain arguments."""
        for root in roots:
            self._found.follow(root, "an argument")
        host_functions: list[Any] = []
        with setting(_host_functions, host_functions), setting(_outermost, _outermost.get() or self):
            result = watching.listening(self._on_read, self._on_write, trace)
        if host_functions:
            self._while_traced = self._explored_without(host_functions, roots)
            runs_in_each_step(*host_functions)  # A loop's recorder tells that of the function around it.
        return result

    def _explored_without(self, functions: list[Any], roots: tuple[Any, ...]) -> Explorer:
        again = Explorer(skipped=functions)
        for root in roots:
            again.follow(root, "an argument")
        for attribute in self._explored:
            again.explore(*attribute)
        return again

    def changed(self) -> list[str]:
        """What the user's code has read and the trace has since changed."""
        return [name for name, read in self._found.named.values() if not read.holds()]

    def drawn_from(self) -> list[str]:
        return [name for name, read in self._found.generators.values() if not read.holds()]

    def moved(self) -> list[str]:
        """For a part of a trace: the changes that the rest of it can see, or that no second call may show."""
        whole = _outermost.get() or self
        lasting = whole._found.named.keys() | whole._found.filled.keys()
        reads = self._found.named | self._found.filled
        local = [name for key, (name, read) in reads.items() if key not in lasting and not read.holds()]
        tensors = [name for name, read in self._found.named.values() if read.has_other_tensors()]
        return local + tensors + self.drawn_from() + self.iterators

    def undo(self) -> None:
        """Takes back what `changed` names."""
        for _, read in self._found.named.values():
            if not read.holds():
                read.restore()

    def reads(self, trace: Trace) -> Reads:
        """With the values as they are now."""
        for variable in trace.stored:
            for name in variable.FOLLOWED:
                if (id(variable), name) not in self._noted:
                    self._note_assigned(variable, name)
                    self._plain.add((id(variable), name))
        assigned, polled = map(Read.renew, self._assigned.values()), map(Read.renew, self._while_traced.polled.values())
        return Reads(assigned, polled, self._plain, self._earlier)

    def _on_read(self, owner: Any, name: str, frame: FrameType) -> None:
        key = id(owner), name
        by_user = not is_plumbing(frame.f_globals.get("__name__")) and scope.trace is not None
        if (not by_user and (key in self._noted or key in self._seen)) or key in self._written:
            return
        read = self._note_assigned(owner, name)
        if scope.trace is None:
            return
        self._seen[key] = owner
        path = bytecode.path_at(frame.f_code, frame.f_lasti, name) if by_user else Path(name)
        if by_user:
            self._found.named.setdefault(key, (f"`{name}` of {type(owner).__name__}", read))
        elif is_own(type(owner)) and (is_own(read.value) or not callable(read.value)):
            self._plain.add(key)
        self._explored.append((owner, name, path, by_user))
        self._found.explore(owner, name, path, by_user)

    def _on_write(self, owner: Any, name: str, frame: FrameType) -> None:
        key = id(owner), name
        if scope.trace is None:
            self._found.named.pop(key, None)
        elif key not in self._assigned and not is_plumbing(frame.f_globals.get("__name__")):
            self._written.add(key)
            self._seen[key] = owner

    def _note_assigned(self, owner: Any, name: str) -> Read:
        if (key := (id(owner), name)) not in self._assigned:
            watching.watch(name)
            self._assigned[key] = Read(values.own_attribute, owner, name).renew()
        return self._assigned[key]

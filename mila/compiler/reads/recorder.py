"""Finds the Python values that a trace reads.

Watched objects report their attributes as they are read. All else is found from the code of the user's functions: each
path that starts at a global, a closure's variable or an object's `self` is followed before that function runs.
"""

import dataclasses
import inspect
from argparse import Namespace
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextvars import ContextVar
from functools import partial
from io import IOBase
from types import (
    BuiltinMethodType,
    CodeType,
    FrameType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, TypeVar

import numpy as np

from mila import watching
from mila.ambient import setting
from mila.authorship import is_plumbing, is_users
from mila.backend.core import Operation
from mila.compiler.reads import bytecode, chance, values
from mila.compiler.reads.bytecode import Key, Path
from mila.compiler.reads.values import MISSING, Read, Reads
from mila.graph import Trace
from mila.graph.scope import scope
from mila.registry import is_own
from mila.watching import Watched

T = TypeVar("T")

_CONTAINERS = (list, dict, set, deque)
_MOVING = (*_CONTAINERS, Iterator)
_ONLY_WRITING = ("append", "appendleft", "extend", "insert", "add", "update", "clear")
_OF_THE_SHAPE = ("shape", "ndim", "size", "dtype")
_DEEPEST = 8
"""How many objects deep a value is followed, once code has passed it on as a whole."""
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
        self._polled: dict[Hashable, Read] = {}
        self._users: dict[Hashable, tuple[str, Read]] = {}
        """The reads of the user's code, and how errors name them."""
        self._filled: dict[Hashable, tuple[str, Read]] = {}
        """The containers that it only adds to."""
        self._generators: dict[int, tuple[str, Read]] = {}
        self._written: set[Hashable] = set()
        """A value that the trace sets before it reads it does not come from outside."""
        self._seen: dict[Hashable, Any] = {}
        self.unrepeatable: list[str] = []
        """The clocks and unseeded generators that the code may have used."""
        self.iterators: list[str] = []
        """Those that it may have advanced, which cannot be seen."""
        self._explored: list[tuple[Any, str, Path, bool]] = []
        self._skipped_objects: set[int] = set()
        self._skipped_code: frozenset[CodeType] = frozenset()

    def record(self, trace: Callable[[], T], *roots: Any) -> T:
        """Calls `trace`. `roots` are the function that it traces, and that function's plain arguments."""
        for root in roots:
            self._follow(root, "an argument")
        host_functions: list[Any] = []
        with setting(_host_functions, host_functions), setting(_outermost, _outermost.get() or self):
            result = watching.listening(self._on_read, self._on_write, trace)
        if host_functions:
            self._leave_out(host_functions, roots)
            runs_in_each_step(*host_functions)  # A loop's recorder tells that of the function around it.
        return result

    def _leave_out(self, functions: list[Any], roots: tuple[Any, ...]) -> None:
        """Follows all paths again, but not into these functions."""
        again = Recorder()
        again._skipped_objects = set(map(id, functions))
        again._skipped_code = frozenset(f.__code__ for f in functions if isinstance(f, FunctionType | MethodType))
        for root in roots:
            again._follow(root, "an argument")
        for attribute in self._explored:
            again._explore(*attribute)
        self._polled, self.unrepeatable, self.iterators = again._polled, again.unrepeatable, again.iterators

    def changed(self) -> list[str]:
        """What the user's code has read and the trace has since changed."""
        return [name for name, read in self._users.values() if not read.holds()]

    def drawn_from(self) -> list[str]:
        return [name for name, read in self._generators.values() if not read.holds()]

    def moved(self) -> list[str]:
        """For a part of a trace: the changes that the rest of it can see, or that no second call may show."""
        whole = _outermost.get() or self
        lasting = whole._users.keys() | whole._filled.keys()
        reads = self._users | self._filled
        local = [name for key, (name, read) in reads.items() if key not in lasting and not read.holds()]
        tensors = [name for name, read in self._users.values() if read.has_other_tensors()]
        return local + tensors + self.drawn_from() + self.iterators

    def undo(self) -> None:
        """Takes back what `changed` names."""
        for _, read in self._users.values():
            if not read.holds():
                read.restore()

    def reads(self, trace: Trace) -> Reads:
        """With the values as they are now."""
        for variable in trace.stored:
            for name in variable.FOLLOWED:
                if (id(variable), name) not in self._noted:
                    self._note_assigned(variable, name)
                    self._plain.add((id(variable), name))
        assigned, polled = map(Read.renew, self._assigned.values()), map(Read.renew, self._polled.values())
        return Reads(assigned, polled, self._plain, self._earlier)

    # Watched objects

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
            self._users.setdefault(key, (f"`{name}` of {type(owner).__name__}", read))
        elif is_own(type(owner)) and (is_own(read.value) or not callable(read.value)):
            self._plain.add(key)
        self._explored.append((owner, name, path, by_user))
        self._explore(owner, name, path, by_user)

    def _explore(self, owner: Any, name: str, path: Path, by_user: bool) -> None:
        cls, where = type(owner), f"`{name}` of {type(owner).__name__}"
        if not is_own(cls):
            self._enter_methods(owner, "__call__")
        if (value := values.own_attribute(owner, name)) is MISSING:
            if not is_own(cls) and not self._enter_methods(owner, name):
                self._walk(self._poll(values.attribute, cls, name, where), path, where)
        elif by_user or callable(value):
            self._walk(value, path, where)
        elif isinstance(value, _CONTAINERS) and not name.startswith("_"):
            self._poll(values.contents, value, None, None)

    def _on_write(self, owner: Any, name: str, frame: FrameType) -> None:
        key = id(owner), name
        if scope.trace is None:
            self._users.pop(key, None)
        elif key not in self._assigned and not is_plumbing(frame.f_globals.get("__name__")):
            self._written.add(key)
            self._seen[key] = owner

    def _note_assigned(self, owner: Any, name: str) -> Read:
        if (key := (id(owner), name)) not in self._assigned:
            watching.watch(name)
            self._assigned[key] = Read(values.own_attribute, owner, name).renew()
        return self._assigned[key]

    # The user's code

    def _enter(self, function: FunctionType, self_: Any = None) -> None:
        """Follows the paths in a function that the trace may call."""
        if not self._is_new(function, self_):
            return
        self._follow(getattr(function, "__wrapped__", None), function.__qualname__)
        module = function.__globals__.get("__name__")
        is_part_of_a_model = isinstance(self_, Watched) and not is_plumbing(module)
        if not (is_part_of_a_model or is_users(module)):
            return
        code = function.__code__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        for path in bytecode.paths_in(code, self._skipped_code):
            where = f"`{path.root}{''.join(map(str, path.keys))}` in `{function.__qualname__}`"
            if path.is_global and path.root in function.__globals__:
                self._walk(self._poll(values.item, function.__globals__, path.root, where), path, where)
            elif not path.is_global and path.root in cells:
                self._walk(self._poll(values.cell_contents, cells[path.root], None, where), path, where)
            elif not path.is_global and self_ is not None and path.root in code.co_varnames[:1]:
                self._walk(self_, path, where)
        for default in (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()):
            self._follow(default, f"a default of `{function.__qualname__}`")

    def _enter_methods(self, owner: Any, name: str) -> bool:
        """Enters the method or property of this name, and those that `super()` reaches. Tells if there is one."""
        classes = owner.__mro__ if isinstance(owner, type) else type(owner).__mro__
        members = [vars(cls)[name] for cls in classes if name in vars(cls)]
        found = [f for member in members if isinstance(f := _function_of(member), FunctionType)]
        for function in found:
            self._enter(function, owner)
        return bool(found)

    def _walk(self, value: Any, path: Path, where: str) -> None:
        """Follows a path from the value of its root."""
        for key in path.keys:
            if isinstance(value, Watched):
                return
            if isinstance(value, _CONTAINERS) and not key.is_item and key.name in _ONLY_WRITING:
                self._filled.setdefault(id(value), (where, Read(values.length, value, None).renew()))
                return
            if isinstance(value, np.ndarray) and not key.is_item and key.name in _OF_THE_SHAPE:
                return
            if (reached := self._step(value, key, where)) is MISSING:
                break
            value = reached
        if path.is_used:
            self._follow(value, where)

    def _step(self, owner: Any, key: Key, where: str) -> Any:
        """What the key leads to: None for code, which is entered, and `MISSING` if all of `owner` is at stake."""
        if key.is_item:
            is_plain = isinstance(owner, Mapping | list | tuple) and isinstance(key.name, str | int)
            return self._poll(values.item, owner, key.name, where) if is_plain else MISSING
        if isinstance(owner, ModuleType):
            if is_users(owner.__name__):
                return self._poll(values.attribute, owner, key.name, where)
            return getattr(owner, key.name, None)
        static = inspect.getattr_static(owner, key.name, MISSING)
        is_code = hasattr(static, "__get__") and not isinstance(static, MemberDescriptorType)
        if not is_code or (key.name in getattr(owner, "__dict__", ()) and not isinstance(owner, type)):
            is_followed = _has_settings(owner) or isinstance(owner, dict) or hasattr(type(owner), "__getattr__")
            return self._poll(values.attribute, owner, key.name, where) if is_followed else MISSING
        if _has_settings(owner) and self._enter_methods(owner, key.name):
            return None
        return getattr(owner, key.name) if isinstance(owner, type) or key.name == "rvs" else MISSING

    def _follow(self, value: Any, where: str, depth: int = 0) -> None:
        """Takes all of a value as read, since the code has passed it on."""
        if value is None or isinstance(value, int | float | str | ModuleType) or depth > _DEEPEST:
            return
        if id(value) in self._skipped_objects:
            return
        within: tuple[Any, ...] = ()
        if isinstance(value, Watched):
            self._enter_methods(value, "__call__")
        elif (generator := chance.generator_behind(value)) is not None:
            self._generators.setdefault(id(generator), (where, Read(chance.state, generator, None).renew()))
        elif isinstance(value, Iterator) and not isinstance(value, IOBase) and not _has_settings(value):
            self.iterators.append(where)
        elif callable(value):
            self._follow_callable(value, where)
        elif isinstance(value, np.ndarray):
            self._poll(values.elements, value, None, where)
        elif not self._is_new(value):
            return
        elif isinstance(value, _CONTAINERS):
            within = self._poll(values.contents, value, None, where)
        elif isinstance(value, tuple):
            within = value[: values.LONGEST_CONTAINER]
        elif _has_settings(value):
            slots = [self._poll(values.attribute, value, name, where) for name in getattr(value, "__slots__", ())]
            within = (*slots, getattr(value, "__dict__", None))
        for inner in within:
            self._follow(inner, where, depth + 1)

    def _follow_callable(self, value: Any, where: str) -> None:
        if chance.is_unrepeatable(value):
            self.unrepeatable.append(where)
        elif isinstance(value, FunctionType):
            self._enter(value)
        elif isinstance(value, MethodType) and isinstance(value.__func__, FunctionType):
            self._enter(value.__func__, value.__self__)
            self._enter_methods(value.__self__, value.__name__)
        elif isinstance(value, BuiltinMethodType | MethodWrapperType) and isinstance(value.__self__, _MOVING):
            self._walk(value.__self__, Path(where, (Key(value.__name__),)), where)
        elif isinstance(value, partial):
            self._follow((value.func, value.args, value.keywords), where)
        elif isinstance(value, type):
            is_helper = _has_settings(value) and not issubclass(value, (Watched, Operation))
            for name in list(vars(value)) if is_helper else ():
                self._enter_methods(value, name)
        elif self._is_new(value):
            self._enter_methods(value, "__call__")
            self._follow(inspect.getattr_static(value, "__wrapped__", None), where)

    def _poll(self, look: Callable[[Any, Any], Any], owner: Any, key: Any, where: str | None) -> Any:
        if (identity := (look, id(owner), key)) not in self._polled:
            self._polled[identity] = Read(look, owner, key).renew()
        if where is not None:
            self._users.setdefault(identity, (where, self._polled[identity]))
        return self._polled[identity].value

    def _is_new(self, *objects: Any) -> bool:
        """They are kept, so that no other object gets their ids."""
        is_new = (key := tuple(map(id, objects))) not in self._seen
        self._seen[key] = objects
        return is_new


def _function_of(member: Any) -> Any:
    return member.fget if isinstance(member, property) else getattr(member, "__func__", member)


def _has_settings(owner: Any) -> bool:
    """Whether it is a namespace, or a class of the user's or an instance of one."""
    cls = owner if isinstance(owner, type) else type(owner)
    is_namespace = isinstance(owner, SimpleNamespace | Namespace) or dataclasses.is_dataclass(cls)
    return (is_namespace and not is_own(cls)) or is_users(cls.__module__)

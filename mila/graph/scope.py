"""What this thread is in the middle of."""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from mila.backend.core import DeviceContext
from mila.backend.policy import get_context, private_context
from mila.graph.sites import FORWARD

if TYPE_CHECKING:
    from mila.graph.sharing import Share
    from mila.graph.stateless import StatelessScope
    from mila.graph.tensor import Node, Tensor
    from mila.graph.trace import Trace
    from mila.graph.variable import Variable
    from mila.random.seeds import Draws

P = ParamSpec("P")
R = TypeVar("R")


class Tape:
    """Collects the nodes made while it is in `scope.tapes`. They carry its label, which outlives rewriting."""

    def __init__(self, label: object = None) -> None:
        self.label = label or object()
        self.nodes: list[Node] = []


class _Scope(threading.local):
    trace: Trace | None = None
    """Ops become nodes of this trace. Without one they run at once."""
    tapes: tuple[Tape, ...] = ()
    owner: str | None = None
    """The layer or loss that errors should name."""
    site = FORWARD
    autocast: str | None = None
    """The dtype in which a layer's `call` sees float variables."""
    condition: Tensor | None = None
    """Inside a branch of `ops.cond`, the boolean that says whether its writes count."""
    sizes_stand_in = False
    """The trace will be made general, so what an op does must not depend on how large a tensor is."""
    on_length: Callable[[dict[str, Any]], None] | None = None
    """Is given the globals of any code that calls `len` on a tensor."""
    share: Share | None = None
    """In a step whose batch the ranks share, this rank's part."""
    changed: dict[Variable, Tensor] = {}  # noqa: RUF012
    """In such a step, the earlier value of each variable that this rank has changed on its own."""
    stateless: StatelessScope | None = None
    """It takes the variables' reads and writes."""
    trains = False
    """In a training step, `assign` refuses a value that is not finite."""
    observers: tuple[Callable[[Node], None], ...] = ()
    """They are shown each new node, after it has run or joined the trace."""
    draws: Draws | None = None
    """While an element of a dataset is made, where its random numbers come from."""
    is_aside = False
    """Eager ops that meet no variable run on this thread's own CPU context."""


scope = _Scope()


class scoped:
    """Changes fields of `scope` inside a `with` block."""

    def __init__(self, **fields: Any) -> None:
        self.fields = fields

    def __enter__(self) -> None:
        self.previous = {name: getattr(scope, name) for name in self.fields}
        vars(scope).update(self.fields)

    def __exit__(self, *_: object) -> None:
        vars(scope).update(self.previous)


def eagerly() -> scoped:
    """Steps out of any trace, tape or branch, for work that happens once, such as making weights."""
    unset = dict.fromkeys(("trace", "autocast", "condition", "share", "stateless", "draws"))
    return scoped(**unset, tapes=(), trains=False, is_aside=False)


def eager_context() -> DeviceContext:
    """Where a new tensor goes, if nothing ties it to a device."""
    return private_context() if scope.is_aside else get_context()


def is_recorded() -> bool:
    """Whether a tape records the ops that are called now, or the loop or branch that they are in."""
    return bool(scope.tapes) or (scope.trace is not None and scope.trace.is_taped)


def require_unrolled(doing: str) -> None:
    """For what the body of a loop or a branch cannot do. Its function is then traced again, written out."""
    if scope.trace is not None and scope.trace.lineage:
        raise ValueError(f"{scope.owner or 'The function'} {doing}, which needs the loop around it to be unrolled.")


def interruptible(function: Callable[P, R]) -> Callable[P, R]:
    """Ctrl-C can land between a `with` block and its exit. This still leaves scope and context as they were."""

    @wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> R:
        fields = dict(vars(scope))
        try:
            return contextvars.copy_context().run(function, *args, **kwargs)
        except KeyboardInterrupt:
            vars(scope).clear()
            vars(scope).update(fields)
            raise

    return guarded

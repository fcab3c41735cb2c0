"""`remat` and `RematScope`: which calls the backward pass computes again, to spare the memory of their insides."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from types import MethodType
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar, cast

from mila import checks, tree
from mila.ambient import setting
from mila.graph import Tensor
from mila.graph.scope import scope, scoped
from mila.graph.sites import Stretch
from mila.layers.tracking import Tracked

if TYPE_CHECKING:
    from mila.layers.arguments import Arguments
    from mila.layers.layer import Layer

F = TypeVar("F", bound=Callable[..., Any])


class Rule(NamedTuple):
    mode: str | None = "full"
    output_size_threshold: int = 0
    layer_names: tuple[str, ...] = ()


for_new_layers: ContextVar[tuple[Rule, ...]] = ContextVar("rules of the open scopes", default=())
_of_caller: ContextVar[Rule | None] = ContextVar("rule of the layer that is being called", default=None)


class RematScope:
    """Layers that are made in the `with` block, and those within them, are computed again in the backward pass.

    `mode` is "full", "activations", "larger_than" (outputs of more than `output_size_threshold` elements),
    "list_of_layers" (those in `layer_names`), or None. Of nested layers, mila takes the parts that need least memory.
    """

    def __init__(
        self, mode: str | None = "full", output_size_threshold: int = 1024, layer_names: Sequence[str] | None = None
    ) -> None:
        self.mode = checks.one_of(self, "mode", mode, ("full", "activations", "larger_than", "list_of_layers", None))
        self.output_size_threshold = checks.integer(self, "output_size_threshold", output_size_threshold, least=0)
        self.layer_names = [layer_names] if isinstance(layer_names, str) else list(layer_names or ())

    def __enter__(self) -> Self:
        rule = Rule(self.mode, self.output_size_threshold, tuple(self.layer_names))
        for_new_layers.set((*for_new_layers.get(), rule))
        return self

    def __exit__(self, *_: object) -> None:
        for_new_layers.set(for_new_layers.get()[:-1])


def remat(f: F) -> F:
    """A function whose inner values the backward pass computes again. A layer is marked, and is itself returned.

    That saves memory in `fit` and under `jit`, and changes no result. Eager calls keep all their values.
    """
    if not callable(f):
        raise TypeError(f"`remat` needs a function or a layer, but got {f!r:.60}.")
    if isinstance(f, Tracked):
        cast("Layer", f)._remat = Rule()
        return f
    return cast(F, _Rematerialized(f))


class _Rematerialized:
    """Not a closure, so that a copy of a layer that holds one of its own methods calls the copy's."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=("__dict__",) if inspect.isfunction(function) else ())
        self.__wrapped__ = function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return _run_as(Stretch(), self.__wrapped__, args, kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)


def _run_as(stretch: Stretch, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    with scoped(site=scope.site.within(stretch)):
        outputs = function(*args, **kwargs)
    scope.site = scope.site.after_a_call()
    return outputs


def called(layer: Layer, given: Arguments) -> Any:
    """Runs the layer's `call`, as its own rule says or else that of its caller."""
    rule = None if scope.trace is None else layer._remat or _of_caller.get()
    if rule is None:
        return layer.call(*given.args, **given.kwargs)
    stretch = Stretch()
    with setting(_of_caller, rule):
        outputs = _run_as(stretch, layer.call, given.args, given.kwargs)
    if rule.mode == "larger_than":
        size = 0 if scope.sizes_stand_in else sum(y.size for y in tree.flatten(outputs) if isinstance(y, Tensor))
        stretch.counts = size > rule.output_size_threshold
    else:
        stretch.counts = rule.mode == "full" or (rule.mode == "list_of_layers" and layer.name in rule.layer_names)
    return outputs


def as_activation(function: F) -> F:
    rule = _of_caller.get()
    return remat(function) if rule and rule.mode == "activations" and not isinstance(function, Tracked) else function

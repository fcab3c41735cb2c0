"""A layer's bindings. Its class declares them, `build` makes them, and `call` computes through them."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from mila.backend.core import Operation
from mila.backend.policy import get_context
from mila.graph import Op
from mila.graph.binding import Binding
from mila.layers.parts import Part
from mila.layers.tracking import layers_from

if TYPE_CHECKING:
    from mila.layers.layer import Layer

R = TypeVar("R")


class bound(Generic[R]):
    """`_linear = bound(fused.linear, "kernel", "bias")` gives each layer of the class a `Binding` of that name.

    It stands in the class and not in `build`, so that a subclass with a `build` of its own can inherit `call`.
    """

    def __init__(self, op: Callable[..., R], *parameters: str | None) -> None:
        assert isinstance(op, Op)
        self.op, self.parameters = op, parameters

    def __get__(self, layer: Layer | None, cls: type) -> Binding[R]:
        return self if layer is None else Bindings.of(layer).made[self]  # type: ignore[return-value]


class Bindings(Part):
    """They are to the device that the policy picks when the layer is built, or when a copy of it is loaded."""

    is_copied = False

    def __init__(self, layer: Layer) -> None:
        super().__init__(layer)
        cls: type = type(layer)
        self.made: dict[bound[Any], Binding[Any]] = {
            declared: Binding(layer, declared.op, declared.parameters, get_context()) for declared in _declared_in(cls)
        }
        self._is_rehearsed = False

    @classmethod
    def renew(cls, layer: Layer) -> None:
        """Binds the layer anew, without the operations that are bound to its earlier weights."""
        vars(layer)[cls.key] = cls(layer)

    @property
    def has_replacement(self) -> bool:
        return any(binding.replaced_class for binding in self.made.values())

    def rehearse(self, trace: Callable[[], object]) -> None:
        """A binding learns its shapes from its first use. If one here or within has had none, this traces, once."""
        within = (Bindings.of(layer) for layer in layers_from(self.layer) if layer.built)
        if not self._is_rehearsed and not all(binding.is_used for each in within for binding in each.made.values()):
            self._is_rehearsed = True
            with suppress(TypeError, ValueError):  # Shapes alone may not do, as for a cell, which needs states too.
                trace()

    def operations(self) -> list[Operation[Any]]:
        return [operation for binding in self.made.values() if (operation := binding.operation()) is not None]


@cache
def _declared_in(cls: type) -> list[bound[Any]]:
    members = {name: member for base in reversed(cls.__mro__) for name, member in vars(base).items()}
    return [member for member in members.values() if isinstance(member, bound)]

"""A layer's collaborators. Each knows one thing about it, and uses only its public members and the other parts."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any, ClassVar, Self

if TYPE_CHECKING:
    from mila.layers.layer import Layer


class Part:
    """The layer keeps it under a key that is no identifier, since the plain names belong to users' subclasses."""

    key: ClassVar[str]
    is_copied: ClassVar[bool] = True
    """Otherwise a copy or pickle of the layer starts without it."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.key = f"mila.{cls.__name__}"

    def __init__(self, layer: Layer) -> None:
        self.layer = layer

    @classmethod
    def of(cls, layer: Layer) -> Self:
        attributes = vars(layer)
        part: Self = attributes.get(cls.key) or attributes.setdefault(cls.key, cls(layer))
        return part


def copied(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if not isinstance(value, Part) or value.is_copied}


def restore(layer: Layer, attributes: dict[str, Any]) -> None:
    """Even a shallow copy gets parts of its own."""
    for name, value in attributes.items():
        if isinstance(value, Part):
            value = copy.copy(value)
            value.layer = layer
        vars(layer)[name] = value

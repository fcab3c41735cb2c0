"""The classes and functions of users' own that files may name: registered for good, or lent by a scope."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, TypeAlias, TypeVar

from mila import tree
from mila.ambient import setting

Member: TypeAlias = Callable[..., Any]
"""A class or a function."""
CustomObjects: TypeAlias = Mapping[str, Member] | None
T = TypeVar("T", bound=Member)
Nest = TypeVar("Nest")

_custom: dict[str, Member] = {}
_custom_names: dict[Member, str] = {}
_scoped: ContextVar[CustomObjects] = ContextVar("custom objects", default=None)


def register_keras_serializable(package: str = "Custom", name: str | None = None) -> Callable[[T], T]:
    """A decorator that lets saved files name a class or function of your own."""

    def register(member: T) -> T:
        _custom_names[member] = f"{package}>{name or member.__name__}"
        _custom[_custom_names[member]] = member
        return member

    return register


def get_custom_objects() -> dict[str, Member]:
    """The live table of your registered classes and functions, by name."""
    return _custom


def get_registered_name(obj: Member) -> str:
    """The name that files use for a class or function: `package>name` if it is registered."""
    return _custom_names.get(obj) or str(obj.__name__)


def get_registered_object(
    name: str, custom_objects: CustomObjects = None, module_objects: CustomObjects = None
) -> Member | None:
    """Your class or function of this name, or None."""
    scoped = {**(module_objects or {}), **(_scoped.get() or {}), **(custom_objects or {})}
    return scoped.get(name) or _custom.get(name) or scoped.get(name.rpartition(">")[2])


def custom_object_scope(custom_objects: CustomObjects) -> AbstractContextManager[None]:
    """Lets files name these classes and functions inside a `with` block."""
    return setting(_scoped, {**(_scoped.get() or {}), **(custom_objects or {})})


def with_custom_objects(identifiers: Nest) -> Nest:
    """Replaces the names that stand for a user's objects, which a scope may lend only for now."""

    def replace(identifier: object) -> object:
        found = get_registered_object(identifier) if isinstance(identifier, str) else None
        return found or identifier

    replaced: Nest = tree.map_structure(replace, identifiers)
    return replaced

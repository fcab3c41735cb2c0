"""`Family`: the `get`, `serialize` and `deserialize` of a module such as `mila.initializers`."""

import inspect
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, Generic, ParamSpec, TypeAlias, TypeVar

from mila.registry.configs import Config, resolve, serialize
from mila.registry.custom import CustomObjects, Member, custom_object_scope
from mila.registry.names import register_builtins

P = ParamSpec("P")
T = TypeVar("T")
Identifier: TypeAlias = T | str | Config | type | None
"""The thing itself, or its name, config or class."""


class Family(Generic[T]):
    """Lets names and files stand for `members`, as `keras.<name>`. `T` is what `get` gives.

    `noun` and `config` are Keras's names for the first argument of `serialize` and of `deserialize`. `get` looks up
    `alias(name)` for a name, and `default` for None. It raises `refusal`, if there is one, unless `accepts` its result.
    """

    def __init__(
        self,
        name: str,
        members: Mapping[str, Member],
        noun: str,
        refusal: str | None = None,
        *,
        accepts: Callable[[object], bool] = callable,
        alias: Callable[[str], object] = str,
        default: Member | None = None,
        config: str = "config",
        doc: str = "The {} of this name, config or class. Any other callable, or None, is returned as it is.",
    ) -> None:
        register_builtins(name, members)
        self._name, self._refusal, self._accepts, self._alias, self._default = name, refusal, accepts, alias, default
        self.get = _published(self._get, "identifier", doc.format(noun))
        self.serialize = _published(
            self._serialize, noun, "Its name or config, as the JSON data that `deserialize` takes."
        )
        self.deserialize = _published(
            self._deserialize, config, "The inverse of `serialize`. Weights and state start anew."
        )

    def _get(self, identifier: Identifier[T]) -> T:
        wanted = self._alias(identifier) if isinstance(identifier, str) else identifier
        found: T = resolve(self._default if wanted is None else wanted, self._name)
        if self._refusal and found is not None and not self._accepts(found):
            raise ValueError(self._refusal.format(identifier))
        return found

    def _serialize(self, member: T) -> Config | str | None:
        described: Config | str | None = serialize(member)
        return described

    def _deserialize(self, config: Identifier[T], custom_objects: CustomObjects = None) -> T:
        with custom_object_scope(custom_objects):
            return self._get(config)


def offered_by(module: Mapping[str, Any]) -> dict[str, Member]:
    """The classes and functions in the `__all__` of a module with these globals, as far as it has defined them."""
    return {name: module[name] for name in module["__all__"] if callable(module.get(name))}


def subclasses_in(module: Mapping[str, object], base: type) -> dict[str, Member]:
    """`base` and its subclasses, by their public names in a module with these globals."""
    return {name: x for name, x in module.items() if isinstance(x, type) and issubclass(x, base) and name[0] != "_"}


def _published(method: Callable[P, T], argument: str, doc: str) -> Callable[P, T]:
    """The method as a function for users, whose first parameter is called `argument`."""
    signature = inspect.signature(method)
    first, *others = signature.parameters.values()

    @wraps(method)
    def function(*args: P.args, **kwargs: P.kwargs) -> T:
        if argument in kwargs:
            kwargs[first.name] = kwargs.pop(argument)
        return method(*args, **kwargs)

    function.__name__, function.__doc__ = method.__name__.lstrip("_"), doc
    vars(function)["__signature__"] = signature.replace(parameters=[first.replace(name=argument), *others])
    return function

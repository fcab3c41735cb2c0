"""`Configurable`: the base of all objects that a config can describe."""

from collections.abc import Callable
from functools import cache
from inspect import Parameter, signature
from typing import Any, ClassVar, Self

from mila.introspection.watching import Watched
from mila.registry import marks
from mila.registry.configs import deserialize, serialize
from mila.registry.names import is_own


class Configurable(Watched):
    """Derives `get_config` from the constructor's arguments.

    mila's own classes keep each argument in an attribute of the same name. For a user's class without a
    `get_config`, the arguments are remembered as they were passed.
    """

    _constructed_with: tuple[tuple[Any, ...], dict[str, Any]]
    _unstored_arguments: ClassVar[tuple[str, ...]] = ()
    """Those of its constructor that are no part of its config."""

    def __new__(cls, *args: object, **kwargs: Any) -> Self:
        instance = super().__new__(cls)
        if not is_own(cls.get_config):
            passed = _by_name(_parameters(cls.__init__), args) | kwargs
            vars(instance)["_plain_arguments"] = {name: value for name, value in passed.items() if _is_plain(value)}
        elif not is_own(cls.__init__):
            vars(instance)["_constructed_with"] = args, kwargs
        return instance

    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments, in a form that JSON can hold."""
        cls: type = type(self)
        names = own_arguments(cls)
        if not remembers_arguments(self):
            return {name: serialize(getattr(self, name)) for name in names if name not in self._unstored_arguments}
        args, kwargs = self._constructed_with
        parameters = _parameters(type(self).__init__)
        forwards = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
        config = {name: getattr(self, name) for name in names if forwards and name in ("name", "trainable", "dtype")}
        positional = _by_name(parameters, args)
        if len(positional) < len(args):
            raise TypeError(f"Cannot save the `*args` of {cls.__name__}. Pass them by keyword, or define `get_config`.")
        config |= positional | kwargs
        return {name: serialize(value) for name, value in config.items()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """Rebuilds an object from `get_config`."""
        with marks.applying(marks.stated(config)):
            return cls(**{name: deserialize(value) for name, value in config.items()})


def remembers_arguments(owner: object) -> bool:
    """Whether its config is what its constructor was passed, as for a user's class without a `get_config`."""
    return "_constructed_with" in vars(owner)


def plain_arguments(owner: object) -> dict[str, object]:
    """The numbers and text that an object was made with, for a file to keep those that its `get_config` leaves out."""
    return dict(vars(owner).get("_plain_arguments", {}))


def attributes_of(owner: object) -> dict[str, object]:
    """`vars(owner)`, less the remembered arguments, among which may be layers that it does not hold."""
    return {name: value for name, value in vars(owner).items() if name != "_constructed_with"}


def _is_plain(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, int | float | str | None)


def _parameters(constructor: Callable[..., None]) -> list[Parameter]:
    """Those after `self`."""
    return list(signature(constructor).parameters.values())[1:]


def _by_name(parameters: list[Parameter], args: tuple[object, ...]) -> dict[str, object]:
    """Positional arguments, less those that go to `*args`."""
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return dict(zip(names, args, strict=False))


@cache
def own_arguments(cls: type) -> tuple[str, ...]:
    """The named arguments of mila's constructors of `cls`, following `**kwargs` up through the bases."""
    names: dict[str, None] = {}
    for base in cls.__mro__:
        if "__init__" in vars(base) and base is not object and is_own(vars(base)["__init__"]):
            parameters = _parameters(vars(base)["__init__"])
            names |= {p.name: None for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
            if not any(p.kind is p.VAR_KEYWORD for p in parameters):
                break
    return tuple(names)

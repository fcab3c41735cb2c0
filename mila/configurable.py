"""`Configurable`: the base of all objects that a config can describe."""

import inspect
from functools import cache
from typing import Any, Self

from mila import marks
from mila.registry import deserialize, is_own, serialize
from mila.watching import Watched


class Configurable(Watched):
    """Derives `get_config` from the constructor's arguments.

    mila's own classes keep each argument in an attribute of the same name. For a user's class without a
    `get_config`, the arguments are remembered as they were passed.
    """

    _constructed_with: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        instance = super().__new__(cls)
        if is_own(cls.get_config) and not is_own(cls.__init__):
            instance.__dict__["_constructed_with"] = args, kwargs
        elif not is_own(cls.get_config):
            instance.__dict__["_plain_arguments"] = _plain_arguments(cls, args, kwargs)
        return instance

    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments, in a form that JSON can hold."""
        cls: type = type(self)
        names = own_arguments(cls)
        if "_constructed_with" not in vars(self):
            return {name: serialize(getattr(self, name)) for name in names}
        args, kwargs = self._constructed_with
        parameters = list(inspect.signature(type(self).__init__).parameters.values())[1:]
        forwards = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
        config = {name: getattr(self, name) for name in names if forwards and name in ("name", "trainable", "dtype")}
        positional = [parameter.name for parameter in parameters if parameter.kind < parameter.VAR_POSITIONAL]
        if len(args) > len(positional):
            raise TypeError(f"Cannot save the `*args` of {cls.__name__}. Pass them by keyword, or define `get_config`.")
        config |= dict(zip(positional, args, strict=False)) | kwargs
        return {name: serialize(value) for name, value in config.items()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """Rebuilds an object from `get_config`."""
        with marks.applying(marks.stated(config)):
            return cls(**{name: deserialize(value) for name, value in config.items()})


def _plain_arguments(cls: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """By name, for a file to keep those that a user's `get_config` leaves out."""

    def is_plain(value: Any) -> bool:
        if isinstance(value, list | tuple):
            return all(map(is_plain, value))
        return isinstance(value, int | float | str | None)

    parameters = list(inspect.signature(cls.__init__).parameters.values())[1:]
    positional = [parameter.name for parameter in parameters if parameter.kind < parameter.VAR_POSITIONAL]
    passed = dict(zip(positional, args, strict=False)) | kwargs
    return {name: value for name, value in passed.items() if is_plain(value)}


@cache
def own_arguments(cls: type) -> tuple[str, ...]:
    """The named arguments of mila's constructors of `cls`, following `**kwargs` up through the bases."""
    names: dict[str, None] = {}
    for base in cls.__mro__:
        if "__init__" in vars(base) and base is not object and is_own(vars(base)["__init__"]):
            parameters = list(inspect.signature(vars(base)["__init__"]).parameters.values())[1:]
            names |= {p.name: None for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
            if not any(p.kind is p.VAR_KEYWORD for p in parameters):
                break
    return tuple(names)

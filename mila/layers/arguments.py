"""The arguments of a layer's `call`, by the names of its parameters."""

import inspect
from collections.abc import Callable
from functools import lru_cache
from typing import Any


def named_parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """The parameters after the first, but for `*args` and `**kwargs`."""
    parameters = list(inspect.signature(function).parameters.values())[1:]
    return {p.name: p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}


parameters_of = lru_cache(maxsize=1024)(named_parameters)
"""Those of an unbound method."""


class Arguments:
    """What one call passes to `method`, which can be read and set by parameter name."""

    def __init__(self, method: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.parameters = parameters_of(method)
        self.args, self.kwargs = list(args), dict(kwargs)
        positional = [name for name, p in self.parameters.items() if p.kind is not p.KEYWORD_ONLY]
        self._positional = positional[: len(args)]

    @property
    def named(self) -> dict[str, Any]:
        """In the order of the parameters, however they were passed. Those for `*args` are left out."""
        by_keyword = {name: self.kwargs[name] for name in (*self.parameters, *self.kwargs) if name in self.kwargs}
        return dict(zip(self._positional, self.args, strict=False)) | by_keyword

    @property
    def first(self) -> Any:
        return self.args[0] if self.args else next(iter(self.named.values()), None)

    def fill(self, name: str, value: Any) -> None:
        """Passes `value`, if there is such a parameter and the caller left it out or passed None."""
        if name in self.parameters and value is not None and self.named.get(name) is None:
            if name in self._positional:
                self.args[self._positional.index(name)] = value
            else:
                self.kwargs[name] = value

    def settle_training(self, inherited: Any) -> Any:
        """The caller's `training`, else the enclosing layer's, else the default. It is passed if `call` takes it."""
        parameter = self.parameters.get("training")
        training = self.named.get("training") if parameter else self.kwargs.pop("training", None)
        training = inherited if training is None else training
        if training is None and parameter and not is_required(parameter):
            training = parameter.default
        self.fill("training", training)
        return training


def is_required(parameter: inspect.Parameter) -> bool:
    return parameter.default is parameter.empty

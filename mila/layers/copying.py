"""New layers, optimizers and metrics like old ones."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from mila import registry, tree
from mila.layers.layer import Layer
from mila.layers.tracking import layers_from
from mila.registry.configurable import Configurable

C = TypeVar("C", bound=Configurable)


def fresh_copy(original: C, **changes: Any) -> C:
    """With the same config and new weights. The user's classes and functions need no registering."""
    parts = layers_from(original) if isinstance(original, Layer) else [original]
    held = tree.flatten([[part, *vars(part).values()] for part in parts])
    named: list[Callable[..., Any]] = [x for x in held if inspect.isfunction(x)]
    named += [type(x) for x in held if hasattr(x, "get_config")]
    with registry.keeping_functions():
        config = original.get_config()
    with registry.custom_object_scope({x.__name__: x for x in named if not registry.is_own(x)}):
        return type(original).from_config(config | changes)

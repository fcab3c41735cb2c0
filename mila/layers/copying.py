"""New layers like old ones."""

import inspect
from typing import Any, TypeVar

from mila import registry, tree
from mila.layers.layer import Layer
from mila.layers.tracking import layers_from

L = TypeVar("L", bound=Layer)


def fresh_copy(layer: L, **changes: Any) -> L:
    """With the same config and new weights. The user's classes and functions need no registering."""
    held = tree.flatten([[part, *vars(part).values()] for part in layers_from(layer)])
    named = [x if inspect.isfunction(x) else type(x) for x in held if inspect.isfunction(x) or hasattr(x, "get_config")]
    with registry.keeping_functions():
        config = layer.get_config()
    with registry.custom_object_scope({x.__name__: x for x in named if not x.__module__.startswith("mila.")}):
        return type(layer).from_config(config | changes)

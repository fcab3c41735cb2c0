"""The shapes that `build` and `compute_output_shape` get from the arguments of a call."""

from collections.abc import Callable, Container, Iterable
from typing import Any, TypeAlias, TypeVar

from mila import tree
from mila.graph import Tensor
from mila.graph.text import Text
from mila.layers.arguments import Arguments, is_required, parameters_of
from mila.layers.symbolic import KerasTensor, known_shape

T = TypeVar("T")
Shapes: TypeAlias = dict[str, Any]
"""For each argument of `call` that holds tensors, their nested shapes, under the key `<name>_shape`."""


def as_tuple(owner: object, name: str, shape: Iterable[T]) -> tuple[T, ...]:
    """An argument that has an entry for each axis. `(784)` is a number, for want of a comma."""
    if not isinstance(shape, Iterable):
        raise ValueError(
            f"{type(owner).__name__} needs `{name}` to be a tuple, but got {name}={shape!r}. For one axis, write "
            f"`({shape!r},)`."
        )
    return tuple(shape)


def shapes_in(given: Arguments, asked: Container[str] = ()) -> Shapes:
    """Those of the first argument and of other tensors. Those of masks only if they are asked for."""
    (first, inputs), *others = given.named.items() or [("input", given.first)]
    found = {f"{first}_shape": shapes_of(inputs)}
    for name, value in others:
        is_wanted = not name.endswith("mask") or f"{name}_shape" in asked
        if is_wanted and _holds_tensors(value):
            found[f"{name}_shape"] = shapes_of(value)
    return found


def symbols_for(shapes: Shapes, dtype: str) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Symbolic arguments of these shapes, positional and by keyword."""
    symbols = map_shapes(lambda shape: KerasTensor(shape, dtype), shapes)
    first, *others = symbols
    return (symbols[first],), {name.removesuffix("_shape"): symbols[name] for name in others}


def from_config(config: dict[str, Any] | None) -> Shapes:
    """Those of a `get_build_config`."""
    return dict(map_shapes(tuple, config.get("shapes_dict") or config)) if config else {}


def _holds_tensors(structure: Any) -> bool:
    return any(isinstance(leaf, Tensor | KerasTensor | Text) for leaf in tree.flatten(structure))


def shapes_of(structure: Any) -> Any:
    return tree.map_structure(lambda x: known_shape(x) if hasattr(x, "shape") else None, structure)


def map_shapes(function: Callable[[tuple[Any, ...]], Any], shapes: Any) -> Any:
    """Like `tree.map_structure`, where the leaves are whole shapes, be they tuples or lists."""
    return tree.map_structure(lambda x: function(tuple(x)) if tree.is_nested(x) else x, shapes, is_leaf=_is_shape)


def _is_shape(node: list[Any] | tuple[Any, ...] | dict[str, Any]) -> bool:
    return not isinstance(node, dict) and not any(map(tree.is_nested, node))


def call_with_shapes(method: Any, shapes: Shapes) -> Any:
    """Calls `build` or `compute_output_shape` with the shapes that it names. Its first parameter may have any name."""
    parameters = parameters_of(method.__func__)
    first, *others = parameters or [""]
    named = {name: shapes.get(name) for name in others if name in shapes or is_required(parameters[name])}
    return method(shapes.get(first, next(iter(shapes.values()))), **named)

"""Pairing a model's outputs with their targets, weights, losses and metrics."""

from collections.abc import Collection, Sequence
from typing import Any

from mila import naming, tree


class Outputs:
    """The tensors that a model gave, in the order of `tree.flatten`, and their names.

    A name is a dict's key, or else the name of the layer that gave the output. It is empty if there is neither.
    """

    def __init__(self, y_pred: Any, layer_names: Sequence[str] | None) -> None:
        self.nested = y_pred
        self.tensors = tree.flatten(y_pred)
        self._layer_names = layer_names if layer_names and len(layer_names) == len(self) else [""] * len(self)
        self.names = [key or name for key, name in zip(_keys(y_pred), self._layer_names, strict=True)]

    def __len__(self) -> int:
        return len(self.tensors)

    def spread(self, value: Any, argument: str) -> list[Any]:
        """What `value` holds for each output: by name, by position, or the same for all. None where it has nothing."""
        if not tree.is_nested(value):
            return [value] * len(self)
        if isinstance(value, dict):
            for names in (self.names, self._layer_names):
                if value.keys() <= set(names):
                    return [value.get(name) for name in names]
        elif len(value) == len(self) and (len(self) == 1 or _is_flat(self.nested)):
            return list(value)
        if (matched := _alongside(self.nested, value)) is not None:
            return matched
        if not isinstance(value, dict) and len(tree.flatten(value)) == len(self):
            return tree.flatten(value)
        got = f"the keys {list(value)}" if isinstance(value, dict) else f"{len(value)} entries"
        count = "1 output" if len(self) == 1 else f"{len(self)} outputs"
        named = f" named {self.names}" if all(self.names) else ""
        raise ValueError(
            f"`{argument}` has {got}, but the model has {count}{named}. "
            "Give a list with one entry for each output, or a dict by their names."
        )

    def targets(self, y: Any, needed: Collection[int]) -> list[Any]:
        """The target of each output. Those whose numbers are not among the `needed` may be left out of `y`."""
        given = y if tree.is_nested(y) else [y]
        if y is None:
            targets: list[Any] = [None] * len(self)
        elif len(self) == 1 and isinstance(y, tuple | list) and len(y) > 1:
            targets = [y]
        elif not isinstance(y, dict) and len(given) == len(needed) < len(self):
            remaining = iter(given)
            targets = [next(remaining) if index in needed else None for index in range(len(self))]
        else:
            targets = self.spread(given, "y")
        for index, target in enumerate(targets):
            if index in needed and target is None:
                raise ValueError(
                    f"The output {self.names[index] or index!r} has a loss or metric, but no target. Pass it in `y`, "
                    "or let the dataset give `(x, y)`."
                )
        return targets


def _is_flat(nested: Any) -> bool:
    return not any(map(tree.is_nested, nested.values() if isinstance(nested, dict) else nested))


def _keys(nested: Any, path: str = "") -> list[str]:
    """The path of each leaf from the first dict that holds it. It is empty for a leaf that only lists hold."""
    if isinstance(nested, dict):
        return [name for key in sorted(nested) for name in _keys(nested[key], f"{path}/{key}".removeprefix("/"))]
    if tree.is_nested(nested):
        return [name for index, item in enumerate(nested) for name in _keys(item, path and f"{path}/{index}")]
    return [path]


def _alongside(nested: Any, value: Any) -> list[Any] | None:
    """What `value` has at the place of each leaf of `nested`, or None if the two do not nest alike."""
    if not tree.is_nested(nested) or not tree.is_nested(value):
        return None if isinstance(value, dict) else [value] * len(tree.flatten(nested))
    if isinstance(nested, dict) and isinstance(value, dict) and value.keys() <= nested.keys():
        parts = [_alongside(nested[key], value.get(key)) for key in sorted(nested)]
    elif not isinstance(nested, dict) and not isinstance(value, dict) and len(nested) == len(value):
        parts = [_alongside(*pair) for pair in zip(nested, value, strict=True)]
    else:
        return None
    return None if None in parts else [leaf for part in parts for leaf in part or ()]


def name_of(identifier: object) -> str:
    """The name of a loss or metric in the logs."""
    if isinstance(identifier, str):
        return identifier
    function = getattr(identifier, "func", identifier)
    class_name = naming.snake_case(type(function).__name__)
    return str(getattr(identifier, "name", None) or getattr(function, "__name__", class_name)).strip("<>")

"""Nested lists, tuples and dicts. Dicts are walked in the order of their sorted keys."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

__all__ = ["flatten", "is_nested", "map_structure", "pack_sequence_as"]


def is_nested(structure: Any) -> bool:
    """Whether this is a list, tuple or dict rather than a leaf."""
    return isinstance(structure, list | tuple | dict)


def flatten(structure: Any) -> list[Any]:
    """The leaves, `None` among them."""
    if not is_nested(structure):
        return [structure]
    items = [structure[key] for key in sorted(structure)] if isinstance(structure, dict) else structure
    return [leaf for item in items for leaf in flatten(item)]


def pack_sequence_as(structure: Any, flat_sequence: Iterable[Any]) -> Any:
    """A copy of `structure` with these leaves."""
    leaves = list(flat_sequence)
    if len(leaves) != (count := len(flatten(structure))):
        raise ValueError(f"The structure has {count} leaves, but got {len(leaves)}.")
    return _pack(structure, iter(leaves))


def _pack(structure: Any, leaves: Iterator[Any]) -> Any:
    if isinstance(structure, dict):
        packed = {key: _pack(structure[key], leaves) for key in sorted(structure)}
        return {key: packed[key] for key in structure}
    if not is_nested(structure):
        return next(leaves)
    items = [_pack(item, leaves) for item in structure]
    if isinstance(structure, list):
        return items
    return type(structure)(*items) if hasattr(structure, "_fields") else tuple(items)


def outline(structure: Any) -> Hashable:
    """Equal for two structures that nest alike. Lists and tuples count as alike."""
    if isinstance(structure, dict):
        return dict, *((key, outline(structure[key])) for key in sorted(structure))
    return (list, *map(outline, structure)) if is_nested(structure) else None


def map_structure(func: Callable[..., Any], *structures: Any) -> Any:
    """Calls `func` on corresponding leaves, and nests the results in the same way."""
    first, *others = structures
    if any(outline(other) != outline(first) for other in others):
        sketches = " and ".join(str(map_structure(lambda _: "*", structure)) for structure in structures)
        raise ValueError(f"Expected structures that nest alike, but got {sketches}.")
    return _pack(first, iter([func(*leaves) for leaves in zip(*map(flatten, structures), strict=True)]))

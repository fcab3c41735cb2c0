"""Nested lists, tuples and dicts, and their subclasses. Dicts are walked in the order of their sorted keys."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any, TypeAlias, TypeVar

__all__ = ["flatten", "is_nested", "map_structure", "pack_sequence_as"]

T = TypeVar("T")
Nested: TypeAlias = T | Sequence["Nested[T]"] | Mapping[str, "Nested[T]"]
IsLeaf: TypeAlias = Callable[[Any], bool] | None
"""Picks the lists, tuples and dicts that count as leaves."""

_NODES = (list, tuple, dict)


def is_nested(structure: object) -> bool:
    """Whether this is a list, tuple or dict rather than a leaf."""
    return isinstance(structure, _NODES)


def flatten(structure: object, *, is_leaf: IsLeaf = None) -> list[Any]:
    """The leaves, `None` among them. A list, tuple or dict for which `is_leaf` holds is a leaf too."""
    if not isinstance(structure, _NODES) or (is_leaf and is_leaf(structure)):
        return [structure]
    leaves = []
    for item in map(structure.__getitem__, sorted(structure)) if isinstance(structure, dict) else structure:
        if isinstance(item, _NODES):
            leaves += flatten(item, is_leaf=is_leaf)
        else:
            leaves.append(item)
    return leaves


def leaves_as_given(structure: object, *, is_leaf: IsLeaf = None) -> list[Any]:
    """`flatten`, but in each dict's own order, so that its keys need none."""
    if not isinstance(structure, _NODES) or (is_leaf and is_leaf(structure)):
        return [structure]
    items = structure.values() if isinstance(structure, dict) else structure
    return [leaf for item in items for leaf in leaves_as_given(item, is_leaf=is_leaf)]


def pack_sequence_as(structure: object, flat_sequence: Iterable[object], *, is_leaf: IsLeaf = None) -> Any:
    """A copy of `structure` with these leaves."""
    leaves = list(flat_sequence)
    if len(leaves) != (count := len(flatten(structure, is_leaf=is_leaf))):
        raise ValueError(f"The structure has {count} leaves, but got {len(leaves)}.")
    return _pack(structure, iter(leaves), is_leaf)


def _pack(structure: object, leaves: Iterator[object], is_leaf: IsLeaf) -> object:
    if not isinstance(structure, _NODES) or (is_leaf and is_leaf(structure)):
        return next(leaves)
    if isinstance(structure, dict):
        packed = {key: _pack(structure[key], leaves, is_leaf) for key in sorted(structure)}
        return {key: packed[key] for key in structure}
    items = [_pack(item, leaves, is_leaf) for item in structure]
    if isinstance(structure, list):
        return items
    kind: type = type(structure)
    return kind(*items) if hasattr(kind, "_fields") else tuple(items)


def outline(structure: object, is_leaf: IsLeaf = None) -> Hashable:
    """Equal for two structures that nest alike. Lists and tuples count as alike."""
    if not isinstance(structure, _NODES) or (is_leaf and is_leaf(structure)):
        return None
    if isinstance(structure, dict):
        return dict, *[(key, outline(structure[key], is_leaf)) for key in sorted(structure)]
    return list, *map(outline, structure, repeat(is_leaf))


def map_structure(func: Callable[..., object], *structures: object, is_leaf: IsLeaf = None) -> Any:
    """Calls `func` on corresponding leaves, and nests the results in the same way."""
    first, *others = structures
    columns = [flatten(first, is_leaf=is_leaf)]
    for other in others:
        if outline(other, is_leaf) != outline(first, is_leaf):
            sketches = " and ".join(str(map_structure(lambda _: "*", each, is_leaf=is_leaf)) for each in structures)
            raise ValueError(f"Expected structures that nest alike, but got {sketches}.")
        columns.append(flatten(other, is_leaf=is_leaf))
    return _pack(first, iter([func(*leaves) for leaves in zip(*columns, strict=True)]), is_leaf)

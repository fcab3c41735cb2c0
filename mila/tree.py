"""Nested lists, tuples and dicts, and their subclasses. Dicts are walked in the order of their sorted keys."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from numbers import Integral
from typing import Any, TypeAlias, TypeVar

__all__ = [
    "MAP_TO_NONE",
    "assert_same_paths",
    "assert_same_structure",
    "flatten",
    "flatten_with_path",
    "is_nested",
    "lists_to_tuples",
    "map_shape_structure",
    "map_structure",
    "map_structure_up_to",
    "pack_sequence_as",
    "traverse",
]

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
    leaves, count = list(flat_sequence), len(flatten(structure, is_leaf=is_leaf))
    if len(leaves) != count:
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
    return list, *[outline(item, is_leaf) for item in structure]


def map_structure(
    func: Callable[..., object], *structures: object, none_is_leaf: bool = True, is_leaf: IsLeaf = None
) -> Any:
    """Calls `func` on corresponding leaves, and nests the results in the same way.

    Without `none_is_leaf`, a `None` stays as it is, and must be in the same place in all structures.
    """
    if not structures:
        raise ValueError("`map_structure` needs at least one structure after the function.")
    first, *others = structures
    columns = [flatten(first, is_leaf=is_leaf)]
    for other in others:
        if outline(other, is_leaf) != outline(first, is_leaf):
            raise _unlike(*structures, is_leaf=is_leaf)
        columns.append(flatten(other, is_leaf=is_leaf))
    func = func if none_is_leaf else partial(_unless_none, func)
    return _pack(first, iter([func(*leaves) for leaves in zip(*columns, strict=True)]), is_leaf)


def _unless_none(func: Callable[..., object], *leaves: object) -> object:
    if len({leaf is None for leaf in leaves}) > 1:
        raise ValueError("With `none_is_leaf=False`, the structures need their `None`s in the same places.")
    return None if leaves[0] is None else func(*leaves)


def _unlike(*structures: object, is_leaf: IsLeaf = None) -> ValueError:
    sketches = " and ".join(str(map_structure(lambda _: "*", each, is_leaf=is_leaf)) for each in structures)
    return ValueError(f"Expected structures that nest alike, but got {sketches}.")


def map_structure_up_to(shallow_structure: object, func: Callable[..., object], *structures: object) -> Any:
    """`map_structure` on the parts of the structures that stand where `shallow_structure` has its leaves."""
    if not structures:
        raise ValueError("`map_structure_up_to` needs at least one structure after the function.")

    def parts(shallow: object, deep: Any) -> list[object]:
        if not is_nested(shallow):
            return [deep]
        if not is_nested(deep) or isinstance(shallow, dict) != isinstance(deep, dict) or _keys(shallow) != _keys(deep):
            raise _unlike(shallow_structure, *structures)
        return [part for key, item in _items(shallow) for part in parts(item, deep[key])]

    columns = [parts(shallow_structure, structure) for structure in structures]
    return pack_sequence_as(shallow_structure, map(func, *columns))


def map_shape_structure(func: Callable[..., object], structure: object) -> Any:
    """`map_structure`, where a tuple or list of integers and `None`s is one leaf."""
    return map_structure(func, structure, is_leaf=_is_shape)


def _is_shape(node: Any) -> bool:
    return not isinstance(node, dict) and all(isinstance(size, Integral | None) for size in node)


def flatten_with_path(structure: object) -> list[tuple[tuple[Any, ...], Any]]:
    """Each leaf, after the indices and keys that lead to it."""
    if not is_nested(structure):
        return [((), structure)]
    return [((key, *path), leaf) for key, item in _items(structure) for path, leaf in flatten_with_path(item)]


def _keys(node: Any) -> list[Any]:
    return sorted(node) if isinstance(node, dict) else list(range(len(node)))


def _items(node: Any) -> list[tuple[Any, Any]]:
    return [(key, node[key]) for key in _keys(node)]


class MAP_TO_NONE:
    """What the function of `traverse` returns to put `None` in a place."""


def traverse(func: Callable[[Any], object], structure: object, top_down: bool = True) -> Any:
    """Calls `func` on each node and leaf, before or after those within it. A result other than `None` replaces it."""
    result = func(structure) if top_down else None
    if result is None and is_nested(structure):
        items = [traverse(func, item, top_down) for _, item in _items(structure)]
        whole = structure
        structure = _pack(whole, iter(items), is_leaf=lambda node: node is not whole)
    if not top_down:
        result = func(structure)
    if result is MAP_TO_NONE:
        return None
    return structure if result is None else result


def lists_to_tuples(structure: object) -> Any:
    """A copy with a tuple for each list."""
    return traverse(lambda node: tuple(node) if isinstance(node, list) else None, structure, top_down=False)


def assert_same_paths(a: object, b: object) -> None:
    """Raises `ValueError` unless the same indices and keys lead to the leaves of both, whatever holds them."""
    first, second = ([path for path, _ in flatten_with_path(structure)] for structure in (a, b))
    if unshared := set(first) ^ set(second):
        raise ValueError(f"Expected structures with the same paths, but only one has {sorted(unshared, key=str)}.")


def assert_same_structure(a: object, b: object, check_types: bool | None = None) -> None:
    """Raises `ValueError` unless both nest alike, where lists, tuples and each class of named tuples differ.

    As in Keras, `check_types` changes nothing.
    """
    if _typed_outline(a) != _typed_outline(b):
        raise _unlike(a, b)


def _typed_outline(node: object) -> Hashable:
    if not is_nested(node):
        return None
    kind = type(node) if hasattr(node, "_fields") else next(kind for kind in _NODES if isinstance(node, kind))
    return kind, *[(key, _typed_outline(item)) for key, item in _items(node)]

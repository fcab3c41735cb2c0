from collections import OrderedDict, deque, namedtuple

import pytest

import mila
from mila import tree

Pair = namedtuple("Pair", "x y")


class OwnList(list):
    pass


class OwnDict(dict):
    pass


def is_shape(structure):
    return not isinstance(structure, dict) and not any(map(tree.is_nested, structure))


@pytest.mark.parametrize("leaves", [[1], [1, 2, 3]])
def test_packing_needs_every_leaf_and_no_more(leaves):
    assert tree.pack_sequence_as({"b": 0, "a": [0]}, [1, 2]) == {"b": 2, "a": [1]}
    with pytest.raises(ValueError, match="has 2 leaves"):
        tree.pack_sequence_as({"b": 0, "a": [0]}, leaves)


@pytest.mark.parametrize("structure", [OwnList([1, 2]), Pair(1, 2), OwnDict(b=2, a=1), OrderedDict(b=2, a=1)], ids=repr)
def test_subclasses_are_walked_and_dicts_by_sorted_keys(structure):
    assert tree.flatten([structure]) == [1, 2]


def test_a_layers_watched_containers_are_walked():
    layer = mila.Layer()
    first, second = mila.Layer(), mila.Layer()
    layer.parts = {"b": [second], "a": first}
    assert tree.flatten(layer.parts) == [first, second]


@pytest.mark.parametrize("leaf", [None, deque([1, 2]), "text", {1, 2}], ids=repr)
def test_everything_else_is_a_leaf(leaf):
    assert tree.flatten([leaf]) == [leaf]
    assert tree.map_structure(lambda _: 0, [leaf]) == [0]


def test_mapping_keeps_the_order_of_keys_and_the_kinds_of_the_first_structure():
    result = tree.map_structure(max, {"b": Pair(1, 4), "a": (5,)}, {"a": [6], "b": [3, 2]})
    assert list(result.items()) == [("b", (3, 4)), ("a", (6,))]
    assert type(result["b"]) is Pair


@pytest.mark.parametrize("other", [[1, [2]], [1], {0: 1, 1: 2}, 1], ids=repr)
def test_mapping_needs_structures_that_nest_alike(other):
    with pytest.raises(ValueError, match="nest alike"):
        tree.map_structure(max, [1, 2], other)


def test_is_leaf_stops_the_walk():
    shapes = {"b": [(None, 3), [4]], "a": ()}
    assert tree.flatten(shapes, is_leaf=is_shape) == [(), (None, 3), [4]]
    assert tree.map_structure(len, shapes, is_leaf=is_shape) == {"b": [2, 1], "a": 0}
    assert tree.pack_sequence_as(shapes, "xyz", is_leaf=is_shape) == {"b": ["y", "z"], "a": "x"}
    assert tree.map_structure(lambda a, b: a + b, [(1,)], [(2, 3)], is_leaf=is_shape) == [(1, 2, 3)]

from collections import OrderedDict, deque, namedtuple
from contextlib import nullcontext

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


def test_none_can_be_left_alone():
    assert tree.map_structure(max, [None, 1], [None, 2], none_is_leaf=False) == [None, 2]
    with pytest.raises(ValueError, match="same places"):
        tree.map_structure(max, [None, 1], [1, 2], none_is_leaf=False)


def test_paths_lead_to_the_leaves_in_their_order():
    assert tree.flatten_with_path({"b": Pair(1, [2]), "a": 3}) == [(("a",), 3), (("b", 0), 1), (("b", 1, 0), 2)]


def test_mapping_up_to_a_structure_hands_over_what_lies_below():
    assert tree.map_structure_up_to({"a": 0, "b": [0]}, len, {"b": [[1, 2]], "a": {}}) == {"a": 0, "b": [2]}
    with pytest.raises(ValueError, match="nest alike"):
        tree.map_structure_up_to([0, [0]], len, [[1], 2])


def test_shapes_are_leaves_for_map_shape_structure():
    assert tree.map_shape_structure(len, {"a": [(None, 3), ()], "b": [4], "c": ["xyz"]}) == {
        "a": [2, 0],
        "b": 1,
        "c": [3],
    }


@pytest.mark.parametrize(("top_down", "order"), [(True, [[1, (2,)], 1, (2,), 2]), (False, [1, 2, (2,), [1, (2,)]])])
def test_traversing_visits_and_replaces(top_down, order):
    seen = []
    assert tree.traverse(seen.append, [1, (2,)], top_down) == [1, (2,)]
    assert seen == order
    assert tree.traverse(lambda x: tree.MAP_TO_NONE if x == (2,) else None, [1, (2,)], top_down) == [1, None]


def test_lists_become_tuples():
    assert tree.lists_to_tuples([{"a": [1, [2]]}, Pair([], 3)]) == ({"a": (1, (2,))}, Pair((), 3))


@pytest.mark.parametrize(
    ("a", "b", "paths", "structure"),
    [
        ([1, {"a": 2}], OwnList([None, OrderedDict(a=3)]), True, True),
        ([1, 2], (1, 2), True, False),
        (Pair(1, 2), (1, 2), True, False),
        ([1, []], [1], True, False),
        ([1, 2], [1, [2]], False, False),
        ({"a": 1}, {"b": 1}, False, False),
    ],
)
def test_structures_are_compared_by_paths_or_by_kinds(a, b, paths, structure):
    for check, holds in [(tree.assert_same_paths, paths), (tree.assert_same_structure, structure)]:
        with nullcontext() if holds else pytest.raises(ValueError, match="Expected structures"):
            check(a, b)

from collections import defaultdict

import pytest

import mila


def synonyms(module, names):
    groups = defaultdict(set)
    for name in names:
        groups[getattr(module, name)].add(name)
    return {frozenset(group) for group in groups.values()}


@pytest.mark.parametrize("name", ["layers", "initializers", "constraints", "regularizers", "callbacks", "utils"])
def test_the_same_names_are_aliases_as_in_keras(name, keras):
    ours, theirs = getattr(mila, name), getattr(keras, name)
    shared = [member for member in ours.__all__ if hasattr(theirs, member)]
    assert shared
    assert synonyms(ours, shared) == synonyms(theirs, shared)

import re
from collections import defaultdict
from fnmatch import fnmatch
from pathlib import Path

import pytest

import mila


def synonyms(module, names):
    groups = defaultdict(set)
    for name in names:
        groups[id(getattr(module, name))].add(name)
    return {frozenset(group) for group in groups.values()}


@pytest.mark.parametrize(
    "name",
    ["activations", "callbacks", "constraints", "initializers", "layers", "losses", "metrics", "regularizers", "utils"],
)
def test_the_same_names_are_aliases_as_in_keras(name, keras):
    ours, theirs = getattr(mila, name), getattr(keras, name)
    shared = [member for member in ours.__all__ if hasattr(theirs, member)]
    assert shared
    expected = {group for group in synonyms(theirs, dir(theirs)) if not group.isdisjoint(shared)}
    assert synonyms(ours, shared) == expected


def test_the_manual_lists_the_missing_ops_and_no_others(keras):
    page = (Path(__file__).parents[2] / "docs/keras.md").read_text(encoding="utf-8")
    patterns = re.findall(r"`([\w*]+)`", page.partition("### Missing ops")[2].partition("###")[0])
    missing = {name for name in dir(keras.ops) if callable(getattr(keras.ops, name)) and not hasattr(mila.ops, name)}
    assert [name for name in missing if not any(fnmatch(name, pattern) for pattern in patterns)] == []
    assert [pattern for pattern in patterns if not any(fnmatch(name, pattern) for name in missing)] == []

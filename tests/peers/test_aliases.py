import runpy
from collections import defaultdict

import pytest

import mila
from tests.test_docs import ROOT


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


def test_the_manual_lists_what_is_missing_and_nothing_else(keras):
    missing = runpy.run_path(str(ROOT / "docs/missing.py"))
    assert missing["tables"](keras) in missing["PAGE"].read_text(encoding="utf-8"), "Run `make reference`."

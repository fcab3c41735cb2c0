"""Both libraries read the same made-up files. Nothing is downloaded."""

import importlib

import pytest
from numpy.testing import assert_array_equal

from mila import datasets
from mila.datasets import sources
from tests.datasets.stand_ins import FILES


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("mnist", {}),
        ("fashion_mnist", {}),
        ("california_housing", {"version": "small", "seed": 5}),
        ("imdb", {}),
        ("reuters", {"test_split": 0.4}),
        ("reuters", {"num_words": 9, "skip_top": 4, "oov_char": None, "maxlen": 6, "test_split": 0.5, "seed": 1}),
        ("imdb", {"num_words": 10, "skip_top": 2, "start_char": None, "oov_char": None, "index_from": 1, "maxlen": 9}),
    ],
    ids=str,
)
def test_dataset_matches_keras(keras, monkeypatch, tmp_path, name, options):
    def get_file(fname, origin, file_hash, **_):
        assert (origin, file_hash) == (sources.ORIGIN + fname, sources.CHECKSUMS[fname])
        (tmp_path / fname).write_bytes(FILES[fname])
        return str(tmp_path / fname)

    monkeypatch.setattr(sources, "get_file", get_file)
    monkeypatch.setattr(importlib.import_module(f"keras.src.datasets.{name}"), "get_file", get_file)
    ours, theirs = (sum(getattr(module, name).load_data(**options), ()) for module in (datasets, keras.datasets))
    for actual, expected in zip(ours, theirs, strict=True):
        assert_array_equal(actual, expected, strict=True)


def test_the_topics_of_reuters(keras):
    assert datasets.reuters.get_label_names() == keras.datasets.reuters.get_label_names()

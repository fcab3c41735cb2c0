import hashlib

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from mila import config, datasets
from mila.datasets import sources
from tests.datasets.stand_ins import COLOR, FILES, GREY, HOUSES, LABELS
from tests.utils.server import serving


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path):
    with serving(monkeypatch, tmp_path) as server:
        server.files.update(FILES)
        monkeypatch.setattr(sources, "ORIGIN", server.url)
        monkeypatch.setattr(sources, "CHECKSUMS", {n: hashlib.sha256(FILES[n]).hexdigest() for n in sources.CHECKSUMS})
        yield server


@pytest.mark.parametrize(
    ("name", "options", "images", "labels"),
    [
        ("mnist", {}, GREY, LABELS),
        ("fashion_mnist", {}, GREY, LABELS),
        ("cifar10", {}, COLOR, LABELS[:, None]),
        ("cifar100", {}, COLOR, LABELS[:, None].astype("int64")),
        ("cifar100", {"label_mode": "coarse"}, COLOR, LABELS[:, None].astype("int64") // 5),
    ],
)
def test_images(name, options, images, labels):
    train, test = getattr(datasets, name).load_data(**options)
    for actual, expected in zip(train + test, (images[:5], labels[:5], images[5:], labels[5:]), strict=True):
        assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("name", ["cifar10", "cifar100"])
def test_photographs_follow_the_image_data_format(name):
    config.set_image_data_format("channels_first")
    (x, _), _ = getattr(datasets, name).load_data()
    assert_array_equal(x, COLOR[:5].transpose(0, 3, 1, 2))


def test_california_housing():
    (x, y), (x_test, _) = datasets.california_housing.load_data("small", test_split=0.25)
    assert (len(x), len(x_test)) == (450, 150)
    assert_array_equal(y, x[:, 0] * 2)
    assert_array_equal(np.sort(np.concatenate([x, x_test])[:, 0]), np.sort(HOUSES[:600, 0]))


def test_imdb():
    (x, y), _ = datasets.imdb.load_data(num_words=10, maxlen=5)
    assert dict(zip(y, x, strict=True)) == {0: [1, 4, 5, 2], 1: [1, 7], 3: [1, 5, 5]}
    assert datasets.imdb.get_word_index() == {"the": 1, "café": 2}


def test_reuters():
    (x, y), (x_test, y_test) = datasets.reuters.load_data(num_words=10, maxlen=5, test_split=0.5)
    assert dict(zip([*y, *y_test], [*x, *x_test], strict=True)) == {0: [1, 4, 5, 2], 1: [1, 7], 3: [1, 5, 5], 5: [1, 6]}
    assert (len(x), datasets.reuters.get_word_index()) == (2, {"oil": 1})


def test_a_changed_file_is_not_read(server):
    server.files["imdb.npz"] = FILES["mnist.npz"]
    with pytest.raises(ValueError, match="does not match"):
        datasets.imdb.load_data()

"""What each method gives. tests/peers compares random pipelines with `tf.data`."""

import collections
import pathlib
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import mila
from mila import layers, ops, tree
from mila.data import AUTOTUNE, INFINITE_CARDINALITY, UNKNOWN_CARDINALITY, Dataset, TensorSpec

R = Dataset.range


def plain(dataset):
    def of_leaf(leaf):
        return plain(leaf) if isinstance(leaf, Dataset) else np.asarray(leaf).tolist()

    return [tree.map_structure(of_leaf, element) for element in dataset]


def runs(*lengths):
    return Dataset.from_generator(lambda: ([length] * length for length in lengths))


@pytest.mark.parametrize(
    "dataset, expected, count",
    [
        (R(5, 0, -2), [5, 3, 1], 3),
        (
            Dataset.from_tensor_slices(([1, 2], {"a": [[3], [4]]}, None)),
            [(1, {"a": [3]}, None), (2, {"a": [4]}, None)],
            2,
        ),
        (Dataset.from_tensors([1, 2]), [[1, 2]], 1),
        (Dataset.from_generator(range, args=(1, 3)), [1, 2], UNKNOWN_CARDINALITY),
        (Dataset.zip(R(3), R(1, 9).repeat()), [(0, 1), (1, 2), (2, 3)], 3),
        (Dataset.zip({"b": R(1), "a": (R(1, 3),)}), [{"b": 0, "a": (1,)}], 1),
        (R(2).map(lambda x: [x, x + 1]).map(lambda a, b: a + b, AUTOTUNE), [1, 3], 2),
        (R(5).filter(lambda x: x % 2 == 1), [1, 3], UNKNOWN_CARDINALITY),
        (R(4).flat_map(R), [0, 0, 1, 0, 1, 2], UNKNOWN_CARDINALITY),
        (
            R(1, 4).interleave(lambda x: Dataset.from_tensors(x).repeat(x), 2, 2, 2),
            [1, 2, 2, 3, 3, 3],
            UNKNOWN_CARDINALITY,
        ),
        (R(1).map(lambda _: [[1], [2, 3]]).map(mila.utils.pad_sequences).take(9.5), [[[0, 1], [2, 3]]], 1),
        (R(5).batch(2), [[0, 1], [2, 3], [4]], 3),
        (R(5).map(lambda x: (x, None)).batch(2, drop_remainder=True), [([0, 1], None), ([2, 3], None)], 2),
        (R(2).map(lambda x: 0.5 if x else 0).batch(2), [[0, 0.5]], 1),
        (runs(1, 2, 0).padded_batch(3), [[[1, 0], [2, 2], [0, 0]]], UNKNOWN_CARDINALITY),
        (
            runs(1).map(lambda x: (x, "a")).padded_batch(2, ([3], []), (-1, "")),
            [([[1, -1, -1]], ["a"])],
            UNKNOWN_CARDINALITY,
        ),
        (Dataset.from_tensor_slices(["a", "b c"]).map(str.split).padded_batch(2), [[["a", ""], ["b", "c"]]], 1),
        (R(5).batch(2, True).unbatch(), [0, 1, 2, 3], 4),
        (R(5).window(2, shift=3), [[0, 1], [3, 4]], 2),
        (R(6).window(2, 1, 3, drop_remainder=True), [[0, 3], [1, 4], [2, 5]], 3),
        (Dataset.zip(R(3), R(1, 4)).window(2), [([0, 1], [1, 2]), ([2], [3])], 2),
        (R(2).repeat(2).skip(1), [1, 0, 1], 3),
        (R(0).repeat(), [], 0),
        (R(2).filter(lambda x: False).repeat().take(3), [], 3),
        (R(9).shard(4, 1).take(-1), [1, 5], 2),
        (R(1).concatenate(R(2)).enumerate(7), [(7, 0), (8, 0), (9, 1)], 3),
        (R(3).cache().prefetch(AUTOTUNE).apply(lambda data: data.skip(2)), [2], 1),
    ],
)
def test_elements_and_their_number(dataset, expected, count):
    assert plain(dataset) == plain(dataset.as_numpy_iterator()) == expected
    assert dataset.cardinality() == count


def test_a_length_that_is_not_known_raises():
    assert R(1).repeat().cardinality() == INFINITE_CARDINALITY and R(1).repeat() and R(0)
    assert len(R(5).batch(2)) == 3
    for dataset, message in ((R(1).repeat(), "endless"), (runs(1), "unknown")):
        with pytest.raises(TypeError, match=message):
            len(dataset)


def test_a_long_chain_of_concatenations():
    dataset = R(0)
    for start in range(2000):
        dataset = dataset.concatenate(R(start, start + 1))
    assert plain(dataset) == list(range(2000))


IMAGES = Dataset.from_tensor_slices((np.zeros((10, 4, 3), "uint8"), list("abcdefghij")))


@pytest.mark.parametrize(
    "dataset, expected",
    [
        (IMAGES, (((4, 3), "uint8"), ((), "string"))),
        (IMAGES.batch(4, True).unbatch().batch(4), (((None, 4, 3), "uint8"), ((None,), "string"))),
        (IMAGES.batch(4).map(lambda x, y: ops.cast(x, "float32")).take(1), (((None, 4, 3), "float32"),)),
        (runs(1, 2).enumerate(), (((), "int64"), ((None,), "int32"))),
        (runs(1, 2).padded_batch(2, [5], drop_remainder=True), (((2, 5), "int32"),)),
        (R(4).window(2).flat_map(lambda window: window.batch(2, True)), (((2,), "int64"),)),
        (Dataset.from_tensors([1.0]).concatenate(Dataset.from_tensors([1.0, 2.0])), (((None,), "float32"),)),
        (Dataset.from_generator(list, (np.int8, str), ([None], [])), (((None,), "int8"), ((), "string"))),
    ],
)
def test_element_spec(dataset, expected):
    assert tree.flatten(dataset.element_spec) == [TensorSpec(*spec) for spec in expected]


def test_functions_get_and_give_numpy():
    Pair = collections.namedtuple("Pair", "left right")
    given = Dataset.from_tensor_slices(Pair([pathlib.Path("a")], pd.Series([2], dtype="Int64")))
    (element,) = given.map(lambda pair: (pair.left, ops.full(2, pair.right), 1, 1.5, 2**40, 1e9 + 0.5, [[1], [2]]))
    assert type(element[0]) is str and type(element[1]) is np.ndarray and element[-1].shape == (2, 1)
    assert [str(leaf.dtype) for leaf in element[2:6]] == ["int32", "float32", "int64", "float64"]


def refilling():
    buffer = np.zeros(1)
    for buffer[0] in range(3):
        yield buffer


def test_nothing_that_is_kept_can_be_overwritten():
    def doubled(x):
        x *= 2
        return x

    rows = np.arange(3.0)[:, None]
    sources = [
        Dataset.from_tensor_slices(rows),
        Dataset.from_generator(refilling),
        Dataset.from_tensors(rows).unbatch(),
    ]
    sources.append(Dataset.from_generator(refilling, output_signature=TensorSpec([1], "float64")))
    for source in [*sources, *(each.cache() for each in sources)]:
        assert plain(source.map(doubled).batch(3).repeat(2)) == [[[0], [2], [4]]] * 2
    assert rows.ravel().tolist() == [0, 1, 2]


@pytest.mark.parametrize("on_disk", [False, True])
def test_a_cache_loads_each_element_once(on_disk, tmp_path):
    loads = []
    dataset = R(6).map(lambda x: loads.append(x) or {"x": x}, 2).cache(tmp_path / "cache" if on_disk else "")
    assert plain(dataset.take(2)) == [{"x": 0}, {"x": 1}]
    loads.clear()
    for _ in range(2):
        assert sorted(element["x"] for element in dataset.repeat(2).shuffle(12)) == sorted([*range(6)] * 2)
    assert set(loads) == set(range(6))
    assert sys.platform == "win32" or not list(tmp_path.iterdir())  # There, an open file keeps its name.
    loads.clear()
    assert len(plain(dataset.batch(2))) == 3 and not loads


def test_files_are_listed_without_what_systems_leave(tmp_path, monkeypatch):
    for name in ("b/2.png", "a/1.png", "a/._1.png", "a/Thumbs.db", "b/Desktop.ini", "__MACOSX/1.png", ".old/3.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    expected = [str(tmp_path / "a/1.png"), str(tmp_path / "b/2.png")]
    assert list(Dataset.list_files(tmp_path / "*/*", shuffle=False)) == expected
    assert sorted(Dataset.list_files([str(tmp_path / "a/*"), str(tmp_path / "b/*")])) == expected
    assert list(Dataset.list_files(tmp_path / ".old/*")) == [str(tmp_path / ".old/3.png")]
    monkeypatch.chdir(tmp_path / "a")
    for pattern in ("./../b/*", "../b/*"):  # On Windows, such paths come back with both kinds of slash.
        assert [pathlib.Path(path) for path in Dataset.list_files(pattern)] == [pathlib.Path("../b/2.png")]


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: Dataset.from_tensor_slices(([1], [1, 2])), r"equally many rows.*\(1,\), \(2,\)"),
        (lambda: Dataset.from_tensor_slices(1), "equally many rows"),
        (lambda: Dataset.from_tensor_slices([[1], [1, 2]]), "padded_batch"),
        (lambda: Dataset.from_tensor_slices([("a.jpg", 1)]), "both strings and numbers"),
        (lambda: R(254, 258, output_type="uint8"), "out of range for uint8"),
        (lambda: Dataset.from_generator(refilling()), "without calling it"),
        (lambda: Dataset.from_generator(refilling, output_signature=TensorSpec([2])), r"gave shape \(1,\)"),
        (lambda: Dataset.from_generator(lambda: [300], "uint8"), "300, which the uint8"),
        (lambda: Dataset.from_generator(refilling, ("int32", "int32")), "to nest as"),
        (lambda: Dataset.list_files("/no/such/*.png"), "No file matches"),
        (lambda: Dataset.zip(R(1), [1]), "takes datasets"),
        (lambda: R(2).filter(lambda x: x), "one boolean"),
        (lambda: R(2).flat_map(lambda x: [x]), "must return a `Dataset`"),
        (lambda: runs(1, 2).batch(2), r"shapes \(1,\) and \(2,\)"),
        (lambda: R(2).map(lambda x: (x, x) if x else x).batch(2), "nest as"),
        (lambda: runs(3).padded_batch(1, [2]), r"shape \(3,\) to \(2,\)"),
        (lambda: runs(3).padded_batch(1, padding_values=0.5), "Cannot pad int32"),
        (lambda: R(1).unbatch(), "equally many rows"),
        (lambda: R(1).batch(0), "batch_size"),
        (lambda: R(1).shard(2, 2), "index"),
        (lambda: R(1).repeat().cache(), "before `repeat`"),
        (lambda: R(1).repeat().shuffle(R(1).repeat().cardinality()), "buffer_size"),
        (lambda: R(1).concatenate(R(1).enumerate()), "nest alike"),
    ],
)
def test_refusals(make, message):
    with pytest.raises((ValueError, TypeError, FileNotFoundError), match=message):
        list(make())


def test_functions_may_call_layers_that_a_model_holds_too(device):
    rows = np.random.default_rng(0).normal(size=(8, 3)).astype("float32")
    dense, scale = layers.Dense(2), layers.Normalization()
    scale.adapt(Dataset.from_tensor_slices(rows).batch(3))
    dataset = Dataset.from_tensor_slices(rows).batch(1).map(lambda x: ops.tanh(dense(scale(x * ops.ones(3)))), 4)
    mapped = np.concatenate(list(dataset))
    model = mila.Sequential([scale, dense, layers.Activation("tanh")])
    np.testing.assert_allclose(mapped, model.predict(rows), atol=2e-3)


def test_texts_are_batched_as_objects():
    (batch,) = Dataset.from_tensor_slices(np.array(["a", "bcd"])).map(str.upper).batch(2)
    assert batch.dtype == object
    assert_array_equal(batch, ["A", "BCD"])

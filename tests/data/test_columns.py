import h5py
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from mila.data.table import Table
from mila.utils import pack_x_y_sample_weight, unpack_x_y_sample_weight

VALUES = np.arange(12.0).reshape(6, 2)


def memory_map(folder):
    np.save(folder / "x.npy", VALUES)
    return np.load(folder / "x.npy", mmap_mode="r")


def hdf5_dataset(folder):
    return h5py.File(folder / "x.h5", "w").create_dataset("x", data=VALUES, dtype=">f8")


FORMS = {
    "float64": lambda _: VALUES,
    "big-endian": lambda _: VALUES.astype(">f4"),
    "big-endian integers": lambda _: VALUES.astype(">i8"),
    "fortran": lambda _: np.asfortranarray(VALUES),
    "negative strides": lambda _: VALUES[::-1].copy()[::-1],
    "uint8": lambda _: VALUES.astype("uint8"),
    "uint64": lambda _: VALUES.astype("uint64"),
    "long double": lambda _: VALUES.astype(np.longdouble),
    "objects": lambda _: VALUES.astype(object),
    "lists": lambda _: VALUES.tolist(),
    "list of tuples": lambda _: [tuple(row) for row in VALUES.tolist()],
    "frame": lambda _: pd.DataFrame(VALUES, index=list("fedcba")),
    "nullable frame": lambda _: pd.DataFrame(VALUES).astype({0: "Int64", 1: "Float32"}),
    "categorical frame": lambda _: pd.DataFrame(VALUES).astype({0: "category"}),
    "series of rows": lambda _: pd.Series(list(VALUES)),
    "memory map": memory_map,
    "hdf5": hdf5_dataset,
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("rows", [slice(1, 4), np.array([5, 0, 3])], ids=["slice", "shuffled"])
def test_every_form_gives_the_same_rows(form, rows, tmp_path):
    batch = Table(FORMS[form](tmp_path)).take(rows)
    assert_array_equal(batch, VALUES[rows])
    assert type(batch) is np.ndarray and batch.flags.c_contiguous and batch.dtype.isnative
    assert batch.dtype in ("float32", "int32", "uint8")


def test_frame_with_flags_and_gaps():
    frame = pd.DataFrame({"flag": [True, False], "age": pd.array([3, None], "Int64")})
    assert_array_equal(Table(frame).take(), [[1, 3], [0, np.nan]])


def test_large_integers_keep_their_value():
    assert Table(np.array([1, 2**40])).take().tolist() == [1, 2**40]


def test_nesting_and_missing_inputs_are_kept():
    x, y = Table({"b": VALUES, "a": [VALUES, None]}, (VALUES, VALUES)).take(slice(2))
    assert list(x) == ["b", "a"] and x["a"][1] is None and isinstance(y, tuple)
    assert_array_equal(x["a"][0], VALUES[:2])


@pytest.mark.parametrize(
    "arguments, message",
    [
        ((pd.DataFrame({"age": [1, 2], "town": ["Oslo", "Lima"]}),), r"x\['town'\].*'Oslo'"),
        ((pd.DataFrame({"day": pd.to_datetime(["2020-01-01"])}),), r"x\['day'\]` must hold numbers"),
        ((VALUES[:2], ["cat", "dog"]), "`y` must hold numbers.*'cat'"),
        (([[1, 2], [3]],), "differ in length"),
        ((pd.Series([[1, 2], [3]]),), "differ in length"),
        ((VALUES, VALUES[:4]), "`x` has 6, `y` has 4"),
        ((VALUES, VALUES, np.ones(5)), "`sample_weight` has 5"),
        ((VALUES, 3), "single value"),
        ((VALUES[:0],), "empty"),
        (([],), "empty"),
        ((None,), "empty"),
        ((VALUES, VALUES, None, [1.0, 2.0]), "dict.enumerate"),
        ((VALUES, VALUES, None, {"cat": 2.0}), "class numbers"),
        ((VALUES, VALUES, None, {0: -1.0}), r"class_weight\[0\]"),
        ((VALUES, VALUES, np.ones(6), {0: 1.0}), "both"),
        ((VALUES, [VALUES, VALUES], None, {0: 1.0}), "exactly one"),
    ],
)
def test_bad_data_is_explained(arguments, message):
    with pytest.raises(ValueError, match=message):
        Table(*arguments)


@pytest.mark.parametrize(
    "y, expected",
    [
        ([0, 2, 1], [1, 5, 3]),
        ([[0.0], [2.0], [1.0]], [1, 5, 3]),
        ([[1, 0, 0], [0, 0, 1], [0, 1, 0]], [1, 5, 3]),
        ([[0, 2], [1, 1], [2, 0]], [[1, 5], [3, 3], [5, 1]]),
    ],
    ids=["labels", "column", "one-hot", "tokens"],
)
def test_class_weights(y, expected):
    assert_array_equal(Table(VALUES[:3], y, class_weight={1: 3, "2": 5.0}).take()[2], expected)


@pytest.mark.parametrize("parts", [("x", None, None), (("a", "b"), None, None), ("x", "y", None), ("x", None, "w")])
def test_packing_round_trip(parts):
    assert unpack_x_y_sample_weight(pack_x_y_sample_weight(*parts)) == parts

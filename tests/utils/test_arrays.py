import numpy as np
import pytest
from numpy.testing import assert_array_equal

from mila import ops, preprocessing, utils


@pytest.mark.parametrize(
    ("rows", "options", "value"),
    [
        ([[0.5, 1]], {}, "0.5"),
        ([np.array([2**31])], {}, "2147483648"),
        ([[2**70]], {"dtype": "int64"}, "int64"),
        ([np.array([np.nan])], {}, "nan"),
        ([[1], []], {"value": 0.5}, "0.5"),
        ([[1], []], {"value": np.int64(-1), "dtype": "uint8"}, "-1"),
        ([[2**24 + 1]], {"dtype": "float32"}, "16777217"),
        ([[1e6]], {"dtype": "float16"}, "1000000"),
    ],
)
def test_padding_changes_no_value(rows, options, value):
    with pytest.raises(ValueError, match=f"{value}.*`dtype`"):
        utils.pad_sequences(rows, **options)


def test_padding_takes_whole_floats_and_ignores_what_it_cuts():
    assert_array_equal(utils.pad_sequences([[0.5, 1.0, 2.0], (3,), range(0)], 2), [[1, 2], [0, 3], [0, 0]])
    assert_array_equal(utils.pad_sequences([[0.1], []], dtype="float32", value=np.nan), np.float32([[0.1], [np.nan]]))


@pytest.mark.parametrize("form", [np.array, ops.convert_to_tensor])
def test_labels_are_whole_and_in_range(form):
    assert_array_equal(utils.to_categorical(form([1.0, 0.0]), 2), [[0, 1], [1, 0]])
    for label in (0.5, np.nan, -1, 2):
        with pytest.raises(ValueError, match=str(label)):
            utils.to_categorical(form([label]), 2)


def test_the_classes_are_counted_from_the_labels():
    for labels in ([[2], [0]], ops.convert_to_tensor([2, 0])):
        assert_array_equal(utils.to_categorical(labels), [[0, 0, 1], [1, 0, 0]])


def test_numbers_and_strings_are_padded_and_cut_at_the_start():
    assert preprocessing.sequence.pad_sequences([[1, 2, 3], [4], []], 2).tolist() == [[2, 3], [0, 4], [0, 0]]
    assert utils.pad_sequences([["long"], []], dtype=str, value="-").tolist() == [["long"], ["-"]]
    with pytest.raises(ValueError, match="list of sequences"):
        utils.pad_sequences([1, 2])

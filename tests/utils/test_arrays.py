import numpy as np
import pytest
from numpy.testing import assert_array_equal

from mila import ops, utils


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

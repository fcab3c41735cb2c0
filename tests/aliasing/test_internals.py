import numpy as np
import pytest
from numpy.testing import assert_array_equal

from mila.aliasing.internals import class_weight_to_sample_weights

LABELS = np.array([0, 1, 2, 0], "int32")


@pytest.mark.parametrize("y", [LABELS, LABELS[:, None], np.eye(3)[LABELS]], ids=["labels", "column", "one-hot"])
def test_each_row_gets_the_weight_of_its_class(y):
    assert_array_equal(class_weight_to_sample_weights(y, {0: 5.0, 2: 0.5}), [5, 1, 0.5, 5])


def test_names_of_classes_are_refused_as_in_fit():
    with pytest.raises(ValueError, match="class numbers"):
        class_weight_to_sample_weights(LABELS, {"spam": 5.0})

import numpy as np
import pytest

from mila.data import Dataset
from mila.utils import split_dataset


@pytest.mark.parametrize("sizes", [{"right_size": 0.3}, {"left_size": 7}, {"left_size": 0.7, "right_size": 3}], ids=str)
def test_a_size_is_a_count_or_a_fraction(sizes):
    left, right = split_dataset((np.arange(10), -np.arange(10)), **sizes)
    assert (list(left), list(right)) == ([(n, -n) for n in range(7)], [(7, -7), (8, -8), (9, -9)])


def test_batches_are_split_by_their_samples():
    parts = split_dataset(Dataset.range(5).batch(2).prefetch(1), 3)
    assert [[batch.tolist() for batch in part] for part in parts] == [[[0, 1], [2]], [[3, 4]]]


def test_columns_may_be_lists():
    first, _ = split_dataset((["a", "b", "c"], [0, 1, 2]), 2)
    assert list(first) == [("a", 0), ("b", 1)]


def test_a_shuffled_split_shares_no_sample_and_repeats_with_its_seed():
    (left, right), (again, _) = (map(list, split_dataset(np.arange(10), 7, shuffle=True, seed=1)) for _ in range(2))
    assert left == again != list(range(7)) and sorted(left + right) == list(range(10))


@pytest.mark.parametrize(
    ("dataset", "sizes", "message"),
    [
        (Dataset.range(7), (5, 5), "from 7 samples"),
        (Dataset.range(7), (None, 0), "from 7 samples"),
        (Dataset.range(7), (), "needs a `left_size`"),
        (Dataset.range(7).repeat(), (5,), "endless"),
    ],
)
def test_refusals(dataset, sizes, message):
    with pytest.raises(ValueError, match=message):
        split_dataset(dataset, *sizes)

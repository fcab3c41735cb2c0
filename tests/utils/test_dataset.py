import numpy as np
import pytest

import mila


def rows(dataset):
    return np.concatenate(list(dataset)).ravel().tolist()


@pytest.mark.parametrize("change", [lambda data: data, lambda data: data.map(abs).shuffle(4).batch(1)])
def test_take_and_skip_split_a_shuffled_dataset(change):
    mila.utils.set_random_seed(0)
    whole = change(mila.utils.timeseries_dataset_from_array(np.arange(40), None, 1, batch_size=4, shuffle=True))
    head = whole.take(3)
    assert set(rows(head)) != set(rows(head))
    tail = whole.skip(3)
    assert sorted(rows(head) + rows(tail)) == sorted(rows(tail) + rows(head)) == list(range(40))
    assert rows(whole) != rows(whole)
    again = head.shuffle(3)
    assert len({tuple(rows(again)) for _ in range(9)}) > 1 and set(rows(again)) == set(rows(head))

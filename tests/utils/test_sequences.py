import numpy as np
import pytest
from numpy.testing import assert_array_equal

from mila.utils import pack_sequences


def test_each_goes_to_the_fullest_row_that_has_room():
    tokens, positions, segments = pack_sequences([[1], [2] * 5, [], [3] * 4, [4, 4], [5] * 3], 8, value=-1)
    assert tokens.tolist() == [[2, 2, 2, 2, 2, 5, 5, 5], [3, 3, 3, 3, 4, 4, 1, -1]]
    assert positions.tolist() == [[0, 1, 2, 3, 4, 0, 1, 2], [0, 1, 2, 3, 0, 1, 0, 0]]
    assert segments.tolist() == [[1, 1, 1, 1, 1, 2, 2, 2], [1, 1, 1, 1, 2, 2, 3, 0]]


def test_rows_are_nearly_full_and_hold_every_sequence_beside_its_targets():
    rng = np.random.default_rng(0)
    sequences = [rng.integers(1, 999, length, "uint16") for length in rng.integers(0, 100, 3000)]
    packed = pack_sequences(iter(sequences), 128)
    for sequence, place in zip(sequences, packed.places, strict=True):
        assert_array_equal(packed.tokens[place], sequence, strict=True)
        assert_array_equal(packed.positions[place], range(len(sequence)))
    assert np.count_nonzero(packed.segments) == sum(map(len, sequences)) > 0.98 * packed.tokens.size
    targets = pack_sequences([np.stack([x / 2, x / 4], 1) for x in sequences], 128).tokens
    assert_array_equal(targets, packed.tokens[..., None] / [2, 4])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: pack_sequences([[1], [1, 2, 3]], 2), "Sequence 1 has 3 steps, but `length` is 2"),
        (lambda: pack_sequences([1, 2, 3], 4), r"`sequences\[0\]` must be a sequence"),
        (lambda: pack_sequences([np.ones((2, 3)), np.ones((2, 4))], 4), "all of one shape"),
        (lambda: pack_sequences([], 4), "needs steps"),
        (lambda: pack_sequences([np.ones(2, "uint16")], 4, value=-1), "uint16, which cannot hold the padding -1"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()

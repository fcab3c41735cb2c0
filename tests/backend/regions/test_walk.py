"""Walks against NumPy's views of an array of its own positions."""

import numpy as np
import pytest

from mila.backend.regions import Walk

LENGTHS = 1, 2, 3, 4, 6


def elements(walk, size):
    points = np.arange(size)
    return sum((points // unit % length * stride for unit, length, stride in walk.terms), np.full(size, walk.offset))


def random_view(rng, size):
    """A view of `arange(size)` in some shape, and the walk that says the same."""
    shape = []
    while (rest := size // np.prod(shape, dtype=int)) > 1 and len(shape) < 3:
        shape.append(rng.choice([n for n in range(1, rest + 1) if rest % n == 0]))
    array = np.arange(size).reshape(*shape, -1)
    view = array[tuple(slice(rng.integers(n) * rng.integers(2), None, rng.choice([1, 1, 2])) for n in array.shape)]
    view = np.flip(view, rng.integers(view.ndim)) if rng.random() < 0.3 else view
    view = np.broadcast_to(view, (rng.choice(LENGTHS), *view.shape)).transpose(rng.permutation(view.ndim + 1))
    steps = tuple(step // view.itemsize for step in view.strides)
    return view.ravel(), Walk.strided(view.shape, steps, int(view.flat[0]))


def test_a_chain_of_views_is_one_walk_or_none():
    rng, joined = np.random.default_rng(0), 0
    for _ in range(2000):
        earlier, second = random_view(rng, int(np.prod(rng.choice(LENGTHS, 4))))
        later, first = random_view(rng, earlier.size)
        np.testing.assert_array_equal(elements(first, later.size), later)
        if walk := first.then(second):
            np.testing.assert_array_equal(elements(walk, later.size), earlier[later])
            joined += 1
    assert 1000 < joined < 2000


def test_equal_walks_are_equal():
    assert Walk.strided((2, 1, 3, 4), (12, 99, 4, 1)) == Walk.dense(24)
    swap = Walk.strided((3, 2), (1, 3))
    assert Walk.strided((2, 3), (1, 2)).then(swap) == Walk.dense(6)


@pytest.mark.parametrize(("cut", "fits"), [(1, True), (2, True), (3, False), (6, False), (8, True), (24, True)])
def test_rows_fit_where_no_term_straddles_them_unevenly(cut, fits):
    walk = Walk.broadcast((6, 1), (6, 4))
    assert walk.fits(cut) == fits
    if fits:
        rows, cols = (Walk(0, walk.between(*pair)) for pair in ((cut, 24), (1, cut)))
        whole = elements(rows, 24 // cut)[:, None] + elements(cols, cut)
        np.testing.assert_array_equal(whole.ravel(), elements(walk, 24))

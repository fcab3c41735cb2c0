import numpy as np
import pytest

import mila
from mila import ops

X = np.arange(6, dtype="float32").reshape(1, 2, 3) / 4


@pytest.mark.parametrize(
    "use",
    [
        lambda x: x.reshape(-1, 3, 2) + x.reshape((-1, 3, 2)) + x.transpose(0, 2, 1) + x.swapaxes(1, 2),
        lambda x: x.sum(1) + x.mean(axis=1) + x.std(1) + x.var(1) + x.max(1) + x.min(1),
        lambda x: x.argmax(-1) + x.argmin(axis=-1) + (x > 1).any(-1).astype("int32") + (x > 0).all(-1),
        lambda x: x.clip(0.3, 1).round() + x.flatten()[1] + x[:, :1].squeeze(1)[:, None],
    ],
)
def test_methods_are_numpys(use, run):
    source = mila.Input((2, 3))
    for found in (run(use)(ops.array(X)), mila.Model(source, use(source))(X)):
        np.testing.assert_allclose(found, use(X), rtol=1e-6)


def test_numpys_functions_give_arrays():
    x = ops.array(X)
    assert (type(np.mean(x)), type(np.argmax(x)), type(np.squeeze(x))) == (np.float32, np.intp, np.ndarray)
    assert np.concatenate([x, mila.Variable(X)]).tolist() == 2 * x.tolist()
    assert mila.jit(lambda x: ops.ones(np.shape(x)))(x).shape == X.shape


def test_numbers_kept_as_objects_are_numbers():
    assert ops.array(X.astype(object)).tolist() == X.tolist()
    with pytest.raises(ValueError, match="missing `return`"):
        ops.sum(None)


@pytest.mark.parametrize(
    "use",
    [
        lambda x: (x & 3, 3 | x, x ^ x[::-1], ~x, x << 2, 1 << (x & 7), x >> 1, 99 >> (x & 7)),
        lambda x: ((x > 0) & x, (x > 0) ^ (x < 6), ~(x > 0) | True),
    ],
)
def test_operators_work_on_the_bits_of_integers(use, run):
    x = np.array([6, -5, 0, 77], "int32")
    for found, expected in zip(run(use)(ops.array(x)), use(x), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


def test_as_in_keras_they_are_logical_on_symbolic_integers():
    x = mila.Input((3,), dtype="int32")
    assert {y.dtype for y in (x & 3, 3 | x, x ^ x, ~x, ops.array(1) & x)} == {"bool"}


def test_the_index_of_a_loop_shifts_as_a_python_number_does():
    total = mila.jit(lambda x: ops.fori_loop(38, 41, lambda i, total: total + float(1 << i), x))
    assert float(total(ops.zeros(()))) == 7 * 2**38

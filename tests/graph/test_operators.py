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


@pytest.mark.parametrize("operation", [lambda x: x & 3, lambda x: 3 | x, lambda x: ~x])
def test_logical_operators_refuse_integers(operation):
    with pytest.raises(TypeError, match="take booleans"):
        operation(ops.array([6]))

import numpy as np
import pytest
from numpy.testing import assert_allclose

from mila import activations, ops

X = np.array([-2, 0.5, 1, 7], "float32")


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        (None, {}, X),
        ("exponential", {}, np.exp(X)),
        ("mish", {}, X * np.tanh(np.logaddexp(0, X))),
        ("gelu", {}, [-0.04550026, 0.34573123, 0.84134475, 7]),
        ("relu", {"max_value": 6}, [0, 0.5, 1, 6]),
        ("relu", {"threshold": 1}, [0, 0, 0, 7]),
        ("relu", {"negative_slope": 0.5, "threshold": 0.75, "max_value": 2}, [-1.375, -0.125, 1, 2]),
    ],
)
def test_values(name, settings, expected, device):
    assert_allclose(activations.get(name)(X, **settings), expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("name", sorted(set(activations.__all__) - {"get", "serialize", "deserialize"}))
def test_built_in_functions_are_saved_by_name(name):
    assert activations.serialize(activations.get(name)) == name.replace("swish", "silu")


def test_a_threshold_hides_no_nan(device):
    assert_allclose(activations.relu([np.nan, 0.5, 2], threshold=1), [np.nan, 0, 2])


def test_a_users_function_needs_custom_objects():
    def cube(x):
        return x**3

    config = activations.serialize(cube)
    assert activations.deserialize(config, {"cube": cube}) is cube
    with pytest.raises(ValueError, match="Unknown name 'cube'"):
        activations.deserialize(config)


@pytest.mark.parametrize("op", [ops.relu, ops.gelu, ops.sigmoid, ops.sin])
def test_an_op_comes_back_from_its_config_with_the_same_values(op):
    assert_allclose(activations.deserialize(activations.serialize(op))(X), op(X), rtol=1e-6)

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mila import initializers, ops, random
from mila.random import seeds

SHAPE = 3, 3, 40, 80


@pytest.mark.parametrize(
    ("name", "stddev", "reach"),
    [
        ("random_normal", 0.05, None),
        ("random_uniform", 0.05 / 3**0.5, 3**0.5),
        ("truncated_normal", 0.05 * 0.8796, 2 / 0.8796),
        ("variance_scaling", 360**-0.5, 2 / 0.8796),
        ("glorot_normal", 540**-0.5, 2 / 0.8796),
        ("glorot_uniform", 540**-0.5, 3**0.5),
        ("he_normal", 180**-0.5, 2 / 0.8796),
        ("he_uniform", 180**-0.5, 3**0.5),
        ("lecun_normal", 360**-0.5, 2 / 0.8796),
        ("lecun_uniform", 360**-0.5, 3**0.5),
    ],
)
def test_spread(name, stddev, reach):
    seeds.set_seed(0)
    values = initializers.get(name)(SHAPE) / stddev
    assert (values.shape, values.dtype) == (SHAPE, "float32")
    assert (values.mean(), values.std()) == pytest.approx((0, 1), abs=0.02)
    assert np.abs(values).max() > 3 if reach is None else np.abs(values).max() == pytest.approx(reach, rel=0.01)


@pytest.mark.parametrize(("mode", "fan"), [("fan_in", 3), ("fan_out", 3200)])
def test_fans_can_be_counted_along_any_axes(mode, fan):
    initializer = initializers.VarianceScaling(mode=mode, seed=0, input_axes=[0], output_axes=[2, 3])
    assert initializer(SHAPE).var() == pytest.approx(1 / fan, rel=0.03)


@pytest.mark.parametrize("shape", [(7, 3), (3, 7), (2, 2, 4)])
def test_orthogonal(shape):
    matrix = initializers.Orthogonal(gain=2)(shape).reshape(-1, shape[-1])
    assert_allclose(np.linalg.svd(matrix, compute_uv=False), 2, rtol=1e-6)


@pytest.mark.parametrize(
    ("initializer", "expected"),
    [
        ("zeros", [[0, 0, 0]] * 2),
        (initializers.Ones, [[1, 1, 1]] * 2),
        (initializers.Constant(np.array([1, 2, 3])), [[1, 2, 3]] * 2),
        (initializers.Identity(2), [[2, 0, 0], [0, 2, 0]]),
    ],
)
def test_fixed_values_survive_a_config(initializer, expected):
    config = json.dumps(initializers.serialize(initializers.get(initializer)))
    assert_array_equal(initializers.get(json.loads(config))((2, 3), "float16"), np.float16(expected), strict=True)


@pytest.mark.parametrize(("seed", "repeats"), [(3, True), (None, False), (random.SeedGenerator(3), False)])
def test_only_an_integer_seed_repeats(seed, repeats):
    initializer = initializers.deserialize(initializers.serialize(initializers.HeNormal(seed)))
    assert np.array_equal(initializer((9,)), initializer((9,))) == repeats


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: initializers.get("glorot"), "Unknown name 'glorot'"),
        (lambda: initializers.get(0.5), "Constant"),
        (lambda: initializers.RandomNormal(stddev=-1), "stddev"),
        (lambda: initializers.VarianceScaling(mode="in"), "fan_in"),
        (lambda: initializers.Constant([1, 2])((3,)), "cannot fill"),
        (lambda: initializers.Identity()((3,)), "matrix"),
        (lambda: initializers.Orthogonal()((3,)), "two axes"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_setting_may_be_a_scalar_tensor():
    assert initializers.RandomNormal(stddev=1 / ops.sqrt(4.0)).get_config()["stddev"] == 0.5

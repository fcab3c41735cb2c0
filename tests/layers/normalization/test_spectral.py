import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mila
from mila import layers
from tests.layers.checks import CHECKS, Case

X = np.random.default_rng(0).normal(size=(8, 5)).astype("float32")
CASES = [
    Case(lambda: layers.SpectralNormalization(layers.Dense(3)), [(4, 5)], id="Dense"),
    Case(lambda: layers.SpectralNormalization(layers.Embedding(9, 3)), [(4,)], ids=9, id="Embedding"),
]


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)
@pytest.mark.parametrize("case", CASES, ids=str)
def test_layer(case, check, device):
    check(case)


@pytest.mark.parametrize("policy", ["float32", "mixed_bfloat16"])
def test_a_step_of_fit_normalizes_the_kernel_and_then_updates_it(policy, device):
    mila.config.set_dtype_policy(policy)
    layer = layers.SpectralNormalization(layers.Dense(3, use_bias=False), power_iterations=40)
    model = mila.Sequential([mila.Input((5,)), layer])
    layer.kernel.assign(X[:5, :3] + 2)
    normalized = layer.kernel.numpy() / np.linalg.norm(layer.kernel.numpy(), 2)
    model.compile(mila.optimizers.SGD(0.1), "mse")
    model.fit(X, np.zeros((8, 3)), verbose=0)
    expected = normalized - 0.1 * 2 * X.T @ (X @ normalized) / 24
    assert_allclose(layer.layer.kernel.numpy(), expected, atol=1e-5 if policy == "float32" else 2e-3)


def test_a_kernel_of_zeros_changes_nothing(device):
    layer = layers.SpectralNormalization(layers.Dense(3, kernel_initializer="zeros"))
    layer.build(X.shape)
    before = layer.get_weights()
    layer(X, training=True)
    for found, expected in zip(layer.get_weights(), before, strict=True):
        assert_array_equal(found, expected)


@pytest.mark.parametrize(
    "make", [layers.ReLU, lambda: layers.Dense(2, lora_rank=1), lambda: layers.Dense(2, dtype="int8_from_float32")]
)
def test_it_needs_a_kernel_in_floats(make):
    with pytest.raises(ValueError, match="needs a layer with a `kernel` or `embeddings`"):
        layers.SpectralNormalization(make())(X)

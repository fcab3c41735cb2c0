"""A weight's gradient sums over all rows of a batch. Equal terms drift most: by percents, if added one by one."""

import numpy as np
import pytest

import mila
from mila import layers, ops


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("rows, cols, depth", [(1, 2, 4_000_000), (7, 1, 4_000_000), (3, 131, 70_001)])
def test_a_long_product(device, rows, cols, depth, transposed):
    a, b = np.full((rows, depth), 0.1, "float32"), np.full((depth, cols), 0.1, "float32") * np.arange(1, cols + 1)
    product = mila.jit(lambda a, b: ops.matmul(ops.transpose(a) if transposed else a, b))
    result = product(np.ascontiguousarray(a.T) if transposed else a, b)
    np.testing.assert_allclose(result, np.tile(depth * 0.01 * np.arange(1, cols + 1), (rows, 1)), rtol=2e-4)


@pytest.mark.usefixtures("without_tf32")
def test_a_long_product_with_its_bias_and_relu(device):
    rng = np.random.default_rng(0)
    x, layer = rng.normal(size=(5, 140_000)).astype("float32"), layers.Dense(150, "relu", bias_initializer="normal")
    result = mila.Sequential([layer]).predict_on_batch(x)
    kernel, bias = layer.get_weights()
    np.testing.assert_allclose(result, np.maximum(x.astype("float64") @ kernel + bias, 0), atol=1e-4)


@pytest.mark.parametrize(
    "make, shape",
    [
        (lambda: layers.Dense(2), (4_000_000, 2)),
        (lambda: layers.Conv2D(2, 1), (64, 250, 250, 2)),
        (lambda: layers.DepthwiseConv2D(1), (64, 250, 250, 2)),
        (lambda: layers.Conv2DTranspose(2, 1), (64, 250, 250, 2)),
    ],
    ids=["Dense", "Conv2D", "DepthwiseConv2D", "Conv2DTranspose"],
)
def test_the_gradients_of_a_large_batch(device, make, shape):
    layer, x = make(), np.full(shape, 0.1, "float32")

    @mila.jit
    def gradients(x):
        with mila.GradientTape() as tape:
            total = ops.sum(layer(x) * 0.1)
        return tape.gradient(total, layer.weights)

    kernel, bias = gradients(x)
    np.testing.assert_allclose(kernel, 40_000, rtol=1e-3)
    np.testing.assert_allclose(bias, 400_000, rtol=1e-3)

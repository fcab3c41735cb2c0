"""A pattern applies where it pays, and changes no result."""

from functools import partial

import numpy as np
import pytest

import mila
from mila import layers, ops
from tests.compiler.comparison import nodes_of, trained, work_after

RNG = np.random.default_rng(0)
X = RNG.normal(size=(3, 8, 24)).astype("float32")
W = RNG.normal(size=(24, 24)).astype("float32") / 4
work = partial(work_after, "patterns")


@pytest.mark.parametrize(
    ("after", "taken_in"),
    [
        (lambda y, w: y @ w, 1),
        (lambda y, w: y @ w + y, 1),
        (lambda y, w: y * w[0], 0),
        (lambda y, w: ops.softmax(y) * w[0], 0),
        (lambda y, w: ops.multiply(*ops.split(y, 2, -1)) @ w[:12], 0),
    ],
)
def test_a_product_leaves_its_gelu_to_the_regions_that_read_it(after, taken_in, device):
    assert work(trained(lambda x, w: after(ops.gelu(x @ w), w)), X, W)["matmul_bias_gelu"] == taken_in


def across(*dense):
    block = mila.Sequential([mila.Input(X.shape[1:]), layers.Permute((2, 1)), *dense, layers.Permute((2, 1))])
    block.set_weights([RNG.normal(size=weight.shape) / 4 for weight in block.weights])
    for layer in dense:
        if layer.use_bias and layer.activation is mila.activations.relu:
            # At its kink, a ReLU's gradient turns on the last bit of its argument.
            layer.bias.assign(np.resize([3.0, -3.0], layer.units))
    return trained(block, lambda: block.weights)


@pytest.mark.parametrize(("policy", "tolerance"), [("float32", 1e-5), ("mixed_bfloat16", 3e-2)])
@pytest.mark.parametrize("use_bias", [True, False])
@pytest.mark.parametrize("activations", [[None], ["relu"], ["gelu", None], ["gelu", "relu", None]])
def test_dense_layers_across_the_steps_transpose_nothing(activations, use_bias, policy, tolerance, device):
    mila.config.set_dtype_policy(policy)
    step = across(*(layers.Dense(16, activation, use_bias) for activation in activations))
    assert work(step, X, tolerance=tolerance)["transpose"] == 0


def test_they_sum_their_gradients_in_float32(device):
    """Each sample's share is exact in bfloat16, and the sum of 257 is not."""
    mila.config.set_dtype_policy("mixed_bfloat16")
    dense = layers.Dense(2, kernel_initializer="ones")

    def step(x):
        with mila.GradientTape() as tape:
            y = ops.swapaxes(dense(ops.swapaxes(x, 1, 2)), 1, 2)
        return tape.gradient(y, dense.weights)

    x = ops.ones((257, 3, 2), "bfloat16")
    assert work(step, x)["transpose"] == 0
    assert [np.unique(gradient).tolist() for gradient in mila.jit(step)(x)] == [[514], [514]]


def test_a_tied_weight_may_stand_between_the_transposes(device):
    step = trained(lambda x, w: ops.swapaxes(ops.swapaxes(x, 1, 2) @ w.T, 1, 2))
    assert work(step, X, W[:5, :8])["transpose"] == 0


def test_a_weight_that_outweighs_a_sample_is_not_repeated(device):
    assert work(across(layers.Dense(25)), X)["transpose"] == 4


def test_other_transposes_around_a_product_stay(device):
    step = trained(lambda x, w: ops.transpose(ops.transpose(x, (2, 1, 0)) @ w, (2, 1, 0)))
    assert work(step, X, W[:3, :3])["transpose"] == 4


@pytest.mark.parametrize(
    "subscripts", ["bqhd,bkhd->bhqk", "bkhd,bqhd->bhqk", "bthd,bthe->bhde", "bthd,bthe->bhed", "bkhd,bkhe->behd"]
)
def test_a_product_reads_and_writes_its_matrices_either_way_round(subscripts, device):
    a, b = RNG.normal(size=(2, 3, 5, 2, 4)).astype("float32")
    assert work(trained(partial(ops.einsum, subscripts)), a, b)["transpose"] == 0


def test_transposes_in_a_row_become_one(device):
    assert work(lambda x: ops.transpose(ops.transpose(x, (1, 2, 0)), (2, 0, 1)) + 1, X)["transpose"] == 0
    assert work(lambda x: ops.transpose(ops.transpose(x, (1, 2, 0)), (0, 2, 1)) + 1, X)["transpose"] == 0
    assert work(lambda x: ops.transpose(ops.transpose(x, (1, 2, 0)), (1, 2, 0)), X)["transpose"] == 1


@pytest.fixture
def tensor_cores(device, without_tf32, monkeypatch):
    monkeypatch.setattr(type(mila.backend.get_context()), "product_alignment", 64)


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize(
    ("rows", "depth", "width", "padded"),
    [
        (1024, 301, 512, (304, 512)),
        (1024, 301, 515, (304, 576)),
        (4096, 301, 128, (301, 128)),
        (64, 301, 512, (301, 512)),
    ],
)
def test_large_products_get_whole_units_for_tensor_cores(rows, depth, width, padded, tied, tensor_cores):
    x, w = (RNG.normal(size=shape).astype("float32") / 5 for shape in ((rows, depth), (depth, width)))
    step, w = trained(lambda x, w: x @ (w.T if tied else w)), np.ascontiguousarray(w.T if tied else w)
    work(step, x, w)
    (product,) = (node for node in nodes_of(step, x, w) if node.op is ops.fused.linear)
    assert product.inputs[1].shape == (padded[::-1] if tied else padded)


@pytest.mark.parametrize(("dtype", "channels"), [("float32", 2), ("bfloat16", 4)])
def test_an_infinite_input_stays_in_its_group_of_a_convolution(dtype, channels, monkeypatch):
    """Tensor cores like wider groups, but the zeros between merged filters would make NaN of it."""
    x, kernel = np.ones((1, 3, 4 * channels)), np.ones((3, channels, 4))
    x[..., 0] = np.inf
    with mila.device("cpu"):
        monkeypatch.setattr(type(mila.backend.get_context()), "product_alignment", 64)
        y = mila.jit(ops.conv)(ops.cast(x, dtype), ops.cast(kernel, dtype))
    assert y.numpy().astype("float32").ravel().tolist() == [np.inf, *[3 * channels] * 3]

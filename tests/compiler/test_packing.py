"""Products that share an input become one, where that is right and pays."""

from functools import partial

import numpy as np
import pytest

import mila
from mila import GradientTape, layers, ops
from tests.compiler.comparison import trained, work_after

RNG = np.random.default_rng(0)
X = RNG.normal(size=(4, 24, 16)).astype("float32")
A, B = RNG.normal(size=(2, 16, 8)).astype("float32") / 4
KEPT = np.arange(24) < np.array([[24], [9], [1], [17]])
work = partial(work_after, "packing")


def built(layer):
    layer.build(X.shape, X.shape)
    layer.set_weights([RNG.normal(size=weight.shape) / 4 for weight in layer.weights])
    return layer


@pytest.mark.parametrize(
    ("function", "products"),
    [
        (lambda x, a, b: ops.silu(x @ a) * (x @ b), 1),
        (lambda x, a, b: ops.silu(x @ a) * (x @ b + ops.sum(b, 0)), 2),
        (lambda x, a, b: (lambda bias: ops.silu(x @ a) * (x @ b + bias))(ops.sum(b, 0)), 1),
        (lambda x, a, b: (x @ a) * (x @ b[:, ::-1]), 1),
        (lambda x, a, b: (x @ a) * (x @ (b * ops.mean(x))), 2),
        (lambda x, a, b: (x @ a) * (ops.stop_gradient(x) @ b), 2),
        (lambda x, a, b: (x @ a) * (x @ a) * ops.mean(b), 1),
    ],
)
def test_products_of_one_input_are_packed_if_their_weights_are_ready(function, products, device):
    assert work(trained(function), X, A, B)["linear"] == products


@pytest.mark.parametrize(("rows", "products"), [(1, 2), (15, 2), (16, 1)])
def test_weights_that_outweigh_the_input_are_not_copied(rows, products, device):
    assert work(lambda x, a, b: (x @ a) * (x @ b), X[0, :rows], A, B)["linear"] == products


@pytest.mark.parametrize(("activation", "kept"), [("gelu", 0), ("relu", 1)])
def test_a_product_that_keeps_its_activation_stays_apart(activation, kept, device):
    counts = work(trained(lambda x, a, b: getattr(ops, activation)(x @ a) * (x @ b)), X, A, B)
    assert (counts[f"matmul_bias_{activation}"], counts["linear"], counts["split"]) == (kept, 1, 1 - kept)


def test_a_frozen_weight_gets_no_gradient(device):
    assert work(trained(lambda x, a: (x @ a) * (x @ B)), X, A)["linear"] == 2


def test_products_on_different_tapes_stay_apart(device):
    def step(x, a, b):
        before = x @ a
        with GradientTape() as tape:
            y = before * (x @ b)
        return y, tape.gradient(y, [x, b])

    assert work(step, X, A, B)["linear"] == 2


def test_a_weight_may_be_reshaped_outside_the_tape_of_its_product(device):
    def step(x, a, b):
        tape = GradientTape()
        with tape:
            first = x @ a
        unwatched = ops.reshape(ops.ravel(b), b.shape)
        with tape:
            y = first * (x @ unwatched) + b[0]
        return tape.gradient(y, [a, b])

    assert work(step, X, A, B)["linear"] == 1


ATTENTIONS = {
    "heads": lambda: layers.MultiHeadAttention(2, 8),
    "groups": lambda: layers.GroupedQueryAttention(8, 4, 2),
}


@pytest.mark.parametrize("policy", ["float32", "mixed_bfloat16"])
@pytest.mark.parametrize("rows", [4, 1])
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("kind", ATTENTIONS)
def test_self_attention_trains_with_one_product_that_it_reads_in_place(
    kind, masked, rows, policy, device, without_tf32
):
    mila.config.set_dtype_policy(policy)
    layer, mask = built(ATTENTIONS[kind]()), KEPT[-rows:, None] if masked else None
    step = trained(lambda x: layer(x, x, attention_mask=mask), lambda: layer.weights)
    counts = work(step, X[-rows:], tolerance=1e-5 if policy == "float32" else 3e-2)
    # What is left joins the kernels and the biases, and parts their gradients.
    assert [counts[name] for name in ("linear", "linear.backward", "concatenate", "split")] == [2, 2, 2, 2]


@pytest.mark.parametrize("kind", ATTENTIONS)
def test_cross_attention_reads_its_keys_and_values_in_place(kind, device):
    layer = built(ATTENTIONS[kind]())
    counts = work(trained(layer, lambda: layer.weights), X[:, :5], X)
    assert [counts[name] for name in ("linear", "concatenate", "split")] == [3, 2, 2]


def test_decoding_copies_no_weights(device):
    layer = built(ATTENTIONS["heads"]())
    assert "concatenate" not in work(lambda x: layer(x, x), X[:, :1])


def test_a_projection_with_a_class_of_its_own_stays_apart(device):
    layer = built(ATTENTIONS["heads"]())
    binding = layer.key_dense._linear
    binding.operation_class = type("Own", (binding.operation_class,), {})
    assert work(trained(lambda x: layer(x, x), lambda: layer.weights), X)["linear"] == 3


def heads_of(x, axis=-1):
    return [ops.reshape(part, (4, -1, 2, 4)) for part in ops.split(x, 3, axis)]


@pytest.mark.parametrize(
    ("operands", "shape", "splits"),
    [
        (heads_of, (4, 16, 24), 0),
        (lambda x: heads_of(x)[::-1], (4, 16, 24), 1),
        (lambda x: heads_of(x, 1), (4, 48, 8), 1),
    ],
)
def test_attention_reads_in_place_only_what_lies_as_it_expects(operands, shape, splits, device):
    assert work(trained(lambda x: ops.dot_product_attention(*operands(x))), X.reshape(shape))["split"] == splits


@pytest.mark.parametrize("number", range(3))
def test_a_part_whose_gradient_is_wanted_keeps_it(number, device):
    def step(x):
        with GradientTape() as tape:
            heads = heads_of(x)
            y = ops.sin(ops.dot_product_attention(*heads))
        return tape.gradient(y, [x, heads[number]])

    assert work(step, X.reshape(4, 16, 24))["split"] == 1

"""Recomputation changes no result, and holds less memory."""

import copy
from collections import Counter
from contextlib import nullcontext

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mila
from mila import layers, ops
from tests.compiler.comparison import trained, work_after

RNG = np.random.default_rng(0)
X, Y = RNG.standard_normal((2, 8, 64, 16)).astype("float32")
DEPTH = 8


class Block(mila.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.norm, self.attention = layers.BatchNormalization(), layers.MultiHeadAttention(2, 8, dropout=0.1)
        self.up, self.drop, self.down = layers.Dense(128, "gelu"), layers.Dropout(0.2), layers.Dense(16)

    def call(self, x):
        x = x + self.attention(normed := self.norm(x), normed)
        return x + self.drop(self.down(self.up(x)))


class Stack(mila.Layer):
    def __init__(self, wrap=lambda block: block):
        super().__init__()
        self.blocks, self.wrap = [Block(name=f"block_{n}") for n in range(DEPTH)], wrap

    def call(self, x):
        for block in self.blocks:
            x = self.wrap(block)(x)
        return x


def functional(apply):
    x = source = mila.Input(X.shape[1:])
    for _ in range(DEPTH):
        x = apply(Block(), x)
    return mila.Model(source, x)


def nested(wrap=lambda block: block):
    return mila.Sequential([mila.Input(X.shape[1:]), Stack(wrap)])


def run_of(make, scope=None, float8=False):
    mila.utils.set_random_seed(0)
    with scope or nullcontext():
        model = make()
    if float8:
        model.quantize("float8")
    model.compile(mila.optimizers.SGD(0.01), "mse")
    model.fit(X, Y, epochs=2, verbose=0)
    program = model._train_program(X, Y)[0].program
    return model.get_weights(), program.plan.nbytes, Counter(node.op.name for node in program.operations)


WAYS = {
    "a scope around nested layers": (nested, nested, mila.RematScope),
    "names": (nested, nested, lambda: mila.RematScope("list_of_layers", layer_names=[f"block_{n}" for n in range(8)])),
    "a function in a call": (nested, lambda: nested(lambda block: mila.remat(lambda x: block(x))), None),
    "a layer in a graph": (
        lambda: functional(lambda block, x: block(x)),
        lambda: functional(lambda block, x: mila.remat(block)(x)),
        None,
    ),
    "a function in a graph": (
        lambda: functional(lambda block, x: block(x)),
        lambda: functional(mila.remat(lambda block, x: block(x))),
        None,
    ),
}


@pytest.mark.parametrize("way", WAYS)
def test_each_block_is_computed_twice_with_the_same_dropout_and_one_update(way, device):
    plain, recomputing, scope = WAYS[way]
    (expected, whole, _), (weights, memory, counts) = run_of(plain), run_of(recomputing, scope and scope())
    for got, want in zip(weights, expected, strict=True):
        assert_allclose(got, want, atol=1e-5)
    assert memory < 0.4 * whole and counts["multi_head_attention"] == 2 * DEPTH


def test_a_flat_model_is_cut_into_runs_of_layers(device):
    def flat():
        x = source = mila.Input(X.shape[1:])
        for _ in range(24):
            x = x + layers.Dense(16)(layers.Dense(64, "relu")(layers.LayerNormalization()(x)))
        return mila.Model(source, x)

    (expected, whole, _), (weights, memory, _) = run_of(flat), run_of(flat, mila.RematScope())
    for got, want in zip(weights, expected, strict=True):
        assert_allclose(got, want, atol=1e-5)
    assert memory < 0.4 * whole


@pytest.mark.parametrize("float8", [False, True])
def test_in_mixed_precision(float8, device):
    mila.mixed_precision.set_global_policy("mixed_bfloat16")
    (expected, whole, _), (weights, memory, _) = (run_of(nested, scope, float8) for scope in (None, mila.RematScope()))
    for got, want in zip(weights, expected, strict=True):
        assert_allclose(got, want, atol=1e-5)
    assert memory < 0.6 * whole


@pytest.mark.parametrize(
    ("scope", "attentions", "activations"),
    [
        (mila.RematScope(None), 1, 1),
        (mila.RematScope("activations"), 1, 2),
        (mila.RematScope("larger_than", 8 * 64 * 16), 1, 2),
        (mila.RematScope("larger_than", 8 * 64 * 16 - 1), 2, 2),
        (mila.RematScope("list_of_layers", layer_names=["none"]), 1, 1),
    ],
)
def test_modes(scope, attentions, activations):
    with mila.RematScope():
        _, _, counts = run_of(nested, scope)
    assert (counts["multi_head_attention"], counts["matmul_bias_gelu"]) == (attentions * DEPTH, activations * DEPTH)


def test_a_loop_is_repeated_and_a_call_of_python_is_not(device):
    calls = []

    def noted(x):
        calls.append(1)
        return x

    @mila.remat
    def function(x):
        gate = ops.numpy_function(noted, [ops.stop_gradient(x)], x.dtype)
        return ops.sin(ops.fori_loop(0, 20, lambda _, h: ops.tanh(h @ x * gate), x) @ x) @ x

    x = ops.array(X[0, :16] / 2)
    assert sum(n for name, n in work_after("remat", trained(function), x).items() if name.startswith("scan")) == 3
    step = mila.jit(trained(function))
    step(x), calls.clear(), step(x)
    assert calls == [1]


class Scaling(mila.Layer):
    def __init__(self):
        super().__init__()
        self.factor, self.scaled = 2.0, mila.remat(self.scale)

    def scale(self, x):
        return x * self.factor

    @mila.remat
    def call(self, x, training=False):
        return self.scaled(x) + training


def test_methods_keep_their_layer_and_their_arguments():
    model = mila.Sequential([Scaling()])
    twin = copy.deepcopy(model)
    assert_allclose(twin.predict(X, verbose=0), 2 * X)
    twin.layers[0].factor = 3.0
    assert_allclose(twin.predict(X, verbose=0), 3 * X)
    assert_allclose(model(X, training=True), 2 * X + 1)


def test_a_changed_closure_is_followed():
    factor = 2
    function = mila.jit(mila.remat(lambda x: x * factor))
    function(X)
    factor = 3
    assert_allclose(function(X), 3 * X)


def test_bad_arguments():
    with pytest.raises(ValueError, match=r"`mode`.*'half'"):
        mila.RematScope("half")
    with pytest.raises(TypeError, match="a function or a layer"):
        mila.remat(3)

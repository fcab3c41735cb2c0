"""Each pass must change the graph as promised, and the results not at all."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mila
from mila import GradientTape, Variable, ops, tree
from mila.compiler import passes

X = np.random.default_rng(0).normal(size=(5, 8)).astype("float32")
W = np.random.default_rng(1).normal(size=(8, 8)).astype("float32")


def labels(function):
    """The operations, and what the regions hold."""
    compiled, _ = mila.jit(function).prepare(X, W)
    return [word for node in compiled.program.graph.nodes for word in re.findall(r"[\w.]+", node.op.label(node))]


def tied_weights(x, w):
    with GradientTape() as tape:
        y = ops.tanh(x @ w) @ w
    return tape.gradient(y, w)


@pytest.mark.parametrize(
    ("name", "function", "gone"),
    [
        ("patterns", lambda x, w: ops.gelu(x @ w), "sigmoid"),
        ("patterns", lambda x, w: ops.relu(x @ w), "linear"),
        ("patterns", lambda x, w: x @ w.T, "transpose"),
        ("identities", lambda x, w: ops.cumsum(x * 1, 0), "multiply"),
        ("identities", lambda x, w: ops.cumsum(x[:2], 0), "region"),
        ("constants", lambda x, w: x @ ops.cumsum(ops.eye(8), 0), "cumsum"),
        ("common_subexpressions", lambda x, w: (ops.cumsum(x, 0), ops.cumsum(x, 0)), "cumsum"),
        ("addends", lambda x, w: x + x @ w, "add"),
        ("addends", tied_weights, "add"),
        ("regions", lambda x, w: ops.sum(ops.exp(-x)), "reduce"),
        ("kernels", lambda x, w: x @ w, "matmul"),
    ],
)
def test_a_pass_removes_work(name, function, gone, device):
    with passes.without(name):
        before, expected = labels(function), mila.jit(function)(X, W)
    assert labels(function).count(gone) < before.count(gone)
    assert_allclose(mila.jit(function)(X, W), expected, rtol=1e-5, atol=1e-5)


def test_dead_code_is_dropped(device):
    with passes.without("patterns"):
        assert labels(lambda x, w: (x @ w, -x)[1]) == ["region", "negative"]


def test_a_product_that_is_read_twice_is_computed_once(device):
    assert labels(lambda x, w: (ops.relu(y := x @ w), y)) == ["linear", "region", "maximum"]


MOVES = [
    lambda a, b: a + b,
    lambda a, b: a * ops.tanh(b),
    lambda a, b: a - ops.mean(b, 0),
    lambda a, b: a * ops.mean(ops.sigmoid(b)),
    lambda a, b: a,
    lambda a, b: a * 1,
    lambda a, b: a.T,
    lambda a, b: a[::-1],
    lambda a, b: ops.reshape(ops.sin(ops.ravel(a)), a.shape),
    lambda a, b: ops.stop_gradient(a),
    lambda a, b: ops.tanh(a @ b),
    lambda a, b: a + a @ ops.softmax(b).T,
    lambda a, b: ops.gelu(a @ b + b[0]) / 4,
    lambda a, b: (a[None] @ b[None])[0] / 4 + b,
    lambda a, b: ops.softmax(a, 0),
    lambda a, b: ops.where(ops.eye(len(a)), a, b),
    lambda a, b: ops.take(a, [1, 1, 0, 4, 2], 0) + b,
    lambda a, b: ops.slice_update(a, (1, 0), b[:2]),
    lambda a, b: ops.concatenate([ops.split(a, [2])[1], b[:2]]),
    lambda a, b: b * ops.sparse_categorical_crossentropy([0, 1, 1, 4, 2], a, from_logits=True) / 4,
]


def random_program(seed):
    """Makes a step of random ops, gradients and writes, with variables of its own."""
    variables = [Variable(value) for value in np.random.default_rng(seed).normal(size=(3, 5, 5)) / 2]

    def step(x):
        rng = np.random.default_rng(seed)

        def pick(items):
            return items[int(len(items) * rng.random() ** 0.5)]

        def extend(count):
            for _ in range(count):
                values.append(ops.array(MOVES[rng.integers(len(MOVES))](pick(values), pick(values))))
                if rng.random() < 0.15:
                    pick(variables).assign(pick(values))

        values = [x, *variables]
        with GradientTape() as tape:
            extend(12)
            loss = ops.mean(pick(values) * pick(values))
        values += tape.gradient(loss, [x, *variables], unconnected_gradients="zero")
        extend(6)
        return [pick(values) * 1 for _ in range(3)]

    return step, variables


@pytest.mark.parametrize("seed", range(80))
def test_random_programs_agree_with_eager(seed, device):
    """Every other program goes without one of the passes."""
    off = [sorted(passes.SWITCHES)[seed // 2 % len(passes.SWITCHES)]] * (seed % 2)
    (eager, eager_variables), (step, variables) = random_program(seed), random_program(seed)
    compiled = mila.jit(step)
    for x in (X[:, :5], X[:, 3:]):
        with passes.without(*off):
            found = compiled(x)
        expected = eager(ops.array(x))
        for got, wanted in zip(
            tree.flatten([found, variables]), tree.flatten([expected, eager_variables]), strict=True
        ):
            assert_allclose(got, wanted, atol=1e-4 * max(1, np.abs(wanted.numpy()).max()))


def test_an_unknown_pass_is_refused():
    environment = os.environ | {"MILA_DISABLE_PASSES": "chain"}
    done = subprocess.run([sys.executable, "-c", "import mila"], env=environment, capture_output=True, text=True)
    assert "ValueError: MILA_DISABLE_PASSES names ['chain']" in done.stderr


@pytest.mark.parametrize(("optimizer", "checks"), [("adamw", 1), ("ftrl", 2)])
def test_new_weights_are_checked_after_their_gradients_and_all_else_at_once(optimizer, checks):
    model = mila.Sequential([mila.Input((3,)), mila.layers.BatchNormalization(), mila.layers.Dense(2)])
    model.compile(optimizer, "mse")
    nodes = model._train_program(np.ones((4, 3)), np.ones((4, 2)))[0].program.graph.nodes
    assert [node.op.name for node in nodes].count("check") == checks

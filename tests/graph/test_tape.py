import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mila
from mila import GradientTape, Variable, ops

X = np.array([0.5, -1.0, 2.0], "float32")


def test_a_value_used_twice_gets_both_gradients(run):
    w = Variable(X)

    def step():
        with GradientTape() as tape:
            y = w * w + 3 * w
        return tape.gradient(y, w)

    assert_allclose(run(step)(), 2 * X + 3)


def test_gradients_nest_like_their_sources_and_sum_over_broadcasts(run):
    a, b = Variable(np.ones((2, 1))), Variable(X)

    def step():
        with GradientTape() as tape:
            y = a * b
        return tape.gradient(y, {"a": a, "rest": [b]})

    found = run(step)()
    assert_allclose(found["a"], np.full((2, 1), X.sum()))
    assert_allclose(found["rest"][0], [2, 2, 2])


def test_what_has_no_effect_gets_none_or_zeros(run):
    used, unused, stopped, frozen = Variable(X), Variable(X), Variable(X), Variable(X, trainable=False)

    def step():
        with GradientTape(persistent=True) as tape:
            y = used * ops.stop_gradient(stopped) * frozen
        return tape.gradient(y, [unused, stopped, frozen]), tape.gradient(y, unused, unconnected_gradients="zero")

    nothing, zeros = run(step)()
    assert all(gradient is None for gradient in nothing)
    assert_array_equal(zeros, [0, 0, 0])


def test_only_watched_variables_count_when_asked(run):
    watched, other = Variable(X, trainable=False), Variable(X)

    def step():
        with GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(watched)
            y = watched * other
        return tape.gradient(y, [watched, other])

    found = run(step)()
    assert_allclose(found[0], X)
    assert found[1] is None


def test_ops_outside_the_block_are_not_differentiated(run):
    def step(x):
        before = x * x
        with GradientTape() as tape:
            y = before * x
        return tape.gradient(y, x)

    assert_allclose(run(step)(ops.array(X)), X * X)


def test_an_intermediate_source_survives_fusion(run):
    w = Variable(np.eye(3))

    def step(x):
        with GradientTape() as tape:
            hidden = x[None] @ w
            y = ops.relu(hidden)
        return tape.gradient(y, hidden, output_gradients=np.array([[5.0, 6.0, 7.0]]))

    assert_allclose(run(step)(ops.array(X)), [[5, 0, 7]])


@pytest.mark.parametrize(
    "function", [ops.tanh, ops.sigmoid, ops.gelu, ops.softmax, lambda x: x[None] @ ops.outer(x, x)]
)
def test_second_derivatives(function, run):
    def slopes(x):
        with GradientTape() as tape:
            y = ops.sum(function(x) * X)
        return tape.gradient(y, x)

    def curvatures(x):
        with GradientTape() as tape:
            y = ops.sum(slopes(x) * X)
        return tape.gradient(y, x)

    above, below = (slopes(ops.array(X.astype(float) * (1 + h), "float64")).numpy() for h in (1e-6, -1e-6))
    assert_allclose(run(curvatures)(ops.array(X)), (above - below) / 2e-6, rtol=1e-4, atol=1e-5)


def test_a_persistent_tape_answers_twice_through_one_kernel(run):
    def step(x):
        with GradientTape(persistent=True) as tape:
            loss = ops.sparse_categorical_crossentropy([2], (x * 1.0)[None], from_logits=True)
            doubled = 2 * loss
        return tape.gradient(loss, x), tape.gradient(doubled, x)

    expected = np.exp(X) / np.exp(X).sum() - [0, 0, 1]
    assert_allclose(run(step)(ops.array(X)), [expected, 2 * expected], atol=1e-6)


def test_gradients_use_the_value_that_was_read(run):
    w = Variable(X)

    def step():
        with GradientTape() as tape:
            y = w * w
        w.assign(w * 0)
        return tape.gradient(y, w)

    assert_allclose(run(step)(), 2 * X)


def test_a_long_chain_needs_no_recursion(run):
    def step(x):
        with GradientTape() as tape:
            y = ops.fori_loop(0, 1200, lambda i, y: -y, x)
        return tape.gradient(y, x)

    assert_array_equal(run(step)(ops.array(X)), [1, 1, 1])


def test_a_tape_records_through_a_compiled_function(device):
    x = ops.array(X)
    with GradientTape() as tape:
        y = mila.jit(ops.square)(x)
    assert_allclose(tape.gradient(y, x), 2 * X)


def test_misuse_is_explained():
    x = ops.array(X)
    with GradientTape() as tape:
        y = x * x
    with pytest.raises(TypeError, match="convert_to_tensor"):
        tape.gradient(y, X)
    tape.gradient(y, x)
    with pytest.raises(RuntimeError, match="persistent=True"):
        tape.gradient(y, x)


def test_a_persistent_tape_records_gradients_taken_in_its_block(run):
    def curvature(x):
        with mila.GradientTape(persistent=True) as tape:
            slope = tape.gradient(x**3, x)
        return tape.gradient(slope, x)

    np.testing.assert_allclose(run(curvature)(ops.array([1.0, 2.0])), [6, 12], rtol=1e-5)


def test_jacobians_of_a_model_are_its_gradients_row_by_row(run):
    model = mila.Sequential([mila.Input((6, 3)), mila.layers.SimpleRNN(4), mila.layers.Dense(2, activation="gelu")])
    x, unused = ops.array(np.random.default_rng(0).normal(size=(3, 6, 3))), Variable(np.ones(5))

    def jacobians(x):
        with GradientTape(persistent=True) as tape:
            y = model(x)
        assert tape.jacobian(y, unused) is None
        return tape.jacobian(y, [x, model.weights[0], unused], "zero"), tape.batch_jacobian(y, x)

    (by_x, by_kernel, by_unused), by_rows = run(jacobians)(x)
    assert by_unused.shape == (3, 2, 5)
    for row, column in np.ndindex(3, 2):
        with GradientTape() as tape:
            y = model(x)[row, column]
        dx, dkernel = tape.gradient(y, [x, model.weights[0]])
        np.testing.assert_allclose(by_x[row, column], dx, atol=1e-5)
        np.testing.assert_allclose(by_kernel[row, column], dkernel, atol=1e-5)
        np.testing.assert_allclose(by_rows[row, column], dx[row], atol=1e-5)


def test_a_hessian_is_the_jacobian_of_a_gradient_and_has_a_gradient_itself(run):
    def derivatives(x):
        with GradientTape() as third:
            with GradientTape() as second:
                with GradientTape() as first:
                    y = ops.sum(x**3) + x[0] * x[1]
                slope = first.gradient(y, x)
            hessian = second.jacobian(slope, x)
        return hessian, third.gradient(hessian, x)

    hessian, change = run(derivatives)(ops.array([1.0, 2.0]))
    np.testing.assert_allclose(hessian, [[6, 1], [1, 12]], rtol=1e-5)
    np.testing.assert_allclose(change, [6, 6], rtol=1e-5)


def test_a_tape_can_be_asked_from_within_a_loop(run):
    def rows(x):
        with GradientTape(persistent=True) as tape:
            y = x * x
        return ops.map(lambda seed: tape.gradient(y, x, seed), ops.eye(2))

    np.testing.assert_array_equal(run(rows)(ops.array([1.0, 2.0])), [[2, 0], [0, 4]])


def test_jacobians_refuse_what_has_none():
    x = ops.ones((2, 3))
    with pytest.raises(ValueError, match="equally many rows"):
        GradientTape().batch_jacobian(x.T, x)
    with pytest.raises(TypeError, match="one tensor"):
        GradientTape().jacobian([x, x], x)

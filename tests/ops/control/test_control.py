import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mila
from mila import GradientTape, Variable, layers, ops

X = np.array([1, 2, 3], "float32")


@pytest.mark.parametrize(("x", "expected", "counts"), [(-1, 1, [1, 0, 0]), (1, 2, [0, 1, 0]), (9, 27, [0, 0, 1])])
def test_only_the_taken_branch_gives_values_gradients_and_writes(x, expected, counts, run):
    counters = [Variable(0) for _ in counts]

    def step(x):
        def branch(number, factor):
            counters[number].assign_add(1)
            return {"y": x * factor, "nothing": None}

        with GradientTape() as tape:
            found = ops.cond(
                x < 0, lambda: branch(0, -1), lambda: ops.cond(x < 5, lambda: branch(1, 2), lambda: branch(2, 3))
            )
        return found["y"], tape.gradient(found["y"], x)

    assert_array_equal(run(step)(ops.array(float(x))), [expected, expected / x])
    assert [int(counter) for counter in counters] == counts


@pytest.mark.parametrize(("index", "expected"), [(2, 3), (7, 0)])
def test_a_branch_can_guard_an_index(index, expected, run):
    look_up = run(lambda x, i: ops.cond(i < len(x), lambda: x[i], lambda: 0.0))
    assert float(look_up(ops.array(X), ops.array(index))) == expected


def test_a_known_condition_traces_one_branch():
    assert_array_equal(mila.jit(lambda x: ops.cond(True, lambda: x, pytest.fail))(X), X)


@pytest.mark.parametrize(("index", "expected"), [(-1, -X), (0, -X), (1, X * X), (2, X), (5, X)])
def test_switch(index, expected, run):
    choose = run(lambda i, x: ops.switch(i, [ops.negative, ops.square, ops.abs], x))
    assert_array_equal(choose(ops.array(index), X), expected)


@pytest.mark.parametrize(("start", "expected"), [(1.0, (5, 32)), (30.0, (2, 120)), (500.0, (0, 500))])
def test_while_loop(start, expected, run):
    loop = run(lambda x: ops.while_loop(lambda n, x: x < 100, lambda n, x: (n + 1, x * 2), (0, x), 5))
    assert_array_equal(loop(ops.array(start)), expected)


def test_a_loop_over_known_values_needs_no_maximum(run):
    loop = run(lambda x: ops.while_loop(lambda n, x: n < 3, lambda n, x: (n + 1, x * 2), (0, x))[1])
    assert_array_equal(loop(X), 8 * X)


def test_fori_loop(run):
    assert_array_equal(run(lambda x: ops.fori_loop(1, 4, lambda i, x: x * i, x))(X), 6 * X)


@pytest.mark.parametrize(("reverse", "expected"), [(False, [0, 1, 3]), (True, [5, 3, 0])])
def test_scan(reverse, expected, run):
    total, before = run(lambda xs: ops.scan(lambda total, x: (total + x, total), 0.0, xs, reverse=reverse))(X)
    assert float(total) == 6
    assert_array_equal(before, expected)


def test_vectorized_map(run):
    assert_array_equal(run(lambda x: ops.vectorized_map(lambda pair: pair[0] * pair[1], (x, x)))(X), X * X)


def slope_of_an_unbounded_loop(x):
    with GradientTape() as tape:
        y = ops.while_loop(lambda x: x[0] < 9, lambda x: x * 2, x)
    return tape.gradient(y, x)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: ops.cond(x > 0, lambda: x, lambda: x), "ops.where"),
        (lambda x: ops.cond(x[0] > 0, lambda: x, lambda: x[:1]), "one shape"),
        (lambda x: ops.while_loop(lambda x: x[0] < 9, lambda x: ops.tile(x, 2), x), "keep the shapes"),
        (lambda x: ops.switch(0, [], x), "at least one branch"),
        (slope_of_an_unbounded_loop, "maximum_iterations"),
        (lambda x: ops.scan(lambda carry, x: (carry, x), 0, x, length=2), "one length"),
    ],
)
def test_refusals(function, message):
    with pytest.raises(ValueError, match=message):
        mila.jit(function)(X)


def test_a_custom_gradient_replaces_the_rule_and_may_read_its_closure(run):
    gain = Variable(10.0)

    @ops.custom_gradient
    def rounded_product(a, b, offset):
        product = a * b
        return ops.round(product) + offset, lambda upstream: (upstream * product * gain, None, None)

    def step(a, b):
        with GradientTape() as tape:
            y = 2 * rounded_product(a + 0, b, 100)
        return y, *tape.gradient(y, [a, b], unconnected_gradients="zero")

    assert_allclose(run(step)(ops.array(X), ops.array(X / 4)), [[200, 202, 204], 5 * X * X, 0 * X])


def test_a_custom_gradient_of_several_results(run):
    @ops.custom_gradient
    def fork(x):
        return (x, x), lambda upstream: upstream[0] - upstream[1]

    def step(x):
        with GradientTape() as tape:
            first, second = fork(x)
            y = 5 * first + 2 * second
        return tape.gradient(y, x)

    assert_array_equal(run(step)(ops.array(X)), [3, 3, 3])


def test_a_loop_fills_a_buffer_up_to_a_traced_count(run):
    def filled(count):
        def body(i, buffer):
            return i + 1, ops.slice_update(buffer, [i], ops.ones(1))

        return ops.while_loop(lambda i, _: i < count, body, (0, ops.zeros(3)), 5)[1]

    assert run(filled)(ops.array(2)).numpy().tolist() == [1, 1, 0]


def test_a_constant_counter_needs_no_maximum(run):
    def doubled(x):
        return ops.while_loop(lambda i, _: i < 3, lambda i, x: (i + 1, 2 * x), (ops.array(0), x))[1]

    assert run(doubled)(ops.ones(1)).numpy().tolist() == [8]


def test_an_unknown_id_is_no_fault_in_a_branch_that_is_not_taken(run):
    table = layers.Embedding(3, 1, embeddings_initializer="ones")
    table.build((None,))
    lookup = run(lambda ids: ops.cond(ids[0] < 3, lambda: table(ids), lambda: ops.zeros((1, 1))))
    assert [lookup(ops.array([id])).numpy().item() for id in (2, 7)] == [1, 0]

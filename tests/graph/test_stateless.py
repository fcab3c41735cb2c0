import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mila
from mila import StatelessScope, Variable, layers, ops

pytestmark = pytest.mark.usefixtures("device")
X, Y = np.random.default_rng(0).standard_normal((2, 8, 4)).astype("float32")


def built(optimizer):
    mila.utils.set_random_seed(0)
    regularized = layers.Dense(6, kernel_regularizer="l2", activity_regularizer="l1")
    stack = [regularized, layers.BatchNormalization(), layers.Dropout(0.5), layers.Dense(4)]
    model, optimizer = mila.Sequential([mila.Input((4,)), *stack]), mila.optimizers.get(optimizer)
    optimizer.build(model.trainable_variables)
    return model, optimizer, mila.metrics.MeanAbsoluteError()


def values(*groups):
    return [[variable.numpy() for variable in group] for group in groups]


@pytest.mark.parametrize("policy", ["float32", "mixed_bfloat16"])
@pytest.mark.parametrize("name", ["adamw", "rmsprop"])
def test_a_loop_that_passes_its_state_around_equals_one_that_assigns(run, name, policy):
    mila.config.set_dtype_policy(policy)
    model, optimizer, metric = built(name)
    groups = model.trainable_variables, model.non_trainable_variables, optimizer.variables, metric.variables
    first = values(*groups)

    @run
    def stateless(weights, others, slots, sums):
        with mila.GradientTape() as tape:
            predicted, others, terms = model.stateless_call(weights, others, X, training=True, return_losses=True)
            loss = ops.mean(ops.square(predicted - Y)) + sum(terms)
        weights, slots = optimizer.stateless_apply(slots, tape.gradient(loss, weights), weights)
        return weights, others, slots, metric.stateless_update_state(sums, Y, predicted)

    @run
    def assigning():
        with mila.GradientTape() as tape:
            predicted = model(X, training=True)
            loss = ops.mean(ops.square(predicted - Y)) + sum(model.losses)
        optimizer.apply(tape.gradient(loss, model.trainable_variables))
        metric.update_state(Y, predicted)

    state = [[variable.value for variable in group] for group in groups]
    for _ in range(7):  # Long enough for eager calls to become habits.
        state = stateless(*state)
    mila.tree.map_structure(assert_array_equal, values(*groups), first)
    for _ in range(7):
        assigning()
    tolerance = 1e-5 if policy == "float32" else 2e-2
    mila.tree.map_structure(lambda a, b: assert_allclose(a, b, atol=tolerance), list(state), values(*groups))
    assert_allclose(metric.stateless_result(state[-1]), metric.result(), atol=tolerance)
    assert not np.any(metric.stateless_reset_state()) and metric.result() > 0


def test_loops_and_branches_read_and_write_the_substitutes(run):
    total, step = Variable(0.0), Variable(1.0)

    def turn(_, carry):
        ops.cond(total > 25, lambda: total.assign_add(1000).value, lambda: total.assign_add(step).value)
        return carry + total

    def function(start, size):
        with StatelessScope([(total, start), (step, size)]) as state:
            result = ops.fori_loop(0, 3, turn, ops.zeros(()))
        return result, state.get_current_value(total), total.value

    assert [*map(float, run(function)(np.float32(10), np.float32(10)))] == [20 + 30 + 1030, 1030, 0]
    assert (total.numpy(), step.numpy()) == (0, 1)


def test_scopes_nest_and_reach_compiled_functions():
    a, b = Variable(1.0), Variable(2.0)
    add = mila.jit(lambda: b.assign_add(a).value)
    assert add() == 3
    with StatelessScope([(a, 10)]) as outer:
        with StatelessScope() as inner:
            assert add() == b.numpy() == 13
        assert b.numpy() == 3
    assert inner.get_current_value(b) == 13 and outer.get_current_value(b) is None and add() == 4


def test_it_collects_losses_and_lets_layers_be_built():
    layer = layers.Dense(2, kernel_initializer="ones", activity_regularizer=mila.regularizers.L1(1))
    with StatelessScope(collect_losses=True) as state:
        layer(np.ones((1, 3)))
    assert state.losses == [6] and layer.kernel.numpy().all()


def test_quantized_weights_are_substituted_too():
    one, other = (layers.Dense(4) for _ in range(2))
    for layer in (one, other):
        layer.build((None, 4))
        layer.quantize("int8")
    own = one(X).numpy()
    outputs, _ = one.stateless_call(*values(other.trainable_variables, other.non_trainable_variables), X)
    assert_array_equal(outputs, other(X))
    assert_array_equal(one(X), own)


def test_mistakes_are_named():
    model, optimizer, _ = built("sgd")
    with pytest.raises(ValueError, match=r"has shape \(\), but was given shape \(2,\)"):
        StatelessScope([(Variable(1.0), [1, 2])])
    with pytest.raises(ValueError, match="pairs of a variable and its value"):
        StatelessScope([("kernel", 1)])
    with pytest.raises(ValueError, match="has 6 `trainable_variables`, but got 0"):
        model.stateless_call([], model.non_trainable_variables, X)
    with pytest.raises(ValueError, match="must be built"):
        layers.Dense(1).stateless_call([], [], X)
    with pytest.raises(ValueError, match="must be built"):
        type(optimizer)().stateless_apply([], [], [])
    with pytest.raises(ValueError, match="cannot run inside a StatelessScope"), StatelessScope():
        model.predict(X)

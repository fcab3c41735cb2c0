import gc
import pickle
import weakref
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mila
from mila import GradientTape, layers, ops, tree
from mila.backend import Spec
from mila.compiler import habits, passes
from mila.compiler.function import trace
from mila.graph.op import Op
from tests.models import zoo

CALLS = 8
X = zoo.floats(2, 4)

pytestmark = pytest.mark.usefixtures("device")


def ops_run_by(function):
    with mock.patch.object(Op, "emit", autospec=True, side_effect=Op.emit) as emit:
        function()
    return emit.call_count


def stack(**options):
    return mila.Sequential([mila.Input((4,)), layers.Dense(5, "relu", **options), layers.Dense(3, "softmax")])


def sequences(k):
    inner = [
        layers.Conv1D(4, 2),
        layers.BatchNormalization(),
        layers.SimpleRNN(3, dropout=0.3),
        layers.Dense(2, "gelu"),
    ]
    return k.Sequential([k.Input((5, 3)), *inner]), zoo.floats(2, 5, 3)


def history(make, optimizer):
    mila.utils.set_random_seed(0)
    (model, x), optimizer, seen = make(mila), optimizer(), []
    x = tree.map_structure(ops.array, x)
    for _ in range(CALLS):
        seen += [model(x), model(x, training=True)]
        with GradientTape() as tape:
            loss = sum(ops.sum(ops.sin(y)) for y in tree.flatten(model(x, training=True)))
        seen.append(tape.gradient(loss, [*model.trainable_weights, *tree.flatten(x)], unconnected_gradients="zero"))
        optimizer.apply(seen[-1][: len(model.trainable_weights)], model.trainable_weights)
    return [np.array(x) for x in tree.flatten([seen, model.variables, optimizer.variables])]


@pytest.mark.parametrize(
    ("policy", "optimizer"),
    [
        ("float32", lambda: mila.optimizers.AdamW(global_clipnorm=1.0)),
        ("mixed_bfloat16", lambda: mila.optimizers.SGD(0.01, momentum=0.9, use_ema=True)),
    ],
)
@pytest.mark.parametrize("make", [*zoo.ZOO, sequences])
def test_habits_change_no_bit(make, policy, optimizer):
    mila.mixed_precision.set_dtype_policy(policy)
    with mock.patch.object(habits, "_EAGER_RUNS", 10 * CALLS):
        expected = history(make, optimizer)
    for found, wanted in zip(history(make, optimizer), expected, strict=True):
        assert_array_equal(found, wanted, strict=True)


def test_a_habit_runs_no_op_and_a_taped_one_runs_one_each_way():
    model, x = stack(), ops.array(X)

    def taped():
        with GradientTape() as tape:
            y = model(x)
        return tape.gradient(y, model.weights, output_gradients=y)

    for _ in range(CALLS):
        model(x), taped()
    assert (ops_run_by(lambda: model(x)), ops_run_by(taped)) == (0, 2)


@pytest.mark.parametrize(
    "change",
    [
        lambda model: setattr(model.layers[0], "activation", ops.tanh),
        lambda model: model.layers[0].kernel.assign(ops.ones((4, 5))),
        lambda model: model.add(layers.Activation("exponential")),
    ],
)
def test_a_habit_follows_changes(change):
    model = stack()
    before = [model(X) for _ in range(CALLS)]
    change(model)
    expected = pickle.loads(pickle.dumps(model))(X)
    assert not np.array_equal(expected, before[-1])
    for _ in range(CALLS):
        assert_array_equal(model(X), expected)


def test_a_users_function_runs_in_every_call_and_on_values():
    model, seen = stack(), []
    for _ in range(CALLS):
        model(X)
    model.layers[0].activation = lambda x: seen.append(x.numpy()) or x
    for _ in range(CALLS):
        model(X)
    assert len(seen) == CALLS


def test_outputs_keep_their_masks_logits_and_losses():
    table, model, regularized = layers.Embedding(5, 2, mask_zero=True), stack(), stack(activity_regularizer="l2")
    for _ in range(CALLS):
        assert_array_equal(table(zoo.IDS)._keras_mask, zoo.IDS != 0)
        y = model(X)
        assert_array_equal(ops.softmax(y.activation.argument), y)
        regularized(X)
        assert [float(loss) > 0 for loss in regularized.losses] == [True]


def test_a_fault_is_raised_at_once():
    table, optimizer = layers.Embedding(5, 2), mila.optimizers.AdamW()
    for _ in range(CALLS):
        table(zoo.IDS)
        optimizer.apply([ops.ones((5, 2))], table.weights)
    before = table.get_weights()
    with pytest.raises(ValueError, match="but got 7"):
        table(zoo.IDS + 4)
    with pytest.raises(ValueError, match="is nan"):
        optimizer.apply([ops.full((5, 2), np.nan)], table.weights)
    assert_array_equal(table.get_weights(), before)


def test_a_taped_habit_has_second_derivatives_and_no_gradient_for_what_it_does_not_use():
    inputs = mila.Input((4,))
    model, x = mila.Model(inputs, [layers.Dense(2, "tanh")(inputs), layers.Dense(2)(inputs)]), ops.array(X)

    def derivatives():
        with GradientTape() as outer:
            with GradientTape() as inner:
                y, _ = model(x)
            slope = inner.gradient(y, x)
        return outer.gradient(slope, model.weights)

    first, *_, last = (derivatives() for _ in range(CALLS))
    assert [gradient is None for gradient in last] == [False, False, True, True]
    assert_array_equal(last[0], first[0])


def test_a_model_with_habits_is_freed():
    model = stack()
    for _ in range(CALLS):
        with GradientTape() as tape:
            y = model(X)
        tape.gradient(y, model.weights), model(X)
    kernel = weakref.ref(model.weights[0])
    del model, tape, y
    gc.collect()
    assert kernel() is None


@pytest.mark.parametrize("length", [2, 3, 4, 5, 8])
def test_a_short_sum_keeps_its_eager_kernel(length):
    """A compiled step adds so few terms one by one, which on a GPU is another order."""
    inputs = mila.Input((length, 30))
    model, x = mila.Model(inputs, ops.sum(inputs, 1)), zoo.floats(2, length, 30)
    first, *_, last = [model(x) for _ in range(CALLS)]
    assert_array_equal(last, first)
    graph, _ = trace(model, [Spec(x.shape, "float32")], {})
    assert "add" not in [node.op.name for node in passes.lower(graph).nodes]

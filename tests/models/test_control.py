"""Loops and branches on symbolic tensors. The oracle is the same function, called eagerly."""

import copy
import pickle

import numpy as np
import pytest

import mila
from mila import layers, ops
from tests.models.control_zoo import CASES, TRAINABLE, batches, by_time, model_of

X = list(batches())[1]


def assert_computes(model, function):
    for x in batches():
        np.testing.assert_allclose(model.predict_on_batch(x), function(ops.convert_to_tensor(x)), atol=1e-5)


def saved(model, path):
    model.save(path)
    return mila.saving.load_model(path)


def cloned(model, **options):
    clone = mila.models.clone_model(model, **options)
    assert set(clone.weights).isdisjoint(model.weights)
    clone.set_weights(model.get_weights())
    return clone


def copies(model, folder):
    yield from (saved(model, folder / name) for name in ("model.keras", "model.h5"))
    yield from (pickle.loads(pickle.dumps(model)), copy.deepcopy(model), cloned(model))
    yield cloned(model, clone_function=lambda layer: type(layer).from_config(layer.get_config()))


@pytest.mark.parametrize("case", CASES)
def test_a_model_computes_what_the_function_does(case, device):
    model = model_of(function := case())
    assert model.output_shape == (None, None, 3)
    assert_computes(model, function)
    np.testing.assert_allclose(model(X), function(ops.convert_to_tensor(X)), atol=1e-5)


@pytest.mark.parametrize("case", CASES)
def test_copies_compute_the_same_and_share_the_same_layers(case, tmp_path):
    model = model_of(case())
    for other in copies(model, tmp_path):
        assert len(other.weights) == len(model.weights)
        for x in list(batches())[:2]:
            np.testing.assert_array_equal(other(x), model(x))


@pytest.mark.parametrize("case", TRAINABLE)
def test_the_layers_within_are_trained(case):
    model = model_of(function := case())
    model.compile(mila.optimizers.SGD(1.0), "mse")
    assert model.trainable_weights
    for x in list(batches())[:2]:
        with mila.GradientTape() as tape:
            loss = ops.mean(function(ops.convert_to_tensor(x)) ** 2)
        gradients = tape.gradient(loss, model.weights)
        expected = [w.numpy() - (0 if g is None else g.numpy()) for w, g in zip(model.weights, gradients, strict=True)]
        model.train_on_batch(x, np.zeros_like(x))
        for found, wanted in zip(model.get_weights(), expected, strict=True):
            np.testing.assert_allclose(found, wanted, atol=1e-4)


def test_training_reaches_a_branch_and_only_the_taken_one_works():
    x, norm = mila.Input((3,)), layers.BatchNormalization(momentum=0.0)
    model = mila.Model(x, ops.cond(x[0, 0] > 0, lambda: norm(x), lambda: x))
    model.compile("sgd", "mse")
    ones = np.ones((2, 3), "float32")
    model.predict_on_batch(ones)
    model.train_on_batch(-ones, ones)
    assert not norm.moving_mean.numpy().any()
    model.train_on_batch(ones, ones)
    np.testing.assert_allclose(norm.moving_mean.numpy(), 1)


def test_work_outside_is_not_done_again_inside():
    x = mila.Input((50,))
    noisy = layers.GaussianNoise(1.0)(x)
    model = mila.Model(x, noisy - ops.cond(x[0, 0] > 0, lambda: noisy * 1, lambda: x))
    assert not model(np.ones((1, 50)), training=True).numpy().any()


def test_a_branch_sees_the_masks_of_its_closure(tmp_path):
    ids = mila.Input((None,), dtype="int32")
    x, pool = layers.Embedding(4, 3, mask_zero=True)(ids), layers.GlobalAveragePooling1D()
    model = mila.Model(ids, ops.cond(ids[0, 0] > 1, lambda: pool(x), lambda: pool(x * 2, mask=x._keras_mask)))
    for each in (model, *copies(model, tmp_path)):
        for first in 1, 2:
            np.testing.assert_allclose(each(np.array([[first, 3, 0]])), model(np.array([[first, 3]])), atol=1e-6)


def test_branches_of_constants_alone():
    pred = mila.KerasTensor((), "bool")
    assert ops.cond(pred, lambda: ops.ones(3), lambda: ops.zeros(3)).shape == (3,)
    assert ops.cond(pred, lambda: None, lambda: None) is None


def test_a_model_lists_the_layers_within_as_its_own(tmp_path):
    def make(loop):
        first, inner = layers.Dense(3, name="first"), layers.Dense(3, name="inner")
        return model_of(lambda x: layers.Dense(2, name="last")(loop(inner, first(x))))

    model, lines = make(lambda dense, x: ops.fori_loop(0, 2, lambda i, v: dense(v), x)), []
    assert [layer.name for layer in model.layers[1:]] == ["first", "inner", "last"]
    model.summary(print_fn=lines.append, expand_nested=True)
    assert any(line.startswith("  inner (Dense)") for line in lines)
    for name in "model.weights.h5", "model.h5":
        by_hand = make(lambda dense, x: dense(dense(x)))
        (by_hand.save_weights if "weights" in name else by_hand.save)(tmp_path / name)
        model.load_weights(tmp_path / name)
        np.testing.assert_allclose(model(X), by_hand(X), atol=1e-6)
    model.get_layer("inner").trainable = False
    assert [len(each.trainable_weights) for each in copies(model, tmp_path)] == [4] * 6


def test_a_long_loop_is_one_step():
    model = model_of(lambda x: ops.fori_loop(0, 1000, lambda i, v: v + 1, x))
    assert len(model.get_config()["layers"]) == 2
    assert_computes(model, lambda x: ops.fori_loop(0, 1000, lambda i, v: v + 1, x))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ops.fori_loop(0, 3, lambda i, v: v * 2 if i else v + 1, x),
        lambda x: ops.fori_loop(0, 2, lambda i, v: ops.concatenate([v, v[..., : v.shape[-1] // 2]], -1), x),
        lambda x: ops.fori_loop(0, 2, lambda i, v: v + x, 0.0),
        lambda x: ops.while_loop(lambda i, v: i < 2, lambda i, v: (i + 1, v * [2, 3][i]), (0, x))[1],
        lambda x: ops.scan(lambda c, v: (c + v, c + v), 0.0, ops.transpose(x), reverse=True)[1],
        lambda x: ops.scan(lambda c, k: (c + x * k, None), 0.0, np.arange(2.0))[0],
        lambda x: ops.switch(5, [ops.sin, ops.cos], x),
    ],
)
def test_what_needs_python_is_unrolled(function):
    assert_computes(model_of(function), function)


def test_a_layer_that_a_turn_makes_is_that_turns_own():
    assert len(model_of(lambda x: ops.fori_loop(0, 3, lambda i, v: layers.Dense(3)(v), x)).weights) == 6


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: ops.map(lambda row: layers.Dense(3)(row), x), "Make the layer before the loop"),
        (lambda x: ops.scan(lambda c, v: (c + v, c), 0.0, by_time(x)), r"turns \(\) into \(None, 3\)"),
        (lambda x: ops.cond(ops.sum(x) > 0, lambda: (x, None), lambda: (None, x)), "nest alike"),
        (lambda x: ops.cond(ops.sum(x) > 0, lambda: x, lambda: x[..., :2]), "shape"),
    ],
)
def test_errors_name_the_cause(function, message):
    with pytest.raises(ValueError, match=message):
        model_of(function)


def test_a_lambda_with_a_loop_of_known_length_is_stored(tmp_path):
    def function(x):
        return ops.fori_loop(0, 2, lambda i, v: ops.transpose(ops.map(ops.sin, ops.transpose(v))) + i, x)

    assert_computes(saved(model_of(layers.Lambda(lambda x: function(x))), tmp_path / "model.keras"), function)


@pytest.mark.parametrize(
    "function", [lambda x: ops.map(ops.sin, x), lambda x: ops.while_loop(lambda v: ops.max(v) > 1, ops.tanh, x)]
)
def test_a_lambda_with_a_loop_of_unknown_length_is_not(function, tmp_path):
    with pytest.raises(ValueError, match="cannot be stored, since Python or NumPy needs the value"):
        model_of(layers.Lambda(function)).save(tmp_path / "model.keras")

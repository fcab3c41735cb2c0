import copy
import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mila
from mila import layers, ops, tree
from mila.models import clone_model, model_from_json
from tests.models.zoo import IDS, ZOO, Tower, branches, floats, randomized, shared_and_nested, stack

X = floats(2, 4)


def with_weights_of(model, twin):
    assert not set(model.weights) & set(twin.weights)
    twin.set_weights(model.get_weights())
    return twin


COPIES = {
    "json": lambda model: with_weights_of(model, model_from_json(model.to_json())),
    "config": lambda model: with_weights_of(model, type(model).from_config(model.get_config())),
    "clone": lambda model: with_weights_of(model, clone_model(model)),
    "pickle": lambda model: pickle.loads(pickle.dumps(model)),
    "deepcopy": copy.deepcopy,
}


def chain(*stages, shape=(4,)):
    x = inputs = mila.Input(shape)
    for stage in stages:
        x = stage(x)
    return mila.Model(inputs, x)


@pytest.mark.parametrize("way", COPIES)
@pytest.mark.parametrize("make", ZOO)
def test_copies_compute_and_describe_themselves_alike(make, way, device):
    model, x = make(mila)
    twin = COPIES[way](randomized(model))
    tree.map_structure(assert_array_equal, twin(x), model(x))
    assert json.loads(twin.to_json())["config"] == json.loads(model.to_json())["config"]
    assert [w.trainable for w in twin.weights] == [w.trainable for w in model.weights]


@pytest.mark.parametrize("make", ZOO)
def test_predict_equals_calling(make, device):
    model, x = make(mila)
    randomized(model)
    tree.map_structure(lambda a, b: assert_allclose(a, b, atol=1e-5), model.predict(x, verbose=0), model(x))


@pytest.mark.parametrize("way", ["json", "pickle"])
@pytest.mark.parametrize("assemble", [chain, lambda *stages: mila.Sequential([mila.Input((4,)), *stages])])
def test_depth_needs_no_recursion(assemble, way):
    model = assemble(*(layers.Identity() for _ in range(1000)))
    assert_array_equal(COPIES[way](model)(X), X)


def test_a_trained_model_pickles_and_goes_on_alike(device):
    model, x = stack(mila)
    model.compile("adam", "mse")
    model.fit(x, x[:, :2], verbose=0)
    twin = pickle.loads(pickle.dumps(model))
    assert twin.train_on_batch(x, x[:, :2]) == model.train_on_batch(x, x[:, :2])
    tree.map_structure(assert_array_equal, twin.get_weights(), model.get_weights())


def test_inputs_are_matched_by_name_and_conformed():
    a, b = mila.Input((1,), name="a"), mila.Input((), dtype="int32", name="b")
    model = mila.Model([b, a], [a, b])
    for given in ({"a": [0.5, 1.5], "b": np.array([[1.0], [2.0]]), "extra": X}, ([1, 2], [[0.5], [1.5]])):
        first, second = model(given)
        assert (first.numpy().tolist(), second.numpy().tolist(), second.dtype) == ([[0.5], [1.5]], [1, 2], "int32")


def test_an_optional_input_may_be_left_out():
    class Plus(layers.Layer):
        def call(self, x, y=None):
            return x if y is None else x + y

    a, b = mila.Input((4,), name="a"), mila.Input((4,), name="b", optional=True)
    model = mila.Model({"a": a, "b": b}, Plus()(a, b))
    assert_array_equal(model({"a": X}), X)
    assert_array_equal(model({"a": X, "b": X}), 2 * X)


@pytest.mark.parametrize(
    "action, message",
    [
        (
            lambda: chain(layers.Dense(2))(floats(2, 5)),
            r"expected shape \(None, 4\) for 'input_layer', but got \(2, 5\)",
        ),
        (lambda: chain(layers.Dense(2))(X[0]), "single sample"),
        (lambda: stack(mila)[0](floats(2, 5)), r"Dense 'dense'.*size 4 on axis -1.*\(2, 5\)"),
        (lambda: branches(mila)[0]({"a": X}), "'b' is missing"),
        (lambda: shared_and_nested(mila)[0](X), "expected 2 input"),
        (lambda: mila.Model(mila.Input((1,)), mila.Input((1,), name="stray") + 1), "stray.*not among"),
        (lambda: mila.Model(mila.Input((1,)), layers.Dense(2)), "`outputs` must be symbolic"),
        (lambda: chain(layers.Dense(2, name="twin"), layers.Dense(2, name="twin")), "the name 'twin'"),
        (lambda: mila.Sequential([layers.Dense(2, name="twin"), layers.Dense(2, name="twin")]), "the name 'twin'"),
        (lambda: mila.Sequential([layers.Dense]), "takes layers"),
        (lambda: mila.Sequential([layers.Dense(2), mila.Input((1,))]), "must come first"),
        (lambda: mila.Sequential()(X), "no layers"),
        (lambda: mila.Sequential([layers.Dense(2)])(X[0]), "at least 2 axes"),
        (lambda: Tower(2).count_params(), "not built"),
        (lambda: stack(mila)[0].get_layer("nope"), "no layer named 'nope'.*dense_1"),
        (lambda: chain(layers.Dense(2)).add_loss(mila.Input(())), "in a layer's `call`"),
    ],
)
def test_mistakes(action, message):
    with pytest.raises(ValueError, match=message):
        action()


@pytest.mark.parametrize(
    "damage, message",
    [
        (lambda c: c["layers"].pop(1), "never computed"),
        (lambda c: c["layers"].append(c["layers"][1]), "same name"),
        (lambda c: c.update(output_layers=["dense_1", 0, 5]), "no output 5"),
        (lambda c: c["layers"][1].update(inbound_nodes=c["layers"][2]["inbound_nodes"]), "never computed"),
    ],
)
def test_a_damaged_graph_is_refused(damage, message):
    config = chain(layers.Dense(2), layers.Dense(2)).get_config()
    damage(config)
    with pytest.raises(ValueError, match=message):
        mila.Model.from_config(config)


@pytest.mark.parametrize("recorded", [None, False, True])
@pytest.mark.parametrize("training", [False, True])
def test_a_recorded_training_flag_wins(recorded, training):
    model = COPIES["json"](chain(lambda x: layers.Dropout(0.5)(x, training=recorded), shape=(99,)))
    dropped = (model(np.ones((1, 99)), training=training).numpy() == 0).any()
    assert dropped == (training if recorded is None else recorded)


def test_a_symbolic_mask_can_be_passed_on():
    ids = mila.Input((5,), dtype="int32")
    model = mila.Model(ids, ops.logical_not(layers.Embedding(5, 2, mask_zero=True)(ids)._keras_mask))
    assert_array_equal(COPIES["json"](model)(IDS), IDS == 0)


@pytest.mark.parametrize("way", ["json", "pickle"])
def test_a_model_can_be_cut_anywhere(way):
    model = COPIES[way](stack(mila)[0])
    middle = model.get_layer(index=0).output
    head, tail = mila.Model(model.inputs, middle), COPIES[way](mila.Model(middle, model.outputs))
    assert (head.output_shape, tail.input_shape) == ((None, 5), (None, 5))
    assert_array_equal(tail(head(X)), model(X))


def test_sequential_grows_and_shrinks_after_predicting():
    model = mila.Sequential([layers.Dense(3, input_shape=(4,))])
    assert model.predict(X, verbose=0).shape == (2, 3)
    model.add(layers.Dense(5))
    assert (model.predict(X, verbose=0).shape, model.output_shape, len(model.weights)) == ((2, 5), (None, 5), 4)
    model.pop()
    assert (model.predict(X, verbose=0).shape, model.output_shape, len(model.weights)) == ((2, 3), (None, 3), 2)


def test_the_first_batch_does_not_bind_a_sequential():
    model = mila.Sequential([layers.Dense(3)])
    model(np.ones((2, 5, 4), int))
    assert_allclose(COPIES["json"](model)(X[None]), model(X)[None])


def test_sequential_takes_several_inputs():
    assert mila.Sequential([layers.Concatenate(), layers.Dense(3)])([X, X]).shape == (2, 3)


def test_a_subclass_builds_from_a_shape_and_clones():
    model = Tower(3)
    model.build((None, 4))
    twin = clone_model(model)
    assert (model.count_params(), twin.built) == (19, False)
    twin.build_from_config(model.get_build_config())
    assert_array_equal(with_weights_of(model, twin)(X), model(X))


def test_a_subclass_may_be_given_a_graph():
    class Custom(mila.Model):
        pass

    class Wired(mila.Model):
        def __init__(self, width):
            x = mila.Input((4,))
            super().__init__(inputs=x, outputs=layers.Dense(width)(x))

    x = mila.Input((4,))
    for model in (Custom(x, layers.Dense(2)(x)), Wired(width=2)):
        twin = COPIES["config"](model)
        assert type(twin) is type(model)
        assert_array_equal(twin(X), model(X))


def test_a_graph_gets_back_each_setting_that_its_subclass_adds_to_the_config():
    class Counted(mila.Model):
        def __init__(self, inputs, outputs, num_layers=1, **kwargs):
            super().__init__(inputs, outputs, **kwargs)
            self.num_layers = num_layers

        def get_config(self):
            return super().get_config() | {"num_layers": self.num_layers}

    x = mila.Input((4,))
    assert COPIES["config"](Counted(x, x + 1, num_layers=5)).num_layers == 5


@pytest.mark.parametrize("make", [stack, branches])
def test_a_clone_scales_its_loss_as_the_model_does_under_any_global_policy(make):
    mila.config.set_dtype_policy("mixed_float16")
    model, _ = make(mila)
    model.compile("adam", "mse")
    mila.config.set_dtype_policy("float32")
    assert isinstance(clone_model(model).optimizer, mila.optimizers.LossScaleOptimizer)


def test_clone_keeps_lambdas_and_sharing_across_models():
    shared = layers.Dense(4)
    model = chain(shared, mila.Sequential([shared, layers.Lambda(lambda x: x + 1)]))
    assert_array_equal(COPIES["clone"](model)(X), model(X))


def test_clone_function_and_call_function():
    model = chain(layers.Dense(2))
    twin = clone_model(model, clone_function=lambda layer: layer, call_function=lambda layer, x: -layer(x))
    assert_array_equal(twin(X), -model(X))


def test_threads_do_not_share_the_training_flag():
    model, x = chain(layers.Dropout(0.5), layers.Identity(), shape=(99,)), np.ones((1, 99))
    flags = [True, False] * 50
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda flag: (model(x, training=flag).numpy() == 0).any(), flags)) == flags


def test_a_list_of_samples_is_not_taken_for_one_input():
    with pytest.raises(ValueError, match=r"but got 2.*numpy\.stack"):
        mila.Sequential([mila.Input((3,)), layers.Dense(1)]).predict([np.ones(3), np.ones(3)], verbose=0)


def test_a_clone_keeps_each_lambda():
    model = mila.Sequential([mila.Input((1,)), layers.Lambda(lambda x: 2 * x, output_shape=lambda shape: shape)])
    assert mila.models.clone_model(model)(np.ones((1, 1))).numpy().item() == 2

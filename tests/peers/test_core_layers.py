"""The core layers and models beside Keras, from the same weights."""

import importlib
import inspect
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mila
from mila.graph.operators import PUBLIC_OPS
from mila.layers.symbolic import RECORDERS, Call, RecordedOp
from mila.models import op_configs
from tests.layers.core.cases import ROWS, case
from tests.models.zoo import ZOO, randomized


def assert_close(actual, expected):
    for a, e in zip(mila.tree.flatten(actual), mila.tree.flatten(expected), strict=True):
        assert_allclose(np.asarray(a), np.asarray(e), rtol=1e-4, atol=1e-5, strict=True)


def described(layer):
    return [(weight.path, tuple(weight.shape), weight.trainable) for weight in layer.weights]


def through_json(config):
    return json.loads(json.dumps(config))


@pytest.mark.filterwarnings("ignore:You passed `rms_scaling=True`")
@pytest.mark.parametrize("row", ROWS, ids=lambda row: row[0])
def test_layer(row, keras):
    import jax

    keras.backend.clear_session()
    ours, theirs = case(*row), getattr(keras.layers, row[0])(**row[1])
    layer, inputs = ours.built(), ours.arrays()
    ours.run(theirs)
    assert described(layer) == described(theirs)
    theirs.set_weights(layer.get_weights())
    assert_close(ours.run(layer), ours.run(theirs))
    assert_close(layer.losses, theirs.losses)

    upstream = np.random.default_rng(3).standard_normal(ours.run(layer)[0].shape, "float32")
    tensors = [mila.ops.convert_to_tensor(x) for x in inputs]
    with mila.GradientTape() as tape:
        total = mila.ops.sum(mila.tree.flatten(layer(*tensors, **ours.kwargs))[0] * upstream)

    def their_total(weights, floats):
        state = [variable.value for variable in theirs.non_trainable_variables]
        outputs, _ = theirs.stateless_call(weights, state, *(floats or inputs), **ours.kwargs)
        return (mila.tree.flatten(outputs)[0] * upstream).sum()

    sources = layer.weights, [] if ours.ids else tensors
    gradients = tape.gradient(total, sources)
    gradients = mila.tree.map_structure(lambda g, x: mila.ops.zeros_like(x) if g is None else g, gradients, sources)
    assert_close(gradients, jax.jit(jax.grad(their_total, (0, 1)))(layer.get_weights(), [] if ours.ids else inputs))

    from_ours = keras.layers.deserialize(through_json(mila.layers.serialize(layer)))
    from_theirs = mila.layers.deserialize(through_json(keras.layers.serialize(theirs)))
    for twin in (from_ours, from_theirs):
        twin.set_weights(layer.get_weights())
        assert_close(ours.run(twin), ours.run(layer))


@pytest.mark.parametrize("name", ["SimpleRNN", "LSTM", "GRU", "SimpleRNNCell", "LSTMCell", "GRUCell"])
def test_recurrent_arguments_have_the_positions_of_keras(name, keras):
    words = {"activation": "relu", "initializer": "ones", "regularizer": "l1", "constraint": "non_neg", "cudnn": False}
    numbers = {"units": 2, "dropout": 0.1, "seed": 3}
    *parameters, _ = inspect.signature(getattr(keras.layers, name)).parameters.values()
    for place, changed in enumerate(parameters):
        value = (words | numbers).get(changed.name.rpartition("_")[2], not changed.default)
        given = {p.name: p.default for p in parameters[:place]} | {"units": 2, changed.name: value}
        by_place, by_name = (
            getattr(mila.layers, name)(*args, name="layer", **kwargs)
            for args, kwargs in [(given.values(), {}), ((), given)]
        )
        assert by_place.get_config() == by_name.get_config()


@pytest.mark.parametrize("inner", [("Dense", 3), ("Conv1D", 3, 2)])
def test_spectral_normalization_has_the_files_and_steps_of_keras(inner, keras, tmp_path):
    x, path = np.random.default_rng(0).normal(size=(2, 4, 5)).astype("float32"), tmp_path / "model.keras"
    for writer, reader in [(mila, keras), (keras, mila)]:
        wrapped = getattr(writer.layers, inner[0])(*inner[1:])
        model = writer.Sequential([writer.Input((4, 5)), writer.layers.SpectralNormalization(wrapped, 2)])
        model.save(path)
        twin = reader.models.load_model(path)
        for training in (False, True, True):
            assert_close(twin(x, training=training), model(x, training=training))
        assert_close(twin.get_weights(), model.get_weights())


def test_ops_are_saved_as_keras_has_them(keras):
    windows = "bartlett", "blackman", "hamming", "hanning", "kaiser"
    never_recorded = {"size", "empty", "zeros", "ones", "eye", "identity", "tri", *windows, *RECORDERS}
    for op in PUBLIC_OPS.keys() - never_recorded - {"custom_call", "numpy_function", "print"}:
        parameters = inspect.signature(PUBLIC_OPS[op]).parameters
        args = [() for p in parameters.values() if p.default is p.empty and p.kind is not p.VAR_KEYWORD]
        entry, _, _ = op_configs.split(Call(RecordedOp(op), tuple(args), {}, None))
        cls = getattr(importlib.import_module(entry["module"]), entry["class_name"])
        assert entry["config"].keys() == inspect.signature(cls.__init__).parameters.keys() - {"self", "kwargs"}, op


def test_a_shared_layer_sees_its_inputs_in_the_same_order(keras):
    def moving_mean(k):
        norm, a, b = k.layers.BatchNormalization(momentum=0.5), k.Input((1,)), k.Input((1,))
        model = k.Model([a, b], [norm(a), norm(a + 1), k.layers.Identity()(norm(b))])
        model([np.full((2, 1), 3.0), np.full((2, 1), 17.0)], training=True)
        return norm.moving_mean

    assert_close(moving_mean(mila), moving_mean(keras))


@pytest.mark.parametrize("make", ZOO)
def test_model(make, keras):
    keras.backend.clear_session()
    (ours, x), (theirs, _) = make(mila), make(keras)
    assert described(ours) == described(theirs)
    assert [layer.name for layer in ours.layers] == [layer.name for layer in theirs.layers]
    assert [y.shape for y in ours.outputs] == [y.shape for y in theirs.outputs]
    randomized(ours)
    twins = keras.models.model_from_json(ours.to_json()), mila.models.model_from_json(theirs.to_json())
    for twin in (theirs, *twins):
        twin.set_weights(ours.get_weights())
        assert_close(twin(x), ours(x))

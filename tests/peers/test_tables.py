"""Hashing and `FeatureSpace`, which Keras runs on TensorFlow whatever the backend."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mila
from mila import layers

pytestmark = pytest.mark.filterwarnings("ignore:Explicitly requested dtype int64")  # JAX narrows the ids of Keras.

_rng = np.random.default_rng(0)
BYTES = np.array([_rng.bytes(length) for length in range(300)], object)
WORDS = np.array([["a", "", "é"], ["long " * 20, "猫", "a"]])
INT64 = np.append(_rng.integers(-(2**63), 2**63, 297), [0, -1, -(2**63)])
SMALL = _rng.integers(-3, 9, (4, 3))
VECTORS = [{"num_bins": 5, "output_mode": mode} for mode in ("one_hot", "multi_hot", "count")]
CASES = [
    *(("Hashing", {"salt": salt}, x) for salt in (None, 7, [-1, 2**62]) for x in (BYTES, WORDS, INT64)),
    *(("Hashing", options, x) for options in VECTORS for x in (WORDS, WORDS[0], SMALL[:, :1])),
    *(("Hashing", {"mask_value": "", "num_bins": count}, WORDS) for count in (1, 2, 9)),
    ("Hashing", {"mask_value": -1, "salt": 1, "dtype": "int32"}, INT64),
    *(("Hashing", {}, x) for x in ("word", SMALL > 0, SMALL.astype("float32"), SMALL.astype("int8"))),
    *(("HashedCrossing", {}, x) for x in [(BYTES, INT64), (INT64, BYTES, BYTES[::-1]), (SMALL[:, :1], SMALL[:, 2:])]),
    *(("HashedCrossing", VECTORS[0], x) for x in [("a", 1), tuple(WORDS), tuple(WORDS[..., None])]),
]


@pytest.mark.parametrize(("name", "options", "inputs"), CASES, ids=[f"{c[0]}{c[1]}" for c in CASES])
def test_hashing(keras, name, options, inputs):
    ours, theirs = (getattr(module, name)(**{"num_bins": 2**31 - 1} | options) for module in (layers, keras.layers))
    expected = np.asarray(theirs(inputs))
    in_keras, from_keras = (
        type(a).from_config(json.loads(json.dumps(b.get_config()))) for a, b in [(theirs, ours), (ours, theirs)]
    )
    for layer in (ours, in_keras, from_keras):
        outputs = np.asarray(layer(inputs))
        assert outputs.shape == expected.shape and outputs.dtype.kind == expected.dtype.kind
        assert_array_equal(outputs, expected)


def table(rows, spread):
    floats = {name: _rng.normal(3, 2, rows).astype("float32") for name in ("z", "scaled", "normal", "binned")}
    integers = {name: _rng.integers(-spread, spread, rows) for name in ("Int", "int_hash")}
    strings = {
        name: _rng.choice(list("abcdéfgh"[:spread]), rows).astype(object) + name for name in ("s2", "s1", "hash")
    }
    return floats | integers | strings | {"text": strings["s1"] + " " + strings["s2"]}


TRAIN, TEST = table(300, 4), table(40, 8)


def made(framework, output_mode="concat"):
    cls = framework.utils.FeatureSpace
    features = {
        "z": "float",
        "scaled": cls.float_rescaled(2.0, -1.0),
        "normal": "float_normalized",
        "binned": "float_discretized",
        "s2": cls.string_categorical(max_tokens=5, num_oov_indices=2),
        "s1": "string_categorical",
        "hash": "string_hashed",
        "Int": "integer_categorical",
        "int_hash": cls.integer_hashed(7, "one_hot" if output_mode == "concat" else "int"),
    }
    if output_mode == "dict":  # Keras takes its vectors to have another axis, and cannot concatenate them.
        features["text"] = cls.feature("string", framework.layers.TextVectorization(output_mode="tf_idf"), "float")
    crosses = [("s1", "binned"), cls.cross(("Int", "hash"), 11)]
    return cls(features, output_mode, crosses, crossing_dim=6, hashing_dim=5, num_discretization_bins=8)


def adapted(framework, output_mode="concat"):
    space = made(framework, output_mode)
    space.adapt(TRAIN, verbose=0)
    return space


def used(columns, space):
    """Keras refuses the others."""
    return {name: columns[name] for name in space.features}


def assert_same(ours, theirs):
    if isinstance(theirs, dict):
        assert list(ours) == list(theirs)
    for actual, expected in zip(mila.tree.flatten(ours), mila.tree.flatten(theirs), strict=True):
        assert actual.shape == expected.shape
        assert_allclose(np.asarray(actual), np.asarray(expected), atol=1e-5)


@pytest.mark.parametrize("output_mode", ["concat", "dict"])
def test_a_feature_space_and_its_file(keras, output_mode, tmp_path):
    ours, theirs = adapted(mila, output_mode), adapted(keras, output_mode)
    ours.save(tmp_path / "ours.keras")
    theirs.save(tmp_path / "theirs.keras")
    loaded = keras.models.load_model(tmp_path / "ours.keras"), mila.models.load_model(tmp_path / "theirs.keras")
    for x in (used(TEST, ours), {name: column.tolist()[0] for name, column in used(TEST, ours).items()}):
        for space in (ours, *loaded):
            assert_same(space(x), theirs(x))


def test_a_model_of_encoded_features_opens_on_both_sides(keras, tmp_path):
    for writer, reader in [(mila, keras), (keras, mila)]:
        space = adapted(writer)
        writer.Model(space.get_inputs(), space.get_encoded_features()).save(tmp_path / "model.keras")
        loaded = reader.models.load_model(tmp_path / "model.keras")
        if reader is keras:  # On JAX, no model can be called on strings, but its layers can.
            columns = [TEST[x.name][:, None] for x in loaded.inputs]
            outputs = loaded._run_through_graph(columns, operation_fn=lambda layer: layer)
        else:
            outputs = loaded.predict(TEST, verbose=0)
        assert_same(outputs, space(used(TEST, space)))


def test_a_stack_of_keras_opens(keras, tmp_path):
    space, dense = adapted(keras), keras.layers.Dense(2)
    expected = dense(space(used(TEST, space)))
    model = keras.Sequential([space, dense])
    model.build(dict.fromkeys(space.features, (None, 1)))
    model.save(tmp_path / "model.keras")
    assert_same(mila.models.load_model(tmp_path / "model.keras").predict(TEST, verbose=0), expected)


def test_a_file_of_keras_still_cuts_fractions_before_hashing(keras, tmp_path):
    keras.Sequential([keras.Input(()), theirs := keras.layers.Hashing(99)]).save(tmp_path / "model.keras")
    x = np.float32([1.5, -2.5])
    assert_array_equal(mila.models.load_model(tmp_path / "model.keras").predict(x, verbose=0), theirs(x))


def test_pipelines_of_tensorflow():
    import tensorflow as tf

    expected, space = adapted(mila)(TEST), made(mila)
    samples, tests = (tf.data.Dataset.from_tensor_slices((x, x["z"])) for x in (TRAIN, TEST))
    for dataset in (samples, samples.batch(32).map(lambda x, y: x)):
        space.adapt(dataset, verbose=0)
        assert_same(next(iter(tests.batch(40).map(lambda x, y: space(x)))), expected)
    assert_same(next(iter(tests.map(lambda x, y: space(x)))), expected[0])
    cross = layers.HashedCrossing(9)
    crossed = tests.batch(40).map(lambda x, y: cross((x["s1"], x["Int"])))
    assert_array_equal(next(iter(crossed)), cross((TEST["s1"], TEST["Int"])))
    with pytest.raises(ValueError, match="endless"):
        space.adapt(samples.repeat())

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mila
from mila import layers, ops, tree
from tests.layers.assorted import IMAGE, MERGES, ROWS

CLOSE = {"rtol": 1e-4, "atol": 2e-5}
rng = np.random.default_rng(0)


def plain(config):
    """Without names, and with initializers and policies reduced to what both libraries write alike."""
    config = json.loads(json.dumps(config))
    return {
        key: value["class_name"] if isinstance(value, dict) else value
        for key, value in config.items()
        if key not in ("name", "dtype")
    }


@pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")  # Keras, of its own sublayers.
@pytest.mark.parametrize("row", ROWS, ids=str)
def test_layer_matches_keras(keras, row):
    import jax
    from keras.src.backend.common.masking import get_keras_mask

    theirs = getattr(keras.layers, row.name)(**row.arguments)
    ours = getattr(layers, row.name).from_config(json.loads(json.dumps(theirs.get_config())))
    assert plain(getattr(layers, row.name)(**row.arguments).get_config()) == plain(theirs.get_config())
    type(theirs).from_config(json.loads(json.dumps(ours.get_config())))

    arrays = row.inputs()
    row.apply(keras.layers, theirs, [keras.KerasTensor(x.shape) for x in arrays])
    row.apply(layers, ours, arrays)
    assert [(w.name, w.shape) for w in ours.weights] == [(w.name, tuple(w.shape)) for w in theirs.weights]
    weights = [
        np.random.default_rng(i).uniform(-1 if w.trainable else 0.5, 1, w.shape) for i, w in enumerate(ours.weights)
    ]
    ours.set_weights(weights)
    theirs.set_weights(weights)
    if row.name == "Normalization":
        theirs.finalize_state()

    def score(ops, outputs, losses):
        first = ops.cast(outputs[0], "float32")
        return ops.sum(first * np.random.default_rng(1).normal(size=first.shape).astype("float32")) + sum(losses)

    def their_score(inputs, values):
        with keras.StatelessScope(zip(theirs.trainable_weights, values, strict=True), collect_losses=True):
            outputs = tree.flatten(row.apply(keras.layers, theirs, inputs))
            mask = get_keras_mask(outputs[0])
            return score(keras.ops, outputs, theirs.losses), (outputs, mask)

    step = jax.jit(jax.grad(their_score, (0, 1), has_aux=True))
    expected_gradients, (expected, expected_mask) = step(arrays, [w.value for w in theirs.trainable_weights])

    inputs = [ops.convert_to_tensor(x) for x in arrays]
    with mila.GradientTape() as tape:
        tape.watch(inputs)
        outputs = tree.flatten(row.apply(layers, ours, inputs))
        total = score(ops, outputs, ours.losses)
    gradients = tape.gradient(total, [*inputs, *ours.trainable_weights])

    for actual, wanted in zip(outputs, expected, strict=True):
        assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype)
        assert_allclose(actual, wanted, **CLOSE)
    if row.name in MERGES and row.masked == (1,):  # Keras loses a mask that only one of the inputs has.
        expected_mask = arrays[1].any(-1)
    assert_array_equal(outputs[0]._keras_mask, expected_mask)
    for actual, wanted in zip(gradients, tree.flatten(expected_gradients), strict=True):
        assert_allclose(0 if actual is None else actual, wanted, **CLOSE)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("GaussianNoise", (0.4,)),
        ("GaussianDropout", (0.3,)),
        ("AlphaDropout", (0.3,)),
        ("SpatialDropout2D", (0.3,)),
        ("RandomFlip", ("horizontal",)),
        ("RandomRotation", (0.1,)),
        ("RandomTranslation", (0.2, (0, 0.3))),
        ("RandomZoom", (0.3, 0.2)),
        ("RandomBrightness", (0.2, (0, 2))),
        ("RandomContrast", ((0.4, 0.6), (0, 2))),
        ("RandomContrast", (0.5, (0, 2))),
    ],
    ids=str,
)
def test_random_layer_has_the_statistics_of_keras(keras, name, arguments):
    images = np.tile(np.linspace(0, 2, 20, dtype="float32").reshape(4, 5, 1), (8000, 1, 1, 1))
    ours, theirs = (
        np.asarray(getattr(module, name)(*arguments, seed=1)(images, training=True))
        for module in (layers, keras.layers)
    )
    assert_allclose(ours.mean(0), theirs.mean(0), atol=0.08 * theirs.std(0).max())
    assert_allclose(ours.std(0), theirs.std(0), atol=0.06 * theirs.std(0).max())


@pytest.mark.parametrize("axis", [-1, None, (1, 2)])
def test_normalization_adapts_like_keras(keras, axis):
    data = rng.normal(3, 5, (50, 3, 4)).astype("float32")
    ours, theirs = layers.Normalization(axis), keras.layers.Normalization(axis)
    ours.adapt(data)
    theirs.adapt(data)
    assert_allclose(ours.mean, theirs.mean, **CLOSE)
    assert_allclose(ours(data), theirs(data), **CLOSE)


@pytest.mark.parametrize(("rows", "bins"), [(7, 3), (150, 4), (10_000, 7)])
@pytest.mark.parametrize("batched", [False, True])
def test_discretization_adapts_like_keras(keras, rows, bins, batched):
    data = rng.lognormal(size=(rows, 2)).astype("float32")
    ours, theirs = layers.Discretization(num_bins=bins), keras.layers.Discretization(num_bins=bins)
    parts = np.array_split(data, 3 if batched else 1)
    ours.adapt(parts if batched else data)
    for part in parts:  # Keras's `adapt` needs TensorFlow.
        theirs.update_state(part)
    theirs.finalize_state()
    assert_allclose(ours.bin_boundaries, theirs.bin_boundaries, **CLOSE)


@pytest.mark.parametrize("mode", ["one_hot", "multi_hot", "count"])
@pytest.mark.parametrize("shape", [(5,), (5, 1), (5, 3)])
def test_category_encoding(keras, mode, shape):
    ids = rng.integers(-1, 4, shape)
    assert_array_equal(layers.CategoryEncoding(4, mode)(ids), keras.layers.CategoryEncoding(4, mode)(ids), strict=True)


@pytest.mark.parametrize(
    ("op", "arguments"),
    [
        ("resize", {"size": (4, 9)}),
        ("extract_patches", {"size": (2, 3), "strides": (2, 1), "padding": "same"}),
        ("extract_patches", {"size": 2, "strides": 1, "dilation_rate": 2}),
        ("affine_transform", {"transform": np.array([[0.9, 0.3, -2, 0.1, 1.2, 3, 0, 0]] * 2), "fill_mode": "mirror"}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_image_op(keras, op, arguments):
    images = rng.normal(size=IMAGE).astype("float32")
    expected = getattr(keras.ops.image, op)(images, **arguments)
    assert_allclose(getattr(ops.image, op)(images, **arguments), expected, **CLOSE)


def test_files_go_both_ways(keras, tmp_path):
    def build(framework):
        made, images = framework.layers, framework.Input((4, 6, 2))
        normalize = made.Normalization()
        normalize.adapt(data)
        x = made.Resizing(2, 3)(made.RandomZoom(0.1)(made.RandomFlip()(normalize(images))))
        x = made.Reshape((6, 2))(made.SpatialDropout2D(0.1)(made.GroupNormalization(1)(x)))
        x = made.Add()([x, made.GroupQueryAttention(3, 4, 2, use_gate=True)(x, x)])
        x = made.PReLU("ones")(made.RMSNormalization()(made.AdditiveAttention()([x, x])))
        return framework.Model(images, made.ActivityRegularization(0.1)(x))

    data = rng.normal(3, 2, (5, 4, 6, 2)).astype("float32")
    for writer, reader in ((keras, mila), (mila, keras)):
        model = build(writer)
        model.save(tmp_path / "model.keras")
        loaded = reader.models.load_model(tmp_path / "model.keras")
        assert_allclose(loaded.predict(data, verbose=0), model.predict(data, verbose=0), **CLOSE)

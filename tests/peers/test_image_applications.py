"""The image models against Keras's, on random weights. Nothing here downloads a file."""

import inspect
import sys

import h5py
import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mila
from mila.applications.images import catalog, namespaces, published

RANGES = {"gamma": (0.5, 1), "variance": (0.5, 1), "bias": (-0.02, 0.02)}
TOP = {"classes": 7, "classifier_activation": None}
CASES = {
    "ConvNeXtTiny": {"input_shape": (33, 40, 3), "include_top": False, "pooling": "max"},
    "DenseNet121": {"input_shape": (33, 40, 3), **TOP},
    "EfficientNetB0": {"input_shape": (33, 40, 3), **TOP},
    "EfficientNetV2B0": {"input_shape": (33, 40, 3), "include_top": False},
    "InceptionV3": {"input_shape": (76, 91, 3), "include_top": False, "pooling": "avg"},
    "MobileNet": {"input_shape": (33, 40, 1), "alpha": 0.3, "depth_multiplier": 2, **TOP},
    "MobileNetV2": {"include_top": False, "alpha": 0.35},
    "MobileNetV3Small": {"input_shape": (33, 40, 3), "alpha": 1.1, **TOP},
    "ResNet50": {"input_shape": (33, 40, 3), "include_top": False, "pooling": "avg"},
    "ResNet50V2": {"input_shape": (33, 40, 3), **TOP},
    "VGG16": {"input_shape": (33, 40, 3), "include_top": False, "pooling": "max"},
    "Xception": {"input_shape": (72, 81, 3), **TOP},
}
WITH_OPS_OR_CONSTANTS = ["ConvNeXtTiny", "EfficientNetB0", "MobileNetV3Small"]


@pytest.fixture(autouse=True)
def quick_keras(keras, monkeypatch):
    """JAX would spend most of the time on kernels that draw weights, and on optimizing a single prediction."""
    for initializer in (keras.initializers.VarianceScaling, keras.initializers.Zeros, keras.initializers.Ones):
        monkeypatch.setattr(initializer, "__call__", lambda self, shape, dtype=None: np.zeros(shape, dtype))
    keras.utils.clear_session(free_memory=False)
    settings = sys.modules["jax"].config
    settings.update("jax_disable_most_optimizations", True)
    yield
    settings.update("jax_disable_most_optimizations", False)


def images_for(model, count=2):
    shape = [45 if size is None else size for size in model.input_shape[1:]]
    takes_pixels = type(model.layers[1]).__name__ in ("Rescaling", "Normalization")
    return np.random.default_rng(count).random((count, *shape), "float32") * (255 if takes_pixels else 2)


def random_weights(model):
    """With statistics near those of some images, so that values neither fade nor explode on their way."""
    rng = np.random.default_rng(0)
    for weight in model.weights:
        if len(weight.shape) == 1:
            weight.assign(rng.uniform(*RANGES.get(weight.name, (0, 0.5)), weight.shape))
    norms = [layer for layer in model.layers if isinstance(layer, mila.layers.BatchNormalization)]
    for norm in norms:
        norm.momentum = 0.0
    model(images_for(model, 16), training=True)
    for norm in norms:
        variance = norm.moving_variance.numpy()
        norm.moving_variance.assign(variance + 0.1 * variance.mean())
    return model.get_weights()


def keras_model(keras, title, options):
    mila.utils.set_random_seed(0)
    model = getattr(keras.applications, title)(weights=None, **options)
    model.set_weights(random_weights(getattr(mila.applications, title)(weights=None, **options)))
    for layer in model.layers:
        if isinstance(layer, keras.layers.Normalization):
            layer.finalize_state()
    mila.config.clear_session(free_memory=False)
    return model


def assert_close(found, expected):
    scale = abs(expected).max()
    assert abs(expected[0] - expected[1]).max() > 5e-3 * scale, "The output hardly depends on the image."
    assert_allclose(found, expected, atol=2e-4 * scale)


def assert_same_layers(ours, theirs):
    assert ours.name == theirs.name and ours.output_shape == theirs.output_shape
    assert [layer.name for layer in ours.layers] == [layer.name for layer in theirs.layers]
    for own, other in zip(ours.layers, theirs.layers, strict=True):
        assert type(own).__name__ == type(other).__name__
        assert [w.shape for w in own.weights] == [tuple(w.shape) for w in other.weights]
        found, expected = own.get_config(), other.get_config()
        for key in {"rate", "noise_shape", "momentum", "epsilon", "init_values"} & expected.keys():
            assert found[key] == pytest.approx(expected[key]), (own.name, key)
        for key in {"kernel_initializer", "depthwise_initializer"} & expected.keys():
            start, their_start = found[key], expected[key]
            assert start["class_name"] == their_start["class_name"]
            assert start["config"].items() <= their_start["config"].items()


def save_by_order(keras, model, path):
    """As the published files are."""
    with h5py.File(path, "w") as file:
        keras.src.legacy.saving.legacy_h5_format.save_weights_to_hdf5_group(file, model)


def checked_pair(keras, folder, title, options):
    """The two have the same layers and outputs, and mila's reads both layouts of Keras's weights."""
    theirs = keras_model(keras, title, options)
    save_by_order(keras, theirs, folder / "old.h5")
    ours = getattr(mila.applications, title)(weights=folder / "old.h5", **options)
    assert_same_layers(ours, theirs)
    x = images_for(theirs)
    assert_close(ours.predict_on_batch(x), expected := theirs.predict_on_batch(x))

    theirs.save_weights(folder / "new.weights.h5")
    ours.set_weights([np.zeros_like(weight) for weight in ours.get_weights()])
    ours.load_weights(folder / "new.weights.h5")
    for found, stored in zip(ours.get_weights(), theirs.get_weights(), strict=True):
        assert_array_equal(found, stored)
    return ours, theirs, x, expected


@pytest.mark.parametrize("title", [title for title in CASES if title not in WITH_OPS_OR_CONSTANTS])
def test_it_is_keras_s_model(keras, tmp_path, title):
    checked_pair(keras, tmp_path, title, CASES[title])


@pytest.mark.parametrize("title", WITH_OPS_OR_CONSTANTS)
def test_it_is_keras_s_model_and_goes_both_ways(keras, tmp_path, title):
    ours, theirs, x, expected = checked_pair(keras, tmp_path, title, CASES[title])
    for suffix in (".h5", ".keras"):
        theirs.save(tmp_path / f"theirs{suffix}")
        assert_close(mila.saving.load_model(tmp_path / f"theirs{suffix}").predict_on_batch(x), expected)
    ours.save(tmp_path / "ours.keras")
    assert_close(keras.saving.load_model(tmp_path / "ours.keras").predict_on_batch(x), expected)
    ours.export(tmp_path / "ours.onnx", format="onnx")
    session = onnxruntime.InferenceSession(tmp_path / "ours.onnx", providers=["CPUExecutionProvider"])
    assert_close(session.run(None, {session.get_inputs()[0].name: x})[0], expected)


class Asked(Exception):
    """Stops a model at the point where it would download."""


def ask(fname=None, origin=None, file_hash=None, cache_subdir=None):
    raise Asked(fname or origin.rpartition("/")[2], origin, file_hash, cache_subdir)


def request_of(function, *args, **options):
    with pytest.raises(Asked) as caught:
        function(*args, **options)
    return caught.value.args


@pytest.mark.filterwarnings("ignore:`input_shape` is undefined")
def test_it_asks_for_the_files_that_keras_does(keras, monkeypatch):
    monkeypatch.setattr(keras.src.utils.file_utils, "get_file", ask)
    monkeypatch.setattr(published, "get_file", ask)
    monkeypatch.setattr(keras.layers.Layer, "__call__", lambda self, x: x[0] if isinstance(x, list) else x)
    for name in ("Activation", "BatchNormalization", "Conv2D", "Dense", "DepthwiseConv2D", "ReLU"):  # To be quick.
        monkeypatch.setattr(keras.src.layers, name, lambda *args, **options: lambda x: x)
    monkeypatch.setattr(keras.src.applications.convnext, "Sequential", lambda *args, **options: lambda x: x)
    for release in published.RELEASES:
        options = dict(release.settings)
        if size := options.pop("trained_size", None):
            options["input_shape"] = (size, size, 3)
        for include_top in (True, False):
            functions = (getattr(k.applications, release.title) for k in (mila, keras))
            ours, theirs = (request_of(function, include_top=include_top, **options) for function in functions)
            assert ours == theirs
    assert {release.title for release in published.RELEASES} == set(catalog.__all__)
    ours, theirs = (request_of(k.applications.resnet.decode_predictions, np.ones((1, 1000))) for k in (mila, keras))
    assert ours == theirs


def test_names_and_signatures(keras):
    def parameters(function):
        return [(p.name, p.default) for p in inspect.signature(function).parameters.values()]

    assert len(catalog.__all__) == 37 and len(namespaces.__all__) == 15
    for title in catalog.__all__:
        assert parameters(getattr(mila.applications, title)) == parameters(getattr(keras.applications, title))
    for name in namespaces.__all__:
        ours, theirs = getattr(mila.applications, name), getattr(keras.applications, name)
        for member in (member for member in dir(theirs) if not member.startswith("_")):
            assert parameters(getattr(ours, member)) == parameters(getattr(theirs, member))


@pytest.mark.parametrize("name", namespaces.__all__)
def test_preprocessing(keras, name):
    ours, theirs = (getattr(k.applications, name).preprocess_input for k in (mila, keras))
    x = np.random.default_rng(0).integers(0, 256, (2, 3, 4, 3), "uint8")
    for images, data_format in ((x, None), (x[0], None), (x, "channels_first"), (x[0], "channels_first")):
        found, expected = ours(images, data_format), theirs(images.copy(), data_format)
        assert found.dtype == expected.dtype
        assert_allclose(found, expected, atol=1e-5)


def test_preprocessing_within_a_model_opens_in_keras(keras, tmp_path):
    images = mila.Input((None, None, 3), dtype="uint8")
    preprocess = mila.applications.imagenet_utils.preprocess_input
    outputs = [preprocess(images, mode=mode) for mode in ("caffe", "tf", "torch")]
    ours = mila.Model(images, outputs)
    ours.save(tmp_path / "model.keras")
    x = np.random.default_rng(0).integers(0, 256, (2, 3, 4, 3), "uint8")
    assert_allclose(keras.saving.load_model(tmp_path / "model.keras")(x), ours.predict_on_batch(x), atol=1e-5)


def test_preprocessing_within_tf_data():
    import tensorflow as tf

    x = np.random.default_rng(0).integers(0, 256, (2, 3, 4, 3), "uint8")
    preprocess = mila.applications.resnet.preprocess_input
    mapped = tf.data.Dataset.from_tensor_slices(x).map(lambda image: preprocess(image))
    assert_allclose(list(mapped.as_numpy_iterator()), preprocess(x))

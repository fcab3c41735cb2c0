import hashlib
from dataclasses import replace

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mila
from mila import applications, layers
from mila.applications.images import published
from mila.applications.images.efficientnet import V1, EfficientNet
from mila.applications.images.variant import variant
from tests.utils.server import serving

IMAGES = np.random.default_rng(0).random((4, 32, 32, 3), "float32") * 255
ShortEfficientNet = variant("EfficientNetB0", EfficientNet(stages=V1[:2]))


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path):
    with serving(monkeypatch, tmp_path / "cache") as server:
        monkeypatch.setattr(published, "HOST", server.url)
        yield server


@pytest.fixture
def publish(server, monkeypatch, tmp_path):
    """Serves a model's weights as Keras 2 wrote them: other names, which nest, and groups without weights."""

    def publish(title, model):
        path, weighted = tmp_path / "published.h5", [layer for layer in model.layers if layer.weights]
        names = {f"old_{index // 2}" + "/BatchNorm" * (index % 2): layer for index, layer in enumerate(weighted)}
        with h5py.File(path, "w") as file:
            file.attrs.update(backend=b"tensorflow", keras_version=b"2.4.0")
            file.attrs["layer_names"] = [name.encode() for name in ("input_1", "rescaling", *names, "tf.math.add")]
            for name in ("input_1", "rescaling", "tf.math.add"):
                file.create_group(name).attrs["weight_names"] = np.array([])
            for name, layer in names.items():
                stored = {f"{name}/{weight.name}:0": weight.numpy() for weight in layer.weights}
                group = file.create_group(name)
                group.attrs["weight_names"] = [key.encode() for key in stored]
                for key, array in stored.items():
                    group[key] = array.astype("int64") if array.dtype.kind == "i" else array
        release = next(release for release in published.RELEASES if release.title == title)
        server.files[release.topless.path] = content = path.read_bytes()
        topless = replace(release.topless, checksum=hashlib.md5(content).hexdigest())
        monkeypatch.setattr(published, "RELEASES", [replace(release, topless=topless)])
        return path

    return publish


def assert_same_weights(model, other):
    for found, expected in zip(model.get_weights(), other.get_weights(), strict=True):
        assert_array_equal(found, expected)


def rescalings(model):
    return sum(isinstance(layer, layers.Rescaling) for layer in model.layers)


def test_it_downloads_once_and_checks_the_file(server, publish, tmp_path):
    options = {"include_top": False, "alpha": 0.75}
    source = applications.MobileNetV3Small(weights=None, **options)
    publish("MobileNetV3Small", source)
    for name in (None, "base"):
        assert_same_weights(applications.MobileNetV3Small(name=name, **options), source)
    (path,) = server.requests

    (tmp_path / "cache/models" / path.rpartition("/")[2]).unlink()
    server.files[path] += b"\0"
    with pytest.raises(ValueError, match="does not match"):
        applications.MobileNetV3Small(**options)


def test_efficientnet_rescales_twice_for_the_published_weights_and_those_that_come_from_them(publish, tmp_path):
    def made(weights):
        return ShortEfficientNet(False, weights, input_shape=(32, 32, 3))

    fresh = made(None)
    path = publish("EfficientNetB0", fresh)
    trained = made("imagenet")
    assert_same_weights(trained, fresh)
    assert [rescalings(model) for model in (fresh, trained, made(path))] == [1, 2, 2]
    for model, name in ((fresh, "a.weights.h5"), (trained, "b.weights.h5"), (trained, "c.h5")):
        (model.save_weights if "weights" in name else model.save)(tmp_path / name)
        assert rescalings(made(tmp_path / name)) == rescalings(model)
    with pytest.raises(ValueError, match="one more `Rescaling`"):
        fresh.load_weights(tmp_path / "b.weights.h5")


@pytest.mark.parametrize(
    ("title", "options", "file"),
    [
        ("MobileNet", {"input_shape": [160, 160, 3], "alpha": 0.5}, "mobilenet_5_0_160_tf.h5"),
        ("MobileNet", {"input_shape": (160, 128, 3), "include_top": False}, "mobilenet_1_0_224_tf_no_top.h5"),
        ("MobileNetV2", {"input_tensor": mila.Input((96, 96, 3)), "alpha": 1}, "kernels_1.0_96.h5"),
        ("MobileNetV2", {"input_shape": (96, 96, 3), "alpha": 1.4, "include_top": False}, "1.4_224_no_top.h5"),
        ("EfficientNetV2S", {"name": "mine"}, "efficientnetv2-s.h5"),
    ],
)
def test_it_says_where_a_file_that_cannot_be_had_belongs(title, options, file):
    with pytest.raises(OSError, match=f"save it as .*models.*{file}"):
        getattr(applications, title)(**options)


@pytest.mark.parametrize(
    ("title", "options", "error", "message"),
    [
        ("ResNet50", {"weights": "ImageNet"}, ValueError, "None, 'imagenet' or a file"),
        ("ResNet50", {"classes": 10}, ValueError, "1000 classes"),
        ("ResNet50", {"classifier_activation": "sigmoid"}, ValueError, "softmax or no activation"),
        ("ResNet50", {"input_shape": (64, 64, 3)}, ValueError, r"input_shape=\(224, 224, 3\)"),
        ("ResNet50", {"input_shape": (64, 64, 1), "include_top": False}, ValueError, "3 channels"),
        ("ResNet50", {"input_shape": (3, 64, 64), "include_top": False}, ValueError, r"\(height, width, channels\)"),
        ("ResNet50", {"input_shape": (64, 64), "include_top": False}, ValueError, r"\(height, width, channels\)"),
        ("ResNet50", {"pooling": "average", "include_top": False}, ValueError, "'avg' or 'max'"),
        ("ResNet50", {"input_tensor": IMAGES}, TypeError, "mila.Input"),
        ("ResNet50", {"input_tensor": mila.Input((64, 64, 3)), "input_shape": (32, 32, 3)}, ValueError, "only one"),
        ("ResNet50", {"alpha": 0.5}, TypeError, r"ResNet50\(\).*alpha"),
        ("VGG16", {"weights": None, "input_shape": (None, None, 3)}, ValueError, "known height"),
        ("Xception", {"input_shape": (70, 99, 3), "include_top": False}, ValueError, "at least 71"),
        ("MobileNet", {"alpha": 0.3}, ValueError, "0.25 or 0.5 or 0.75 or 1.0"),
        ("MobileNet", {"depth_multiplier": 2}, ValueError, "depth_multiplier"),
        ("MobileNetV2", {"alpha": 0, "weights": None}, ValueError, "alpha"),
        ("MobileNetV3Small", {"alpha": 0.75, "minimalistic": True}, ValueError, "`alpha` to be 1.0"),
    ],
)
def test_it_refuses_before_it_downloads(server, title, options, error, message):
    with pytest.raises(error, match=message):
        getattr(applications, title)(**options)
    assert server.requests == []


def test_it_starts_at_the_sources_of_its_input_tensor():
    first, second = mila.Input((32, 32, 1)), mila.Input((32, 32, 3))
    joined = layers.Concatenate()([first * 2, second, first])
    model = applications.MobileNet(alpha=0.25, weights=None, input_tensor=joined, classes=3)
    assert model.inputs == [first, second]
    assert model.predict_on_batch([IMAGES[..., :1], IMAGES]).shape == (4, 3)


def test_it_learns_and_is_saved(device, tmp_path):
    mila.utils.set_random_seed(0)
    model = applications.MobileNetV3Small((32, 32, 3), 0.25, weights=None, classes=4)
    model.compile(mila.optimizers.Adam(3e-3), "sparse_categorical_crossentropy")
    losses = model.fit(IMAGES, np.arange(4), epochs=20, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 2
    expected = model.predict_on_batch(IMAGES)
    for name in ("model.keras", "model.h5"):
        model.save(tmp_path / name)
        loaded = mila.saving.load_model(tmp_path / name)
        assert_same_weights(loaded, model)
        assert_array_equal(loaded.predict_on_batch(IMAGES), expected)


def test_a_model_from_a_file_draws_nothing_and_learns(tmp_path, monkeypatch, device):
    options = {"input_shape": (32, 32, 3), "classes": 2, "alpha": 0.25}
    applications.MobileNet(weights=None, **options).save_weights(tmp_path / "a.weights.h5")
    with monkeypatch.context() as patch:
        patch.setattr(mila.initializers.Initializer, "__call__", lambda *_, **__: pytest.fail("A weight was drawn."))
        model = applications.MobileNet(weights=tmp_path / "a.weights.h5", **options)
    model.compile("adam", "sparse_categorical_crossentropy")
    x = np.random.default_rng(0).normal(size=(16, 32, 32, 3))
    losses = model.fit(x, np.arange(16) % 2, epochs=20, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 2


@pytest.mark.parametrize(
    ("title", "side", "options"),
    [
        ("ConvNeXtTiny", 32, {"include_top": False}),
        ("DenseNet121", 32, {"classes": 3}),
        ("EfficientNetV2B0", 32, {"include_top": False}),
        ("InceptionV3", 75, {"include_top": False, "pooling": "max"}),
        ("MobileNet", 32, {"classes": 3, "alpha": 0.25}),
        ("MobileNetV2", 32, {"include_top": False, "alpha": 0.35}),
        ("MobileNetV3Small", 32, {"classes": 3}),
        ("ResNet50V2", 32, {"include_top": False}),
        ("Xception", 71, {"include_top": False}),
    ],
)
def test_channels_first_has_the_same_weights_and_sizes(title, side, options, undrawn):
    last = getattr(applications, title)(weights=None, input_shape=(side, side + 33, 3), **options)
    mila.config.set_image_data_format("channels_first")
    first = getattr(applications, title)(weights=None, input_shape=(3, side, side + 33), **options)
    assert [weight.shape for weight in first.weights] == [weight.shape for weight in last.weights]
    assert first.output_shape == (None, last.output_shape[-1], *last.output_shape[1:-1])


def test_published_weights_serve_either_layout(publish, device):
    publish("EfficientNetB0", ShortEfficientNet(False, None))
    last = ShortEfficientNet(False)
    mila.config.set_image_data_format("channels_first")
    first = ShortEfficientNet(False)
    early = [mila.Model(model.input, model.get_layer("block2a_project_bn").output) for model in (first, last)]
    found, expected = early[0](IMAGES.transpose(0, 3, 1, 2)).numpy(), early[1](IMAGES).numpy()
    assert_allclose(found.transpose(0, 2, 3, 1), expected, atol=1e-3 * abs(expected).max())


def test_a_pretrained_model_takes_channels_last_whatever_is_set():
    mila.config.set_image_data_format("channels_first")
    model = applications.PretrainedResNet(family="resnet", depths=(1,), widths=(8,), stem=(4,))
    assert model(IMAGES).shape == (4, 8, 8, 8)

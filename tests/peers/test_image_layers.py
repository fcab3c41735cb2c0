import inspect
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mila
from mila import layers, ops, random
from mila.layers.images.boxes import FORMATS
from tests.layers.images.cases import ALL, HEIGHT, WIDTH, photos, scene

CORNERS = np.float32([[0, 0], [10, 0], [0, 8], [10, 8]])
TILTED = CORNERS + np.random.default_rng(0).uniform(-2, 2, (4, 4, 2)).astype("float32")
PLACES = np.random.default_rng(0).uniform(-5, 15, (4, 6, 5)).astype("float32")
OPS = [
    ("crop_images", (), {"top_cropping": 1, "target_height": 4, "right_cropping": 2, "target_width": 5}),
    ("pad_images", (), {"bottom_padding": 1, "target_height": 14, "left_padding": 2, "right_padding": 5}),
    ("gaussian_blur", (), {"kernel_size": (4, 7), "sigma": (0.6, 2.0)}),
    ("rgb_to_grayscale", (), {}),
    ("rgb_to_hsv", (), {}),
    ("sobel_edges", (), {}),
    ("sobel_edges", (), {"data_format": "channels_first"}),
    ("ssim", (np.sqrt(photos() / 255),), {"filter_size": 5, "filter_sigma": 0.9, "k2": 0.1}),
    ("extract_patches", ((2, 3),), {"strides": 1, "padding": "same", "data_format": "channels_first"}),
    ("extract_patches_3d", ((2, 3, 2),), {"strides": 1, "dilation_rate": (1, 2, 3), "padding": "same"}),
    ("reconstruct_patches", ((3, 3), (31, 8)), {"padding": "same", "data_format": "channels_first"}),
    ("reconstruct_patches", ((3, 1),), {"strides": 2, "reduction": "sum"}),
    ("reconstruct_patches", ((1, 3), (17, 21), 2, "same"), {}),
    *(
        ("scale_and_translate", ((4, 7, 20, 3), [0.6, 1.7], [-0.8, 2.3], (1, 2), method), {"antialias": antialias})
        for method in ("linear", "bicubic", "lanczos3", "lanczos5")
        for antialias in (False, True)
    ),
    ("hsv_to_rgb", (), {}),
    ("perspective_transform", (np.tile(CORNERS, (4, 1, 1)), TILTED), {"fill_value": 0.5}),
    ("perspective_transform", (CORNERS, TILTED[0]), {"interpolation": "nearest"}),
    *(
        ("map_coordinates", (PLACES,), {"order": order, "fill_mode": mode, "fill_value": 2.0})
        for order in (0, 1)
        for mode in ("constant", "nearest", "wrap", "mirror", "reflect")
    ),
]


def parameters(function):
    return [(p.name, p.default) for p in inspect.signature(function).parameters.values()]


def plain(config):
    return {key: value for key, value in json.loads(json.dumps(config)).items() if key not in ("name", "dtype")}


@pytest.mark.parametrize("name", [name for name in (*ALL, "Pipeline") if name != "RandomCrop"])
def test_layers_take_the_arguments_of_keras(keras, name):
    assert parameters(getattr(layers, name).__init__) == parameters(getattr(keras.layers, name).__init__)


def test_functions_take_the_arguments_of_keras(keras):
    for ours, theirs, names in (
        (ops.image, keras.ops.image, ops.image.__all__),
        (random, keras.random, ["beta", "gamma"]),
    ):
        for name in names:
            assert parameters(getattr(ours, name)) == parameters(getattr(theirs, name))


@pytest.mark.parametrize("options", [{}, {"bounding_box_format": "rel_xywh"}], ids=str)
@pytest.mark.parametrize("name", ALL)
def test_configs_are_those_of_keras(keras, name, options):
    arguments = ALL[name] | options | ({"seed": 3} if "seed" in dict(parameters(getattr(layers, name))) else {})
    ours, theirs = (getattr(module, name)(**arguments) for module in (layers, keras.layers))
    assert plain(ours.get_config()) == plain(theirs.get_config())


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("AutoContrast", {}),
        ("ContrastLimitedAdaptiveHistogramEqualization", {"tile_grid_size": (2, 3), "clip_limit": 30.0}),
        ("Equalization", {}),
        ("Equalization", {"bins": 16}),
        ("RandomColorDegeneration", {"factor": (0.3, 0.3)}),
        ("RandomColorJitter", {"brightness_factor": (0.1, 0.1), "saturation_factor": (0.3, 0.3)}),
        ("RandomGrayscale", {"factor": 1.0}),
        ("RandomHue", {"factor": (1.0, 1.0)}),
        ("RandomInvert", {"factor": (1.0, 1.0)}),
        ("RandomPosterization", {"factor": (3, 3)}),
        ("RandomSaturation", {"factor": (0.4, 0.4)}),
        ("RandomSharpness", {"factor": (0.2, 0.2)}),
        ("RandomSharpness", {"factor": (0.9, 0.9)}),
        ("RandomGaussianBlur", {"factor": (1.0, 1.0), "kernel_size": (3, 5), "sigma": (0.8, 0.8)}),
        ("Solarization", {}),
    ],
    ids=str,
)
def test_without_chance_the_pixels_are_those_of_keras(keras, name, arguments):
    images = photos(1 if name == "Equalization" else 3)  # Keras takes one histogram for the whole batch.
    ours, theirs = (getattr(module, name)(**arguments)(images) for module in (layers, keras.layers))
    assert_allclose(ours, theirs, atol=2e-3)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("CutMix", {}),
        ("MixUp", {}),
        ("RandomErasing", {}),
        ("RandomGrayscale", {"factor": 0.3}),
        ("RandomHue", {"factor": 0.4}),
        ("RandomInvert", {"factor": 0.6}),
        ("RandomPerspective", {"scale": 0.5}),
        ("RandomShear", {"x_factor": (0.2, 0.4), "y_factor": 0.3}),
        ("Solarization", {"addition_factor": 0.3, "threshold_factor": 0.9}),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:Explicitly requested dtype int64")  # JAX, of Keras's MixUp.
def test_the_statistics_are_those_of_keras(keras, name, arguments):
    images = np.tile(photos(2, 10, 12), (2000, 1, 1, 1))
    arguments = arguments | ({"factor": (1.0, 1.0)} if name == "CutMix" else {})
    ours, theirs = (np.asarray(getattr(m, name)(**arguments, seed=1)(images))[::2] for m in (layers, keras.layers))
    # Keras's rectangles lie between the pixels, and never reach the first row or column.
    inner = np.s_[3:-3, 3:-3] if name in ("CutMix", "RandomErasing") else ...
    assert_allclose(ours.mean(0)[inner], theirs.mean(0)[inner], atol=0.15 * theirs.std(0).max())
    assert_allclose(ours.std(0)[inner], theirs.std(0)[inner], atol=0.15 * theirs.std(0).max())


@pytest.mark.parametrize("format", FORMATS)
def test_resizing_moves_boxes_as_keras_does(keras, format):
    data, size = scene(), {"height": HEIGHT, "width": WIDTH}
    corners = data["bounding_boxes"]["boxes"].clip(0)
    data["bounding_boxes"]["boxes"] = np.asarray(
        keras.utils.bounding_boxes.convert_format(corners, "xyxy", format, **size)
    )
    del data["segmentation_masks"]
    ours, theirs = (
        m.Resizing(16, 64, bounding_box_format=format)(data)["bounding_boxes"] for m in (layers, keras.layers)
    )
    assert_allclose(ours["boxes"], theirs["boxes"], atol=1e-4)
    assert_array_equal(ours["labels"], theirs["labels"])


@pytest.mark.parametrize(("op", "operands", "settings"), OPS, ids=lambda value: value if isinstance(value, str) else "")
def test_ops_have_the_numbers_of_keras(keras, op, operands, settings):
    ours, theirs = (getattr(module.image, op)(photos() / 255, *operands, **settings) for module in (ops, keras.ops))
    assert_allclose(ours, theirs, atol=2e-5)


def test_an_elastic_transform_moves_as_far_as_in_keras(keras):
    ramps = np.tile(np.arange(100, dtype="float32")[:, None], (4, 100, 1, 1))
    ours, theirs = (np.asarray(m.image.elastic_transform(ramps, 10.0, 2.0, seed=1)) - ramps for m in (ops, keras.ops))
    assert ours.std() == pytest.approx(theirs.std(), rel=0.08)
    assert np.diff(ours, axis=1).std() == pytest.approx(np.diff(theirs, axis=1).std(), rel=0.08)


@pytest.mark.filterwarnings("ignore:Explicitly requested dtype int64")
def test_files_go_both_ways(keras, tmp_path):
    def build(framework):
        made, image, images = framework.layers, framework.ops.image, framework.Input((32, 48, 3))
        each = {name: getattr(made, name)(**ALL[name]) for name in ALL}
        del each["RandomCrop"]  # Outside training, Keras's gives another shape than it states.
        inner = [each.pop("Equalization"), each.pop("RandomGrayscale")]  # Keras's cannot take symbolic tensors.
        inner.append(each.pop("ContrastLimitedAdaptiveHistogramEqualization"))  # It would magnify any rounding.
        x = made.Pipeline([*inner, made.Dense(3)])(images)
        for layer in each.values():
            x = layer(x)
        x = made.Rescaling(1 / 255)(x)
        x = image.gaussian_blur(image.hsv_to_rgb(image.rgb_to_hsv(x)), (3, 5))
        x = image.rgb_to_grayscale(image.pad_images(image.crop_images(x, 1, 2, 3, 4), 4, 3, 2, 1))
        x = image.reconstruct_patches(image.extract_patches(image.sobel_edges(x)[..., 0, :], 1), 1, x.shape[1:3])
        x = image.scale_and_translate(x, (2, 15, 12, 2), np.float32([0.4, 0.5]), np.zeros(2), (1, 2), "cubic")
        return framework.Model(images, image.ssim(x, x * x))

    images = photos(2, 32, 48)
    for writer, reader in ((keras, mila), (mila, keras)):
        model = build(writer)
        model.save(tmp_path / "model.keras")
        loaded = reader.models.load_model(tmp_path / "model.keras")
        assert_allclose(loaded.predict(images, verbose=0), model.predict(images, verbose=0), atol=1e-4)

"""The image ops in the other layout, and on unknown axes. Their numbers are in `rows_image.py`."""

import inspect
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mila
from mila import layers
from mila.ops import image
from tests.ops.rows_image import CASES

IMAGES = np.random.default_rng(0).random((2, 12, 15, 3), "float32")
WITH_LAYOUT = [case for case in CASES if "data_format" in inspect.signature(case.op).parameters]


@pytest.mark.parametrize("case", WITH_LAYOUT, ids=str)
def test_channels_first_only_moves_an_axis(case, device):
    axis, count = -4 if case.op is image.extract_patches_3d else -3, 2 if case.op is image.ssim else 1
    stated = partial(case.op, data_format="channels_first")
    for call in case.calls[:3]:
        expected = call.apply(partial(case.op, data_format="channels_last"), call.inputs).numpy()
        if case.op is not image.ssim:
            slopes = int(case.op is image.sobel_edges)
            expected = np.moveaxis(expected, -1 - slopes, axis - slopes)
        inputs = [np.moveaxis(x, -1, axis) for x in call.inputs[:count]] + call.inputs[count:]
        for setting, op in (("channels_last", stated), ("channels_first", case.op)):
            mila.config.set_image_data_format(setting)
            assert_allclose(call.apply(op, inputs), expected, atol=1e-6, strict=True)


@pytest.mark.parametrize("strides", [None, 1, 2])
@pytest.mark.parametrize(("size", "shape"), [((5, 4), (12, 15, 3)), ((2, 3, 4), (2, 3, 7, 8, 2))], ids=str)
def test_patches_are_put_together_again(size, shape, strides, device):
    x = np.arange(np.prod(shape), dtype="int32").reshape(shape)
    patches = image.extract_patches(x, size, strides, padding="same")
    assert_array_equal(image.reconstruct_patches(patches, size, shape[-1 - len(size) : -1], strides, "same"), x)


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x: image.ssim(x, x * x), (None,)),
        (image.sobel_edges, (None, None, None, 3, 2)),
        (lambda x: image.extract_patches_3d(x[:, None], (1, 2, 3)), (None, 1, None, None, 18)),
        (lambda x: image.reconstruct_patches(x, (3, 1), (36, 15)), (None, 36, 15, 1)),
        (lambda x: image.reconstruct_patches(x, (3, 1), strides=2), (None, None, None, 1)),
        (lambda x: image.scale_and_translate(x, (None, 5, 6, 3), [0.5, 2], [1, 0], (1, 2), "cubic"), (None, 5, 6, 3)),
    ],
)
def test_a_model_of_unknown_axes_is_saved(function, shape, tmp_path):
    inputs = mila.Input((None, None, 3))
    model = mila.Model(inputs, function(inputs))
    model.save(tmp_path / "model.keras")
    assert model.output_shape == shape
    assert_allclose(mila.models.load_model(tmp_path / "model.keras")(IMAGES), function(IMAGES), atol=1e-6)


@pytest.mark.parametrize("written", mila.config.DATA_FORMATS)
@pytest.mark.parametrize("read", mila.config.DATA_FORMATS)
def test_the_setting_does_not_change_what_a_file_predicts(written, read, tmp_path):
    mila.config.set_image_data_format(written)
    cube, inputs = IMAGES[:, :3, :3], mila.Input((3, 3, 3))
    x = layers.Lambda(lambda x: image.gaussian_blur(x))(layers.Rescaling([1, 2, 3], [4, 5, 6])(inputs))
    model = mila.Model(inputs, layers.Resizing(4, 5)(image.pad_images(x, 1, 0, 2, 0)))
    model.save(tmp_path / "model.keras")
    expected = model(cube)
    mila.config.set_image_data_format(read)
    loaded = mila.models.load_model(tmp_path / "model.keras")
    for twin in (loaded, mila.models.clone_model(loaded)):
        assert_allclose(twin(cube), expected, atol=1e-6)


@pytest.mark.parametrize("dtype", ["uint8", "int32", "uint32"])
def test_the_brightest_integer_does_not_wrap_around(dtype, device):
    brightest = np.iinfo(dtype).max
    assert_array_equal(image.resize(np.full((2, 2, 1), brightest, dtype), (4, 4)), np.full((4, 4, 1), brightest))


@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize(("fill_mode", "expected"), [("nearest", [1, 1, 3, 3]), ("constant", [7] * 4)])
def test_far_positions_lie_beyond_their_own_edge(order, fill_mode, expected, device):
    positions = [[-np.inf, -3e9, 3e9, np.inf]]
    assert image.map_coordinates([1.0, 2.0, 3.0], positions, order, fill_mode, 7).tolist() == expected


def test_smart_resize_crops_to_the_aspect_ratio(device):
    resized = mila.preprocessing.image.smart_resize(IMAGES, (4, 3))
    assert_allclose(resized, image.resize(IMAGES[:, :, 3:12], (4, 3)))
    assert isinstance(resized, np.ndarray)

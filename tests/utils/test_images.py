import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import mila
from mila import utils


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    with pytest.raises(ImportError, match=r"\[images\]"):
        utils.load_img(tmp_path / "a.png")


def test_a_jpeg_loses_only_its_alpha(tmp_path):
    utils.save_img(tmp_path / "a.JPG", np.full((4, 5, 4), 100), scale=False)
    assert_allclose(utils.img_to_array(utils.load_img(tmp_path / "a.JPG")), np.full((4, 5, 3), 100), atol=1)


def test_the_helpers_follow_the_process_in_putting_channels_first(tmp_path):
    mila.config.set_image_data_format("channels_first")
    pixels = np.arange(60, dtype="float32").reshape(3, 4, 5)
    utils.save_img(tmp_path / "a.png", pixels, scale=False)
    image = utils.load_img(tmp_path / "a.png")
    assert image.getpixel((1, 0)) == (1, 21, 41)
    assert_allclose(utils.img_to_array(image), pixels)
    assert utils.img_to_array(image.convert("L")).shape == (1, 4, 5)
    dataset = utils.image_dataset_from_directory(tmp_path, None, image_size=(4, 5))
    assert dataset.element_spec.shape == (None, 3, 4, 5)
    assert_allclose(*dataset, pixels[None])


def both_ways(path):
    """An image as `load_img` reads it, once the folder helper has agreed."""
    pixels = utils.img_to_array(utils.load_img(path))
    (found,) = utils.image_dataset_from_directory(path.parent, None, image_size=pixels.shape[:2], batch_size=None)
    assert_allclose(found, pixels)
    return pixels[..., 0]


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (3, 2), (6, -1), (8, 1)])
def test_photos_are_upright(tmp_path, suffix, orientation, turns):
    stored, exif = np.pad(np.full((8, 8), 255, "uint8"), [(0, 8), (0, 24)]), Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(stored).save(path := tmp_path / f"a.{suffix}", exif=exif)
    assert_allclose(both_ways(path) > 128, np.rot90(stored, turns) > 128)


@pytest.mark.parametrize("suffix", ["pgm", "png", "tif"])
def test_sixteen_bits_are_scaled(tmp_path, suffix):
    Image.fromarray(np.uint16([[0, 255, 32768, 65535]])).save(path := tmp_path / f"a.{suffix}")
    assert both_ways(path).tolist() == [[0, 0, 128, 255]]


@pytest.mark.parametrize("pixels", [np.float32([[0, 0.5]]), np.int32([[-5, 70000]])], ids=str)
def test_values_of_no_known_range_are_kept_or_refused(tmp_path, pixels):
    Image.fromarray(pixels).save(path := tmp_path / "a.tif")
    assert_allclose(utils.load_img(path, "grayscale"), pixels)
    with pytest.raises(ValueError, match=r"a\.tif.*no known scale"):
        utils.load_img(path)

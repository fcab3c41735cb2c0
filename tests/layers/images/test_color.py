import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mila import layers
from tests.layers.images.cases import RECOLORING, make, photos

WITH_A_RANGE = [name for name in RECOLORING if name not in ("RandomGrayscale", "RandomErasing")]


@pytest.mark.parametrize("name", [*WITH_A_RANGE, "AutoContrast", "Equalization"])
def test_the_scale_of_the_values_does_not_matter(name, device):
    expected = make(name)(photos()).numpy()
    assert 0 <= expected.min() <= expected.max() <= 255
    assert_allclose(make(name, value_range=(0, 1))(photos() / 255) * 255, expected, atol=0.01)
    if name not in ("RandomSharpness", "RandomGaussianBlur"):  # They take zeros to lie beyond the edges.
        assert_allclose((make(name, value_range=(-1, 1))(photos() / 127.5 - 1) + 1) * 127.5, expected, atol=0.02)


@pytest.mark.parametrize("name", ["AutoContrast", "Equalization"])
def test_each_channel_of_each_image_is_spread_by_itself(name, device):
    images = photos()
    images[0, ..., 1], images[1] = 77, images[1] // 4
    spread = make(name)(images).numpy()
    assert_array_equal(spread[0, ..., 1], 77)
    assert_array_equal(spread[1:].min((1, 2)), 0)
    assert_array_equal(spread[1:].max((1, 2)), 255)
    assert_array_equal(make(name)(images[1]), spread[1])


def test_posterization_reaches_both_ends_of_its_range(device):
    ramps = np.tile(np.arange(256, dtype="uint8").reshape(1, 256, 1), (64, 1, 1, 1))
    assert {len(np.unique(image)) for image in layers.RandomPosterization(3, seed=0)(ramps).numpy()} == {2, 4, 8}


def test_solarization_has_its_threshold_where_the_factor_says(device):
    assert_array_equal(layers.Solarization(0, (0.5, 0.5))(np.uint8([[[0, 127, 128, 200]]])), [[[0, 127, 127, 55]]])


def test_one_number_for_saturation_is_the_range_from_zero():
    assert layers.RandomSaturation(0.4).factor == layers.RandomColorDegeneration(0.4).factor == (0, 0.4)


def test_erasing_covers_its_share_with_its_color(device):
    erased = layers.RandomErasing((1, 1), (0.25, 0.25), (1, 2, 3), seed=0)(photos(64, 8, 12)).numpy()
    hidden = (erased == (1, 2, 3)).all(-1)
    assert_array_equal(hidden.sum((1, 2)), 24)
    assert hidden.any(0).all()
    assert_array_equal(erased[~hidden], photos(64, 8, 12)[~hidden])


def test_the_steps_of_a_jitter_draw_apart(device):
    images = np.tile(np.float32([[[100], [140]]]), (500, 1, 1, 1))
    dark, bright = layers.RandomColorJitter((0, 255), 0.1, 0.5, seed=0)(images).numpy().reshape(-1, 2).T
    assert abs(np.corrcoef(bright + dark, bright - dark)[0, 1]) < 0.15

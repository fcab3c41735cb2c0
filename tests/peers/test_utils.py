import numpy as np
import pytest
from numpy.testing import assert_array_equal

from mila import utils

PIXELS = np.random.default_rng(0).uniform(-3, 5, (9, 13, 4)).astype("float32")
RAGGED = [[1, 2, 3], [], [4], [5, 6, 7, 8, 9]]
CALLS = [
    ("to_categorical", [0, 3, 1], {}),
    ("to_categorical", [[[1], [0]]], {"num_classes": 3}),
    ("normalize", PIXELS, {"axis": 1, "order": 1}),
    ("normalize", np.array([[3.0, 4.0], [0, 0]]), {}),
    ("pad_sequences", RAGGED, {}),
    ("pad_sequences", RAGGED, {"maxlen": 2, "padding": "post", "value": -1}),
    ("pad_sequences", [[[1.5, 2]], [[3, 4], [5, 6]]], {"maxlen": 1, "truncating": "post", "dtype": "float32"}),
    ("pad_sequences", [["a"], ["bc", "d"]], {"dtype": object, "value": "<pad>"}),
    *(("array_to_img", PIXELS[..., :channels], {}) for channels in (1, 3, 4)),
    ("array_to_img", PIXELS[..., :3] + 3, {"scale": False}),
    ("img_to_array", PIXELS[..., 0], {}),
]


@pytest.mark.parametrize(("name", "data", "options"), CALLS, ids=[f"{call[0]}{call[2]}" for call in CALLS])
def test_helper(keras, name, data, options):
    ours, theirs = (np.asarray(getattr(module, name)(data, **options)) for module in (utils, keras.utils))
    assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"color_mode": "grayscale", "target_size": (4, 6)},
        {"color_mode": "rgba", "target_size": (5, 3), "interpolation": "bicubic", "keep_aspect_ratio": True},
    ],
    ids=str,
)
def test_image_files(keras, tmp_path, options):
    utils.save_img(tmp_path / "ours.png", PIXELS)
    keras.utils.save_img(tmp_path / "theirs.png", PIXELS)
    expected = keras.utils.load_img(tmp_path / "theirs.png", **options)
    assert_array_equal(utils.load_img(tmp_path / "ours.png", **options), expected, strict=True)

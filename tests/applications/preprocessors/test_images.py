import io
import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from mila.applications.preprocessors.images import prepare

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 9, 3), "uint8")
GREY = PIXELS[..., 0]


def checkpoint(kind="vit", channels=3, **options):
    contents = {"config.json": {"model_type": kind, "num_channels": channels}, "preprocessor_config.json": options}
    return {name: json.dumps(content).encode() for name, content in contents.items()}


def timm(**options):
    return {"config.json": json.dumps({"architecture": "resnet18", "pretrained_cfg": options}).encode()}


PLAIN = {"do_resize": False, "do_rescale": False, "do_normalize": False}
UNCHANGED = checkpoint(**PLAIN)


def test_pixels_are_scaled_and_normalized():
    batch = prepare(checkpoint(size=[6, 9], image_mean=[0, 0.5, 1], image_std=0.25), PIXELS)
    assert batch.dtype == "float32"
    np.testing.assert_allclose(batch, [(PIXELS / 255 - [0, 0.5, 1]) * 4], atol=1e-6)


def test_the_two_libraries_place_an_odd_crop_differently():
    ours = prepare(timm(input_size=[3, 6, 6], crop_pct=1, mean=0, std=1 / 255), PIXELS)
    np.testing.assert_allclose(ours, [PIXELS[:, 2:8]], atol=1e-4)
    np.testing.assert_array_equal(prepare(checkpoint("dinov2", crop_size=6, **PLAIN), PIXELS), [PIXELS[:, 1:7]])


def test_a_checkpoint_that_does_not_rescale_takes_floats_from_0_to_1():
    files = checkpoint(size=4, do_rescale=False)
    np.testing.assert_array_equal(prepare(files, PIXELS / 255), prepare(checkpoint(size=4), PIXELS))


def test_a_processors_file_comes_first():
    files = checkpoint(size=4) | {"processor_config.json": b'{"image_processor": {"size": 5}}'}
    assert prepare(files, [PIXELS, GREY.T]).shape == (2, 5, 5, 3)


def test_every_way_to_pass_images(tmp_path):
    image = Image.fromarray(PIXELS)
    image.save(path := tmp_path / "é.png")
    data = path.read_bytes()
    for one in [path, str(path), data, io.BytesIO(data), image, PIXELS, PIXELS.astype(int), PIXELS - 0.2]:
        np.testing.assert_array_equal(prepare(UNCHANGED, one), [PIXELS])
    for two in [(path, image), iter([PIXELS, image]), np.stack([PIXELS] * 2), pd.Series([str(path)] * 2)]:
        np.testing.assert_array_equal(prepare(UNCHANGED, two), [PIXELS] * 2)


def test_grey_and_deep_images(tmp_path):
    deep = Image.fromarray(GREY.astype("uint16") * 257)
    deep.save(tmp_path / "deep.png")
    forms = [GREY, GREY[..., None], deep, tmp_path / "deep.png", Image.fromarray(GREY).convert("P")]
    np.testing.assert_array_equal(prepare(UNCHANGED, forms), [np.dstack([GREY] * 3)] * 5)
    np.testing.assert_array_equal(prepare(checkpoint(channels=1, **PLAIN), forms), [GREY[..., None]] * 5)
    np.testing.assert_array_equal(prepare(UNCHANGED, GREY > 99)[0, ..., 0], (GREY > 99) * 255)


def test_a_turned_photograph_is_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(PIXELS)).save(path := tmp_path / "turned.png", exif=exif)
    with Image.open(path) as image:
        np.testing.assert_array_equal(prepare(UNCHANGED, [path, image, image]), [PIXELS] * 3)


def test_transparency_is_white_where_the_checkpoint_converts(tmp_path):
    Image.fromarray(clear := np.dstack([PIXELS, GREY * 0])).save(path := tmp_path / "clear.png")
    np.testing.assert_array_equal(prepare(UNCHANGED, [path, clear]), [PIXELS] * 2)
    np.testing.assert_array_equal(prepare(checkpoint(do_convert_rgb=True, **PLAIN), [path, clear]), 255)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (PIXELS / 255, "multiply them by 255"),
        (PIXELS / 250, "multiply them by 255"),
        (PIXELS / 127.5 - 1, "from 0 to 255"),
        (PIXELS * np.nan, "from 0 to 255"),
        (PIXELS.astype("uint16") * 16, "from 0 to 255"),
        (PIXELS.transpose(2, 0, 1), "channels last"),
        (PIXELS[:0], "shape"),
        (np.ones((1, 5000), "uint8"), "too narrow"),
        (GREY.tolist(), "should be a path"),
        (None, "should be a path"),
        (b"no picture", "Cannot read"),
    ],
)
def test_a_wrong_image_is_named(image, message):
    with pytest.raises(ValueError, match=f"image 1.*{message}"):
        prepare(checkpoint("dinov2", size=224), [PIXELS, image])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "no preprocessor_config.json"),
        (UNCHANGED, "one size"),
        (checkpoint(image_processor_type="DetrImageProcessor"), "Detr"),
        (checkpoint(do_pad=True), "do_pad"),
        (checkpoint(size={"shortest_edge": 4, "longest_edge": 8}), "longest_edge"),
        (checkpoint(size=10**6), "at most"),
        (checkpoint(image_std=[1, 0, 1]), "image_std"),
        (checkpoint(image_mean=[1, 1]), "image_mean"),
        (timm(crop_mode="border"), "crop_mode"),
        (timm(input_size=[4, 8, 8]), "num_channels"),
    ],
)
def test_settings_that_cannot_be_followed_are_named(files, message):
    with pytest.raises(ValueError, match=message):
        prepare(files, [PIXELS, GREY.T])


def test_images_are_held_one_at_a_time():
    tracemalloc.start()
    batch = prepare(checkpoint(size=64), [PIXELS] * 100)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1.2 * batch.nbytes

"""Masks and boxes stay on the object that they describe."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mila import layers
from mila.layers.images.boxes import FORMATS
from tests.layers.images.cases import HEIGHT, MOVING, WIDTH, arrays, box_around, make, photos, scene

XYXY = {"bounding_box_format": "xyxy"}
ROWS = [
    *((name, {}) for name in MOVING if name not in ("RandAugment", "RandomElasticTransform")),
    ("RandomCrop", {"height": 40}),
    ("CenterCrop", {}),
    ("CenterCrop", {"width": 60}),
    ("Resizing", {"interpolation": "bicubic"}),
    ("Resizing", {"crop_to_aspect_ratio": True}),
    ("Resizing", {"pad_to_aspect_ratio": True, "fill_value": 114}),
    ("RandomRotation", {"fill_value": 114}),
]


@pytest.mark.parametrize(("name", "options"), ROWS, ids=str)
def test_mask_and_box_follow_a_rectangle(name, options, device):
    data = scene(64)
    moved = arrays(make(name, **XYXY, **options)(data))
    masks, (boxes, labels) = moved["segmentation_masks"], moved["bounding_boxes"].values()
    assert masks.dtype == labels.dtype == "int32"
    assert masks[moved["images"][..., :1] > 240].all()
    assert not masks[moved["images"][..., :1] < 15].any()
    assert_array_equal(labels[:, 1], -1)
    assert_array_equal(boxes[:, 1], 0)
    slack = []
    for mask, box, label, id in zip(
        masks, boxes[:, 0], labels[:, 0], data["bounding_boxes"]["labels"][:, 0], strict=True
    ):
        assert set(np.unique(mask)) <= {0, id}
        if mask.any():
            assert label == id
            slack.append((box_around(mask) - box) * [1, 1, -1, -1])
        else:  # Less than a pixel of it may be left.
            assert label == -1 or min(box[2:] - box[:2]) < 1.5
    assert np.min(slack) >= -0.501
    assert np.percentile(slack, 95) < 1.5  # A sharp corner can pass between pixels.


def test_masks_follow_an_elastic_distortion(device):
    data = {key: scene()[key] for key in ("images", "segmentation_masks")}
    moved = arrays(layers.RandomElasticTransform((1, 1), (1, 1), "nearest", seed=0)(data))
    assert (moved["segmentation_masks"] != data["segmentation_masks"]).any()
    assert_array_equal(moved["segmentation_masks"] > 0, moved["images"][..., :1] > 0)


@pytest.mark.parametrize("side", [40, 400])
def test_an_elastic_distortion_grows_with_the_image(side):
    layer = layers.RandomElasticTransform((1, 1), (1, 1), seed=0)
    shifts = layer.draw(np.zeros((8, side, side, 1))).shifts.numpy()[:, side // 8 : -side // 8, side // 8 : -side // 8]
    assert shifts.std() == pytest.approx(0.0282 * side, rel=0.15)
    assert abs(np.corrcoef(shifts.reshape(-1, 2).T)[0, 1]) < 0.2


def test_rand_augment_keeps_boxes_on_their_masks(device):
    layer, data, moves = layers.RandAugment(num_ops=3, factor=0.1, seed=0, **XYXY), scene(), 0
    for _ in range(4):
        moved = arrays(layer(data))
        moves += (moved["segmentation_masks"] != data["segmentation_masks"]).any()
        for mask, box in zip(moved["segmentation_masks"], moved["bounding_boxes"]["boxes"][:, 0], strict=True):
            if min(box[2:] - box[:2]) > 8:
                assert mask[int(box[1] + box[3]) // 2, int(box[0] + box[2]) // 2]
    assert moves


def in_format(format, corners, width, height):
    x1, y1, x2, y2 = np.divide(corners, [width, height] * 2 if format.startswith("rel") else 1)
    x, y, w, h = (x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1
    orders = {"xyxy": (x1, y1, x2, y2), "yxyx": (y1, x1, y2, x2), "xywh": (x1, y1, w, h)}
    return (orders | {"center_xywh": (x, y, w, h), "center_yxhw": (y, x, h, w)})[format.removeprefix("rel_")]


@pytest.mark.parametrize("format", FORMATS)
def test_formats(format, device):
    boxes = {"boxes": [in_format(format, (10, 12, 44, 20), WIDTH, HEIGHT), (-1,) * 4, (0,) * 4], "labels": [7, -1, 0]}
    layer = layers.CenterCrop(20, 30, bounding_box_format=format)
    moved = layer({"images": scene()["images"][0], "bounding_boxes": boxes})["bounding_boxes"]
    assert_allclose(moved["boxes"], [in_format(format, (1, 6, 30, 14), 30, 20), (0,) * 4, (0,) * 4], atol=1e-5)
    assert_array_equal(moved["labels"], [7, -1, -1])


def test_a_box_that_leaves_is_marked(device):
    boxes = {"boxes": np.array([[0, 2, 8, 6], [24, 2, 30, 6], [20, 2, 30, 6]]), "labels": np.uint8([[1], [2], [3]])}
    layer = layers.RandomTranslation((0, 0), (0.5, 0.5), **XYXY)
    moved = layer({"images": scene()["images"][0], "bounding_boxes": boxes})["bounding_boxes"]
    assert_allclose(moved["boxes"], [[24, 2, 32, 6], [48, 2, 48, 6], [44, 2, 48, 6]], atol=1e-4)
    assert_array_equal(moved["labels"], [[1], [-1], [3]])


def test_a_box_of_the_whole_image_stays_so_when_zooming_in(device):
    data = {"images": photos()[0], "bounding_boxes": {"boxes": [[0, 0, 11, 9]], "labels": [1]}}
    for factor in (-0.5, 0):
        moved = layers.RandomZoom((factor, factor), **XYXY)(data)["bounding_boxes"]
        assert_allclose(moved["boxes"], [[0, 0, 11, 9]], atol=1e-4)
        assert_array_equal(moved["labels"], [1])


def test_images_may_have_different_numbers_of_boxes(device):
    layer = layers.Resizing(18, 22, **XYXY)
    boxes = {"boxes": [[[1, 1, 2, 2], [0, 0, 3, 4.5]], [], np.array([[2, 2, 4, 4]])], "labels": [[5, 6], [], [7]]}
    moved = layer({"images": photos(3), "bounding_boxes": boxes})["bounding_boxes"]
    assert_array_equal(moved["labels"], np.int32([[5, 6], [-1, -1], [7, -1]]), strict=True)
    assert_array_equal(moved["boxes"][:, :, 3], [[4, 9], [0, 0], [8, 0]])


@pytest.mark.parametrize("name", ["RandomFlip", "RandomRotation", "Resizing", "CutMix"])
@pytest.mark.parametrize("boxes", [{"boxes": [], "labels": []}, {"boxes": np.ones((0, 4)), "labels": np.ones(0, int)}])
def test_an_image_may_have_no_box(name, boxes, device):
    moved = make(name, **XYXY)({"images": photos()[0], "bounding_boxes": boxes})["bounding_boxes"]
    assert (moved["boxes"].shape, moved["labels"].shape) == ((0, 4), (0,))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "uint16", "int64", "float32"])
@pytest.mark.parametrize("name", ["RandomRotation", "Resizing", "CutMix"])
def test_masks_keep_their_dtype_and_need_no_channel_axis(name, dtype, device):
    masks = (photos()[..., 0] > 120) * np.array(1001).astype(dtype)
    moved = make(name, dtype="mixed_bfloat16")({"images": photos(), "segmentation_masks": masks})
    assert moved["segmentation_masks"].shape == moved["images"].shape[:-1]
    assert_array_equal(np.unique(moved["segmentation_masks"]), np.unique(masks), strict=True)


def test_resizing_takes_masks_of_another_size():
    masks = np.uint8([[[0, 9]]])
    moved = layers.Resizing(2, 4)({"images": photos(1), "segmentation_masks": masks})
    assert_array_equal(moved["segmentation_masks"], [[[0, 0, 9, 9]] * 2])


GRID = np.tile(np.arange(20, dtype="float32").reshape(4, 5, 1), (64, 1, 1, 1))


def test_flips_are_independent():
    assert set(np.asarray(layers.RandomFlip(seed=0)(GRID))[:, 0, 0, 0]) == {0, 4, 15, 19}


def test_random_crop(device):
    layer = layers.RandomCrop(4, 3, seed=0)
    crops = [np.asarray(layer(GRID[0])) for _ in range(20)]
    assert {crop[0, 0, 0] for crop in crops} == {0, 1, 2}
    assert all((crop - crop[0, 0] == GRID[0, :, :3]).all() for crop in crops)
    assert_array_equal(layer(GRID, training=False), GRID[:, :, 1:4])

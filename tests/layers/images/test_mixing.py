import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mila import layers
from tests.layers.images.cases import FIRST_ID, MIXING, arrays, box_around, make, photos, scene

PLAIN = np.arange(16, dtype="float32").reshape(16, 1, 1, 1) * np.ones((7, 9, 3), "float32")
"""Each image has its number for a color."""


@pytest.mark.parametrize("dtype", ["float32", "uint8", "bool"])
@pytest.mark.parametrize("name", MIXING)
def test_labels_have_the_shares_of_the_pixels(name, dtype, device):
    mixed = arrays(make(name)({"images": PLAIN, "labels": np.eye(16, dtype=dtype)}))
    assert np.mean(mixed["labels"].max(1) < 0.95) > 0.5
    assert_allclose(mixed["labels"].sum(1), 1, atol=1e-6)
    assert_allclose(mixed["labels"] @ np.arange(16), mixed["images"].mean((1, 2, 3)), atol=1e-4)


@pytest.mark.parametrize("labels", [np.arange(16.0) / 16, np.arange(16.0)[:, None]], ids=["binary", "regression"])
def test_one_float_for_each_image_is_mixed(labels, device):
    mixed = arrays(make("MixUp")({"images": PLAIN, "labels": labels}))
    assert mixed["labels"].shape == labels.shape
    assert_allclose(mixed["labels"].ravel(), mixed["images"][:, 0, 0, 0] * labels[1], atol=1e-5)


@pytest.mark.parametrize("labels", [np.arange(4), np.ones((4, 1), int), np.arange(4.0), np.full((4, 2), 3)], ids=str)
@pytest.mark.parametrize("name", MIXING)
def test_class_ids_are_refused(name, labels, run):
    with pytest.raises(ValueError, match="one-hot"):
        arrays(run(make(name))({"images": photos(), "labels": labels}))


def test_cut_mix_leaves_boxes_around_what_is_visible(device):
    mixed = arrays(make("CutMix", bounding_box_format="xyxy")(scene(64)))
    masks, (boxes, labels) = mixed["segmentation_masks"], mixed["bounding_boxes"].values()
    assert_array_equal(masks > 0, mixed["images"][..., :1] > 0)
    assert 0 < np.mean(labels[:, 0] == -1) < 1, "Some objects are hidden, and others not."
    for mask, corners, ids in zip(masks, boxes, labels, strict=True):
        assert sorted(ids[ids >= 0]) == sorted(set(mask.ravel()) - {0})
        for box, id in zip(corners[ids >= 0], ids[ids >= 0], strict=True):
            assert_array_equal(box, box_around(mask == id))


def test_mix_up_gives_both_boxes_and_the_larger_shares_mask(device):
    data = scene()
    mixed = arrays(make("MixUp", bounding_box_format="xyxy")(data))
    assert_array_equal(mixed["segmentation_masks"], data["segmentation_masks"][mixed["labels"].argmax(1)])
    for shares, corners, ids in zip(mixed["labels"], *mixed["bounding_boxes"].values(), strict=True):
        sources = ids[ids >= 0] - FIRST_ID
        assert sorted(sources) == list(np.flatnonzero(shares))
        assert_array_equal(corners[ids >= 0], data["bounding_boxes"]["boxes"][sources, 0])


def test_mix_up_with_its_small_default_alpha_mostly_keeps_one_image(device):
    count = 4000
    shares = layers.MixUp(seed=0).draw(np.zeros((count, 1, 1, 1))).share.numpy()
    assert shares.var() == pytest.approx(1 / 5.6, abs=0.01)

import numpy as np
import pytest
from numpy.testing import assert_allclose

from mila.utils import bounding_boxes

BOXES = np.float32([[0, 0, 4, 2], [2, 0, 6, 4]])


def test_overlaps(run):
    assert_allclose(run(lambda x: bounding_boxes.compute_iou(x, x, "xyxy"))(BOXES), [[1, 0.2], [0.2, 1]], rtol=1e-6)


def test_deltas_lead_back_to_the_boxes(run):
    settings = "xyxy", "rel_xywh", "center_xywh", [0.1, 0.1, 0.2, 0.2], (30, 50, 3)
    boxes = np.float32([[0.1, 0.2, 0.3, 0.4], [0.5, 0, 0.1, 0.2]])
    deltas = run(lambda x: bounding_boxes.encode_box_to_deltas(BOXES, x, *settings))(boxes)
    assert_allclose(bounding_boxes.decode_deltas_to_boxes(BOXES, deltas, *settings), boxes, atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((BOXES, "xyxy", "corners"), "format"),
        ((BOXES, "rel_xyxy", "xyxy"), "height"),
        ((BOXES.T, "xyxy", "xywh"), "four"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(ValueError, match=message):
        bounding_boxes.convert_format(*arguments)

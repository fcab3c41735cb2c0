import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mila
from mila import tree
from mila.layers.images.boxes import FORMATS
from mila.utils import bounding_boxes

rng = np.random.default_rng(0)
BOXES, OTHERS = np.sort(rng.uniform(-5, 40, (2, 2, 3, 2, 2)), axis=-2).reshape(2, 2, 3, 4).astype("float32")
PADDED = np.concatenate([OTHERS, np.full((2, 1, 4), -1, "float32")], axis=1)
LABELLED = {"boxes": PADDED, "labels": np.arange(8, dtype="int32").reshape(2, 4)}
MOVES = [*np.float32([[20, -110], [0.1, 0], [-0.2, 0.3], [1.5, 0.7], [10, 0], [-15, 30]]), 30, 50]
VARIANCE = [0.1, 0.2, 0.3, 0.4]
CALLS = [
    *(
        ("convert_format", (BOXES, *pair, 30, 50))
        for format in FORMATS
        for pair in ((format, "xywh"), ("xyxy", format))
    ),
    ("clip_to_image_size", (LABELLED, 20, 30)),
    ("clip_to_image_size", ({"boxes": BOXES / 30}, None, None, "rel_xyxy")),
    ("crop", (BOXES, 3, 5, 20, 25)),
    ("pad", (BOXES, 3, 5)),
    ("affine_transform", (BOXES, *MOVES)),
    ("affine_transform", (BOXES, *MOVES, np.float32([0.1, 0.7]), 0.3)),
    ("compute_iou", (BOXES, PADDED, "xyxy", True)),
    ("compute_iou", (BOXES[0] / 40, PADDED / 40, "rel_yxyx", False, -1, (30, 50, 3))),
    ("compute_ciou", (BOXES, OTHERS[0], "yxyx")),
    ("encode_box_to_deltas", (BOXES[0], OTHERS, "xyxy", "yxyx", "center_xywh", VARIANCE)),
    ("decode_deltas_to_boxes", ({"p3": BOXES[0]}, {"p3": OTHERS / 20}, "xyxy", "xywh", "center_yxhw", VARIANCE)),
]


@pytest.mark.parametrize(("name", "arguments"), CALLS, ids=lambda value: value if isinstance(value, str) else "")
def test_the_numbers_are_those_of_keras(keras, name, arguments, device):
    ours, theirs = getattr(bounding_boxes, name), getattr(keras.utils.bounding_boxes, name)
    assert list(inspect.signature(ours).parameters) == list(inspect.signature(theirs).parameters)
    inputs = tree.map_structure(lambda x: mila.Input(batch_shape=x.shape, dtype=x.dtype.name), arguments[0])
    model = mila.Model(inputs, ours(inputs, *arguments[1:]))
    for found in (ours(*arguments), model(arguments[0])):
        tree.map_structure(lambda a, b: assert_allclose(a, b, rtol=1e-5, atol=1e-4), found, theirs(*arguments))

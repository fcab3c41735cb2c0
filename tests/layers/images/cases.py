"""Every image layer with settings that change something, and scenes whose entries can be checked against each other."""

import numpy as np

from mila import layers, tree

RECOLORING = {
    "RandomBrightness": {"factor": 0.3},
    "RandomColorDegeneration": {"factor": (0.2, 0.9)},
    "RandomColorJitter": {
        "brightness_factor": 0.2,
        "contrast_factor": 0.3,
        "saturation_factor": (0.3, 0.7),
        "hue_factor": 0.2,
    },
    "RandomContrast": {"factor": 0.5},
    "RandomErasing": {},
    "RandomGaussianBlur": {"kernel_size": (3, 5)},
    "RandomGrayscale": {},
    "RandomHue": {"factor": 0.5},
    "RandomInvert": {},
    "RandomPosterization": {"factor": (2, 6)},
    "RandomSaturation": {"factor": (0.1, 0.8)},
    "RandomSharpness": {"factor": 0.9},
    "Solarization": {"addition_factor": 0.2, "threshold_factor": 0.8},
}
MOVING = {
    "RandAugment": {"num_ops": 1},
    "RandomCrop": {"height": 20, "width": 30},
    "RandomElasticTransform": {},
    "RandomFlip": {},
    "RandomPerspective": {"factor": (1.0, 1.0)},
    "RandomRotation": {"factor": 0.4, "fill_mode": "constant"},
    "RandomShear": {"x_factor": 0.4, "y_factor": 0.3, "fill_mode": "constant"},
    "RandomTranslation": {"height_factor": 0.5, "width_factor": 0.6, "fill_mode": "constant"},
    "RandomZoom": {"height_factor": 0.5, "width_factor": 0.4, "fill_mode": "constant"},
}
MIXING = {"CutMix": {"factor": (1.0, 1.0)}, "MixUp": {"alpha": 1.0}}
RANDOM = RECOLORING | MOVING | MIXING | {"AugMix": {"num_chains": 2, "all_ops": False}}
FIXED = {
    "AutoContrast": {},
    "CenterCrop": {"height": 21, "width": 30},
    "ContrastLimitedAdaptiveHistogramEqualization": {"tile_grid_size": (3, 4)},
    "Equalization": {},
    "MaxNumBoundingBoxes": {"max_number": 3},
    "Resizing": {"height": 45, "width": 31},
}
ALL = RANDOM | FIXED

HEIGHT, WIDTH = 32, 48
FIRST_ID = 2**24 + 1
"""Not even float32 holds it."""


def make(name, **options):
    return getattr(layers, name)(**ALL[name] | ({"seed": 1} if name in RANDOM else {}) | options)


def photos(count=4, height=9, width=11):
    return np.random.default_rng(0).integers(20, 220, (count, height, width, 3)).astype("float32")


def scene(count=8):
    """Each image shows one white rectangle. Its mask and its box have its id, and a second box is padding."""
    rng = np.random.default_rng(0)
    low = rng.integers(0, (WIDTH - 16, HEIGHT - 14), (count, 2))
    corners, ids = np.hstack([low, low + rng.integers(8, 15, (count, 2))]), FIRST_ID + np.arange(count, dtype="int32")
    masks = np.zeros((count, HEIGHT, WIDTH, 1), "int32")
    for mask, (left, top, right, bottom), id in zip(masks, corners, ids, strict=True):
        mask[top:bottom, left:right] = id
    return {
        "images": np.float32(255) * (masks > 0).repeat(3, axis=-1),
        "segmentation_masks": masks,
        "labels": np.eye(count, dtype="float32"),
        "bounding_boxes": {
            "boxes": np.stack([corners, np.full_like(corners, -1)], axis=1).astype("float32"),
            "labels": np.stack([ids, np.full_like(ids, -1)], axis=1),
        },
    }


def scene_for(name, count=8):
    data = scene(count)
    return {key: data[key] for key in data if key != "bounding_boxes" or name != "RandomElasticTransform"}


def arrays(data):
    return tree.map_structure(np.asarray, data)


def box_around(pixels):
    rows, columns = np.nonzero(pixels)[:2]
    return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])

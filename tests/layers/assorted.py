"""A row for each deterministic layer outside the core, convolutions and recurrences."""

from dataclasses import dataclass, field

import numpy as np

SEQUENCE, IMAGE, VOLUME = (3, 5, 4), (2, 6, 7, 4), (2, 3, 4, 5, 2)
PAIR, TRIPLE = [SEQUENCE] * 2, [SEQUENCE] * 3
QUERY_VALUE = [SEQUENCE, (3, 6, 4)]
HEADS = {"head_dim": 3, "num_query_heads": 4, "num_key_value_heads": 2}
TRAINING = {"training": True}


@dataclass
class Row:
    """A list of `shapes` is passed as a list, unless `spread`. `masked` numbers the inputs that carry a mask."""

    name: str
    arguments: dict
    shapes: tuple | list
    call: dict = field(default_factory=dict)
    masked: tuple = ()
    spread: bool = False

    def __str__(self):
        return f"{self.name}{self.arguments or ''}{list(self.call) or ''}{self.masked or ''}"

    def inputs(self):
        rng = np.random.default_rng(0)
        shapes = self.shapes if isinstance(self.shapes, list) else [self.shapes]
        arrays = [rng.normal(size=shape).astype("float32") for shape in shapes]
        for index in self.masked:
            arrays[index][1:, 2 + index :] = arrays[index][0, index] = 0
        return arrays

    def apply(self, layers, layer, inputs):
        inputs = [layers.Masking()(x) if index in self.masked else x for index, x in enumerate(inputs)]
        arguments = inputs if self.spread or not isinstance(self.shapes, list) else [inputs]
        return layer(*arguments, **self.call)


MERGES = ("Add", "Average", "Maximum", "Minimum", "Multiply", "Concatenate")
ROWS = [
    *(Row(name, {}, TRIPLE, masked=masked) for name in MERGES for masked in [(1,), (0, 1, 2)]),
    Row("Add", {}, [SEQUENCE, (3, 4)]),
    Row("Multiply", {}, [IMAGE, (2, 1, 1, 4)]),
    Row("Subtract", {}, PAIR),
    Row("Concatenate", {"axis": 1}, QUERY_VALUE, masked=(0,)),
    Row("Dot", {"axes": 1}, [(3, 4), (3, 4)]),
    Row("Dot", {"axes": -1, "normalize": True}, QUERY_VALUE),
    Row("Dot", {"axes": (1, 2)}, [(3, 4), SEQUENCE]),
    Row("Dot", {"axes": (3, 2)}, [IMAGE, VOLUME]),
    Row("ReLU", {}, SEQUENCE, masked=(0,)),
    Row("ReLU", {"max_value": 1.0, "negative_slope": 0.1, "threshold": 0.3}, SEQUENCE),
    Row("LeakyReLU", {}, SEQUENCE),
    Row("ELU", {"alpha": 0.7}, SEQUENCE),
    Row("PReLU", {}, SEQUENCE),
    Row("PReLU", {"shared_axes": [1, 2]}, IMAGE),
    Row("Softmax", {}, SEQUENCE),
    Row("Softmax", {"axis": [1, 2]}, IMAGE),
    Row("Softmax", {"axis": 1}, SEQUENCE, {"mask": np.tri(5, 4, dtype=bool)}),
    Row("Flatten", {}, IMAGE),
    Row("Flatten", {}, (3,)),
    Row("Reshape", {"target_shape": (-1, 2)}, SEQUENCE),
    Row("Permute", {"dims": (3, 1, 2)}, IMAGE),
    Row("RepeatVector", {"n": 3}, (2, 5)),
    Row("ZeroPadding1D", {"padding": (1, 2)}, SEQUENCE),
    Row("ZeroPadding2D", {"padding": (1, 2)}, IMAGE),
    Row("ZeroPadding2D", {"padding": ((0, 1), (2, 3))}, IMAGE),
    Row("ZeroPadding3D", {}, VOLUME),
    Row("Cropping1D", {}, SEQUENCE),
    Row("Cropping2D", {"cropping": ((1, 0), (2, 3))}, IMAGE),
    Row("Cropping3D", {}, VOLUME),
    Row("UpSampling1D", {"size": 3}, SEQUENCE),
    Row("UpSampling2D", {"size": (2, 3)}, IMAGE),
    Row("UpSampling2D", {"interpolation": "bilinear"}, IMAGE),
    Row("UpSampling3D", {"size": (1, 2, 3)}, VOLUME),
    Row("GroupNormalization", {"groups": 2}, IMAGE),
    Row("GroupNormalization", {"groups": -1, "center": False}, SEQUENCE),
    Row("GroupNormalization", {"groups": 3, "axis": 1, "scale": False}, IMAGE),
    Row("RMSNormalization", {}, SEQUENCE),
    Row("RMSNormalization", {"axis": [1, 2], "epsilon": 0.1}, SEQUENCE),
    Row("UnitNormalization", {}, SEQUENCE),
    Row("UnitNormalization", {"axis": [1, 2]}, IMAGE),
    Row("ActivityRegularization", {"l1": 0.1, "l2": 0.2}, SEQUENCE),
    *(Row(name, {"rate": 0.3}, SEQUENCE) for name in ("AlphaDropout", "GaussianDropout", "SpatialDropout1D")),
    Row("GaussianNoise", {"stddev": 0.3}, SEQUENCE),
    Row("SpatialDropout2D", {"rate": 0.3}, IMAGE),
    Row("SpatialDropout3D", {"rate": 0.3}, VOLUME),
    Row("Attention", {}, TRIPLE),
    Row("Attention", {"use_scale": True}, QUERY_VALUE, {"use_causal_mask": True}, masked=(0, 1)),
    Row("Attention", {"use_scale": True, "score_mode": "concat"}, QUERY_VALUE, {"return_attention_scores": True}),
    Row("AdditiveAttention", {}, QUERY_VALUE, masked=(1,)),
    Row("AdditiveAttention", {"use_scale": False}, TRIPLE),
    Row("GroupQueryAttention", HEADS | {"use_gate": True}, PAIR, {"use_causal_mask": True}, spread=True),
    Row("GroupQueryAttention", HEADS | {"use_bias": False}, [SEQUENCE, (3, 6, 4), (3, 6, 5)], masked=(1,), spread=True),
    Row(
        "GroupQueryAttention",
        HEADS | {"sliding_window": 2},
        QUERY_VALUE,
        {"use_causal_mask": True, "return_attention_scores": True},
        masked=(0,),
        spread=True,
    ),
    Row("Rescaling", {"scale": [1.0, 2.0, 3.0, 4.0], "offset": -1}, IMAGE),
    Row("Normalization", {}, SEQUENCE),
    Row("Normalization", {"axis": 1, "mean": [1, 2, 3, 4, 5], "variance": [4, 1, 2, 9, 3], "invert": True}, SEQUENCE),
    Row("Normalization", {"axis": None, "mean": 2.0, "variance": 3.0}, SEQUENCE),
    *(
        Row("Discretization", {"bin_boundaries": [-1.0, 0.0, 0.5], "output_mode": mode}, (6, 3))
        for mode in ("int", "one_hot", "multi_hot", "count")
    ),
    *(
        Row("Resizing", {"height": 9, "width": 3, "interpolation": kind, "antialias": antialias}, IMAGE)
        for kind, antialias in [("nearest", False), ("bilinear", True), ("bicubic", False), ("lanczos3", True)]
    ),
    Row("Resizing", {"height": 3, "width": 8, "interpolation": "lanczos5", "crop_to_aspect_ratio": True}, IMAGE[1:]),
    Row("Resizing", {"height": 3, "width": 8, "pad_to_aspect_ratio": True, "fill_value": 2.0}, IMAGE),
    Row("CenterCrop", {"height": 3, "width": 4}, IMAGE),
    Row("CenterCrop", {"height": 9, "width": 4}, IMAGE),
    Row("RandomFlip", {}, IMAGE, {"training": False}),
    # A range of one value leaves nothing to chance.
    Row("RandomRotation", {"factor": (0.07, 0.07)}, IMAGE, TRAINING),
    Row("RandomRotation", {"factor": (-0.2, -0.2), "interpolation": "nearest", "fill_mode": "wrap"}, IMAGE, TRAINING),
    Row(
        "RandomTranslation",
        {"height_factor": (0.3, 0.3), "width_factor": (-0.2, -0.2), "fill_mode": "constant", "fill_value": 3.0},
        IMAGE,
        TRAINING,
    ),
    Row("RandomZoom", {"height_factor": (0.3, 0.3), "fill_mode": "nearest"}, IMAGE[1:], TRAINING),
    Row("RandomZoom", {"height_factor": (-0.3, -0.3), "width_factor": (0.6, 0.6)}, IMAGE, TRAINING),
    Row("RandomBrightness", {"factor": (0.2, 0.2), "value_range": (-1, 1)}, IMAGE, TRAINING),
    Row("RandomContrast", {"factor": (0, 0), "value_range": (-1, 1)}, IMAGE, TRAINING),
]

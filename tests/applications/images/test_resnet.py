from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mila
from mila.applications.images.resnet import Design, features

TORCH = Design(use_bias=False, stride_on_3x3=True)
SIZES = {  # As timm counts them, with a classifier for 1000 classes.
    "resnet18": (replace(TORCH, block="basic", depths=(2, 2, 2, 2), widths=(64, 128, 256, 512)), 11_689_512),
    "resnet50d": (replace(TORCH, stem=(32, 32, 64), pooled_shortcut=True), 25_576_264),
    "resnext50_32x4d": (replace(TORCH, groups=32, group_width=4), 25_028_904),
    "wide_resnet50_2": (replace(TORCH, group_width=128), 68_883_240),
}


def model_of(design, shape=(None, None, 3)):
    images = mila.Input(shape)
    return mila.Model(images, features(images, design))


@pytest.mark.parametrize(("design", "size"), SIZES.values(), ids=SIZES)
def test_sizes(design, size, undrawn):
    classifier = (design.widths[-1] + 1) * 1000
    assert sum(np.prod(weight.shape) for weight in model_of(design).trainable_weights) + classifier == size


def test_a_pooled_shortcut_averages_only_the_pixels_that_an_odd_edge_has():
    model = model_of(replace(TORCH, depths=(1,), widths=(8,), stem=(1,), first_stride=2, pooled_shortcut=True))
    pool = model.get_layer("conv2_block1_0_pool")
    assert_allclose(pool(np.arange(9.0).reshape(1, 3, 3, 1))[0, ..., 0], [[2, 3.5], [6.5, 8]])
    assert model.predict_on_batch(np.ones((1, 19, 12, 3), "float32")).shape == (1, 3, 2, 8)


@pytest.mark.parametrize("block", ["basic", "bottleneck", "preactivated"])
def test_every_layer_has_the_policy(block):
    model = model_of(Design((1, 2), (8, 16), block, stem=(4, 4, 8), pooled_shortcut=True, dtype="mixed_bfloat16"))
    assert {layer.dtype_policy.name for layer in model.layers[1:]} == {"mixed_bfloat16"}

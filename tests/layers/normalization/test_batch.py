import numpy as np
import pytest

import mila
from mila import layers
from tests.layers.checks import CHECKS, Case


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)
def test_layer(check, device):
    check(Case(lambda: layers.BatchNormalization(axis=1, center=False), [(5, 4, 3)], {"training": True}))


@pytest.mark.parametrize("policy", ["float32", "mixed_float16", "bfloat16"])
def test_batch_normalization_keeps_float32_averages(policy, device):
    layer, x = layers.BatchNormalization(momentum=0.75, epsilon=0, dtype=policy), np.array([[1], [5]], "float32")
    y = layer(x, training=True)
    assert (y.dtype, y.numpy().tolist()) == (layer.compute_dtype, [[-1], [1]])
    assert [(w.dtype, w.item()) for w in layer.non_trainable_weights] == [("float32", 0.75), ("float32", 1.75)]


def test_frozen_batch_normalization_infers(device):
    layer, x = layers.BatchNormalization(momentum=0, epsilon=0), np.array([[1], [5]], "float32")
    step = mila.jit(lambda x: layer(x, training=True))
    step(x)
    layer.trainable = False
    assert step(x + 2).numpy().tolist() == [[0], [2]]
    assert layer.moving_mean.item() == 3


@pytest.mark.parametrize(
    "mistake, message",
    [
        (lambda: layers.BatchNormalization(momentum=2), "momentum=2"),
        (lambda: layers.BatchNormalization(renorm=True, renorm_clipping={"r": 2}), "renorm_clipping"),
        (lambda: layers.BatchNormalization(renorm=True, renorm_clipping={"rmin": 2, "rmax": 1}), "rmin <= rmax"),
        (lambda: layers.BatchNormalization(axis=2)(np.ones((2, 2))), "axis=2"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()

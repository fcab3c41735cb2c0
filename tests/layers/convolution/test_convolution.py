import numpy as np
import pytest

import mila
from mila import layers, ops
from tests.layers.checks import CHECKS, Case

RNG = np.random.default_rng(0)
CASES = [
    Case(lambda: layers.Conv1D(4, 3, padding="causal", groups=2, kernel_regularizer="l2"), [(7, 2)]),
    Case(lambda: layers.Conv2D(3, (2, 3), 2, "same", activation="relu"), [(7, 6, 2)]),
    Case(lambda: layers.Conv3DTranspose(2, 2, 2, output_padding=1), [(2, 3, 2, 3)]),
    Case(lambda: layers.DepthwiseConv2D(2, depthwise_constraint="non_neg"), [(5, 4, 3)]),
    Case(lambda: layers.SeparableConv1D(3, 2, depth_multiplier=2, use_bias=False), [(7, 2)]),
    Case(lambda: layers.MaxPooling3D(), [(4, 3, 5, 2)]),
    Case(lambda: layers.AveragePooling2D(3, 2, "same"), [(5, 4, 3)]),
    Case(lambda: layers.GlobalAveragePooling1D(keepdims=True), [(7, 2)]),
]


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)
@pytest.mark.parametrize("case", CASES, ids=str)
def test_layer(case, check, device):
    check(case)


def test_conv_is_a_cross_correlation(device):
    layer, x = layers.Conv2D(5, (3, 2), strides=(2, 1), bias_initializer="ones"), RNG.random((2, 7, 4, 3), "float32")
    y = layer(x)
    patches = np.lib.stride_tricks.sliding_window_view(x, (3, 2), (1, 2))[:, ::2]
    np.testing.assert_allclose(y, np.einsum("bhwcij,ijcf->bhwf", patches, layer.kernel.numpy()) + 1, atol=1e-5)
    assert [operation.name for operation in layer.operations] == [f"{device}.convolution"]


@pytest.mark.parametrize(
    "layer, expected",
    [
        (lambda: layers.Conv1D(1, 2, padding="causal", dilation_rate=2, kernel_initializer="ones"), [1, 2, 4, 6, 8]),
        (lambda: layers.Conv1D(1, 2, padding="same", kernel_initializer="ones"), [3, 5, 7, 9, 5]),
        (lambda: layers.DepthwiseConv1D(4, depth_multiplier=2, depthwise_initializer="ones"), [10, 10, 14, 14]),
        (lambda: layers.Conv1DTranspose(1, 3, 2, "same", kernel_initializer="ones"), [1, 1, 3, 2, 5, 3, 7, 4, 9, 5]),
        (lambda: layers.MaxPooling1D(), [2, 4]),
        (lambda: layers.AveragePooling1D(2, padding="same"), [1.5, 3.5, 5]),
        (lambda: layers.GlobalMaxPooling1D(), [5]),
        (lambda: layers.GlobalAveragePooling1D(), [3]),
    ],
)
def test_one_to_five(layer, expected, device):
    np.testing.assert_allclose(layer()(np.arange(1, 6).reshape(1, 5, 1).astype("float32")).numpy().ravel(), expected)


@pytest.mark.parametrize(
    "layer, expected",
    [
        (lambda: layers.Conv2D(3, 3, 2), (None, None, 4, 3)),
        (lambda: layers.Conv2DTranspose(3, 3, 2, "same"), (None, None, 18, 3)),
        (lambda: layers.SeparableConv2D(5, 2), (None, None, 8, 5)),
        (lambda: layers.MaxPooling2D(padding="same"), (None, None, 5, 2)),
        (lambda: layers.GlobalAveragePooling2D(keepdims=True), (None, 1, 1, 2)),
        (lambda: layers.BatchNormalization(), (None, None, 9, 2)),
    ],
)
def test_unknown_axes_and_empty_batches(layer, expected, device):
    layer = layer()
    assert layer(mila.Input((None, 9, 2))).shape == expected
    assert layer(np.zeros((0, 6, 9, 2), "float32"), training=True).shape[::3] == (0, expected[3])
    assert all(np.isfinite(weight).all() for weight in layer.get_weights())


def test_global_average_skips_masked_steps():
    x, mask = np.array([[[1], [3], [np.nan]], [[5], [5], [5]]], "float32"), np.array([[1, 1, 0], [0, 0, 0]], bool)
    assert layers.GlobalAveragePooling1D()(x, mask=mask).numpy().tolist() == [[2], [0]]


@pytest.mark.parametrize(
    "mistake, message",
    [
        (lambda: layers.Conv2D(0, 3), "filters=0"),
        (lambda: layers.Conv2D(2, (3, 3, 3)), "`kernel_size` to be one integer or a tuple of 2"),
        (lambda: layers.Conv2D(2, 3, padding="causal"), "padding='causal'"),
        (lambda: layers.Conv2D(2, 3, data_format="NCHW"), "'channels_first'"),
        (lambda: layers.Conv1D(2, 1, data_format="channels_first")(mila.Input((None, 4))), "know the channels"),
        (lambda: layers.Conv1D(3, 1, groups=2), "3 filters among groups=2"),
        (lambda: layers.Conv1D(2, 1, groups=2)(np.ones((1, 4, 3))), "3 input channels among groups=2"),
        (lambda: layers.Conv1D(2, 5, name="c")(np.ones((1, 4, 3))), r"Conv1D 'c': A window of \(5,\) does not fit"),
        (lambda: layers.Conv2D(2, 1)(np.ones((1, 4, 3))), r"\(1, 4, 3\)"),
        (lambda: layers.Conv1D(2, 1)(mila.Input((4, None))), "needs to know the channels"),
        (lambda: layers.Conv1DTranspose(2, 3, 2, output_padding=2), "output_padding=2"),
        (lambda: ops.conv(np.ones((1, 4, 3)), np.ones((2, 2, 1))), "Expected 2 input channels"),
        (lambda: ops.max_pool(np.ones((4, 3)), 2), "1 to 3 spatial axes"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()

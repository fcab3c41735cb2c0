"""`data_format`: each layout computes the same, and nothing that exists follows the process's setting."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mila
from mila import layers, ops
from tests.layers.checks import CHECKS, Case

FIRST, LAST = "channels_first", "channels_last"
SEQUENCES, IMAGES, VOLUMES = (7, 4), (7, 6, 4), (4, 5, 3, 2)
ROWS = [
    (partial(layers.Conv1D, 6, 3, padding="causal", groups=2), SEQUENCES),
    (partial(layers.Conv2D, 3, (2, 3), 2, "same", activation="relu"), IMAGES),
    (partial(layers.Conv3DTranspose, 3, 2, (1, 2, 3)), VOLUMES),
    (partial(layers.DepthwiseConv2D, 2, depth_multiplier=2), IMAGES),
    (partial(layers.SeparableConv1D, 3, 2), SEQUENCES),
    (partial(layers.MaxPooling2D, (3, 2)), IMAGES),
    (partial(layers.GlobalMaxPooling1D), SEQUENCES),
    (partial(layers.GlobalAveragePooling1D, keepdims=True), SEQUENCES),
    (partial(layers.GlobalAveragePooling3D), VOLUMES),
    (partial(layers.AdaptiveAveragePooling2D, (3, 2)), IMAGES),
    (partial(layers.AdaptiveMaxPooling1D, 4), SEQUENCES),
    (partial(layers.Flatten), IMAGES),
    (partial(layers.ZeroPadding1D, (1, 2)), SEQUENCES),
    (partial(layers.Cropping2D, ((1, 2), (0, 1))), IMAGES),
    (partial(layers.UpSampling2D, (2, 3), interpolation="bilinear"), IMAGES),
    (partial(layers.UpSampling3D, (1, 2, 3)), VOLUMES),
    (partial(layers.SpatialDropout2D, 0.5, seed=1), IMAGES),
]
each_row = pytest.mark.parametrize("make, shape", ROWS, ids=[make.func.__name__ for make, _ in ROWS])


def floats(*shape):
    return np.random.default_rng(0).standard_normal(shape, "float32")


def first(x):
    return np.moveaxis(np.asarray(x), -1, 1)


@each_row
@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)
def test_layer(make, shape, check, device):
    check(Case(partial(make, data_format=FIRST), [(shape[-1], *shape[:-1])]))


@each_row
def test_the_layouts_agree_whatever_is_set_later(make, shape, device):
    x, twins = floats(3, *shape), [make()]
    mila.config.set_image_data_format(FIRST)
    twins.append(make())
    expected = twins[0](x, training=True)
    mila.config.set_image_data_format(LAST)
    twins[1].build(first(x).shape)
    twins[1].set_weights(twins[0].get_weights())
    assert_allclose(twins[1](first(x), training=True), first(expected), atol=1e-5)
    assert [op.name for op in twins[1].operations] == [op.name for op in twins[0].operations]


@pytest.mark.parametrize("make", [layers.Cropping1D, layers.UpSampling1D, partial(layers.SpatialDropout1D, 0.5, 1)])
def test_a_layer_without_the_argument_has_its_channels_last(make):
    expected = make()(floats(2, 5, 4), training=True)
    mila.config.set_image_data_format(FIRST)
    assert_array_equal(make()(floats(2, 5, 4), training=True), expected)
    assert "data_format" not in make().get_config()


def test_unknown_lengths():
    x = layers.Conv2D(3, 3, 2, data_format=FIRST)(mila.Input((2, None, 9)))
    assert layers.UpSampling2D(data_format=FIRST)(x).shape == (None, 3, None, 8)


def test_a_mask_follows_the_steps_to_the_last_axis_and_back():
    ids, table = np.array([[1, 2, 0, 0], [3, 0, 0, 0]]), layers.Embedding(4, 5, mask_zero=True)
    conv = layers.Conv1D(3, 2, padding="causal", data_format=FIRST, bias_initializer="ones")
    y = layers.Permute((2, 1))(conv(layers.Permute((2, 1))(table(ids))))
    assert_array_equal(y._keras_mask, ids != 0)
    pooled = layers.GlobalAveragePooling1D(FIRST)(conv(layers.Permute((2, 1))(table(ids))))
    assert_allclose(pooled, [y.numpy()[0, :2].mean(0), y.numpy()[1, 0]], atol=1e-6)


@pytest.mark.parametrize("width", [3, 4])
@pytest.mark.parametrize("kind, reduce", [("Average", np.mean), ("Max", np.max)])
def test_pooling_the_features_of_a_padded_sequence(kind, reduce, width):
    x = layers.Embedding(4, width, mask_zero=True)(np.array([[1, 2, 0, 0], [3, 0, 0, 0]]))
    assert_allclose(getattr(layers, f"Global{kind}Pooling1D")(FIRST)(x), reduce(x.numpy(), 2), atol=1e-7)


class Overriding(layers.Conv2D):
    def convolution_op(self, inputs, kernel):
        return ops.conv(inputs, kernel - ops.mean(kernel), padding=self.padding, data_format=self.data_format)


class Calling(layers.Conv2D):
    def call(self, inputs):
        y = self.convolution_op(inputs, self.kernel - ops.mean(self.kernel))
        return y + (self.bias[:, None, None] if self.data_format == FIRST else self.bias)


@pytest.mark.parametrize("data_format", [FIRST, LAST])
@pytest.mark.parametrize("subclass", [Overriding, Calling])
def test_convolution_op_has_the_layers_layout(subclass, data_format, device):
    x, options = floats(2, 4, 5, 6), {"padding": "same", "data_format": data_format}
    model, plain = (
        mila.Sequential([subclass(3, 2, bias_initializer="normal", **options)]),
        layers.Conv2D(3, 2, **options),
    )
    found = model.predict(x)
    kernel, bias = model.get_weights()
    plain.build(x.shape)
    plain.set_weights([kernel - kernel.mean(), bias])
    assert_allclose(found, plain(x), atol=1e-5)


def test_a_function_follows_the_setting():
    pooled, x = mila.jit(lambda x: ops.max_pool(x, 2)), floats(1, 4, 6)
    assert pooled(x).shape == (1, 2, 6)
    mila.config.set_image_data_format(FIRST)
    assert pooled(x).shape == (1, 4, 3)


class Block(layers.Layer):
    """It never names a layout."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.conv = layers.Conv2D(4, 1)

    def build(self, input_shape):
        self.pool = layers.MaxPooling2D(2, 1, "same")

    def call(self, x):
        return ops.average_pool(self.pool(self.conv(x)), 2, 1, "same")


@pytest.mark.parametrize("suffix", ["keras", "h5"])
@pytest.mark.parametrize("made_under, run_under", [(FIRST, LAST), (LAST, FIRST)])
def test_a_file_predicts_the_same_under_either_setting(made_under, run_under, suffix, tmp_path):
    mila.config.set_image_data_format(made_under)
    inputs, x = mila.Input((4, 4, 4)), floats(2, 4, 4, 4)
    y = ops.max_pool(Block()(layers.Conv2D(4, 1)(inputs)), 2, 1, "same", None)
    y = layers.Lambda(lambda x: ops.average_pool(x, 2, 1, "same"))(y)
    model = mila.Model(inputs, layers.Flatten()(ops.space_to_depth(y, 2)))
    assert model.layers[-1].input.shape == (None, 2, 2, 16)
    expected = model.predict(x)
    model.save(tmp_path / f"model.{suffix}")
    mila.config.set_image_data_format(run_under)
    for _ in range(2):
        model = mila.saving.load_model(tmp_path / f"model.{suffix}", {"Block": Block})
        assert_array_equal(model.predict(x), expected)
        model.save(tmp_path / f"model.{suffix}")

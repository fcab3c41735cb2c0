"""A model with its channels first compiles to the program that has them last, and the transposes at its ends."""

from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mila
from mila import GradientTape, layers, ops, tree
from mila.compiler.passes import layouts
from tests.compiler.comparison import trained, work_after

RNG = np.random.default_rng(0)
FIRST = "channels_first"
ENDS = 3
"""The transposes of the input, the output and the input's gradient."""
X = RNG.standard_normal((3, 5, 6, 4), "float32")


def channel_axis():
    return 1 if mila.config.image_data_format() == "channels_first" else -1


def normalized(x):
    return layers.BatchNormalization(channel_axis())(x)


def resnet(x):
    x = layers.ReLU()(normalized(layers.Conv2D(8, 3, 2)(layers.ZeroPadding2D()(layers.Rescaling(0.5)(x)))))
    x = layers.MaxPooling2D(2, 1)(x)
    for stride in (1, 2):
        y = layers.Activation("relu")(normalized(layers.Conv2D(8, 3, stride, "same")(x)))
        shortcut = x if stride == 1 else normalized(layers.Conv2D(8, 1, stride)(x))
        x = layers.ReLU()(layers.Add()([normalized(layers.Conv2D(8, 3, padding="same")(y)), shortcut]))
    return layers.Dense(2)(layers.GlobalAveragePooling2D()(x))


def u_net(x):
    skip = layers.Conv2D(4, 3, padding="same", activation="relu")(x)
    y = layers.Conv2D(8, 3, padding="same", activation="gelu")(layers.MaxPooling2D()(skip))
    y = layers.SpatialDropout2D(0.2, seed=1)(layers.GroupNormalization(2, channel_axis())(y))
    y = layers.Concatenate(channel_axis())([layers.Conv2DTranspose(4, 2, 2)(y), layers.UpSampling2D()(y), skip])
    return layers.Conv2D(2, 1, activation="sigmoid")(layers.Cropping2D(1)(y))


def depthwise(x):
    x = layers.ReLU(6)(normalized(layers.Conv2D(8, 1)(x)))
    y = layers.Activation("silu")(layers.LayerNormalization(channel_axis())(layers.DepthwiseConv2D(3, 1, "same")(x)))
    squeezed = layers.Conv2D(2, 1, activation="relu")(layers.GlobalAveragePooling2D(keepdims=True)(y))
    x = x + y * layers.Conv2D(8, 1, activation="hard_sigmoid")(squeezed)
    return layers.Dense(2)(layers.Flatten()(layers.SeparableConv2D(4, 3, 2, activation="relu")(x)))


def run(function, *inputs):
    """Its results, and how often its program has each operation. All regions count as one kind."""
    compiled = mila.jit(function)
    nodes = compiled.prepare(*inputs)[0].program.graph.nodes
    return tree.flatten(compiled(*inputs)), Counter(node.op.name for node in nodes if not node.op.is_view)


def assert_all_close(found, expected, tolerance=1e-4):
    for got, want in zip(found, expected, strict=True):
        got, want = (np.asarray(x).astype("float32") for x in (got, want))
        assert_allclose(got, want, rtol=0, atol=tolerance * max(abs(want).max(), 1))


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("policy", ["float32", "mixed_bfloat16"])
@pytest.mark.parametrize("network", [resnet, u_net, depthwise])
def test_the_program_is_the_one_with_channels_last(network, policy, training, device, without_tf32):
    def step_of(data_format, x):
        mila.config.set_image_data_format(data_format)
        mila.utils.set_random_seed(0)
        inputs = mila.Input(x.shape[1:])
        model = mila.Model(inputs, network(inputs))

        def step(x):
            with GradientTape() as tape:
                y = model(x, training=training)
                loss = ops.sum(ops.sin(ops.ravel(y)))
            return tape.gradient(loss, model.trainable_weights) if training else y

        results, counts = run(step, x)
        return [*results, *model.non_trainable_weights], counts

    mila.config.set_dtype_policy(policy)
    x = RNG.standard_normal((4, 12, 8, 3), "float32")
    expected, wanted = step_of("channels_last", x)
    found, counts = step_of("channels_first", np.moveaxis(x, -1, 1))
    gives_images = network is u_net
    if gives_images and not training:
        expected[0] = np.moveaxis(expected[0], -1, 1)
    assert_all_close(found, expected, 1e-4 if policy == "float32" else 2e-2)
    assert counts == wanted + Counter(transpose=1 + gives_images * (1 + training))


def test_a_step_of_fit_has_one_transpose(device):
    mila.config.set_image_data_format("channels_first")
    inputs, x = mila.Input((3, 12, 8)), RNG.standard_normal((4, 3, 12, 8), "float32")
    model = mila.Model(inputs, resnet(inputs))
    model.compile("adam", "mse")
    model.explain(x, np.ones((4, 2)), print_fn=(reports := []).append)
    assert reports[0].partition("\n\n")[0].count("transpose") == 1


def convolved(x):
    return ops.conv(x, np.cos(np.arange(x.shape[1] * 5.0, dtype="float32")).reshape(1, 1, -1, 5), 1, "same", FIRST)


BETWEEN = {
    "bias": lambda x: ops.relu(x + ops.reshape(ops.arange(5.0), (1, 5, 1, 1))),
    "along the width": lambda x: x * ops.arange(4.0),
    "slices": lambda x: x[1:, 1:4, ::-2] * x[:2, :3, 3:],
    "halves": lambda x: ops.multiply(*ops.split(x, 2, 2)),
    "pad": lambda x: ops.pad(x, ((0, 0), (1, 0), (2, 1), (0, 3)), constant_values=2),
    "reflection": lambda x: ops.pad(x, ((0, 0), (0, 0), (2, 1), (1, 1)), "reflect"),
    "join": lambda x: ops.concatenate([x, ops.zeros_like(x), ops.softplus(x)], 3),
    "dropout": lambda x: mila.random.dropout(x, 0.5, seed=3),
    "noise": lambda x: x + mila.random.normal(x.shape, seed=3),
    "over the channels": lambda x: x - ops.mean(x, 1, keepdims=True),
    "over the pixels": lambda x: x * ops.max(x, (2, 3), keepdims=True),
    "over all": lambda x: x / ops.sum(x * x, (1, 2, 3), keepdims=True),
    "stopped": lambda x: x * ops.stop_gradient(x),
}
OFF_THE_PATH = {
    "a sum along one axis": lambda x: x - ops.mean(x, 2, keepdims=True),
    "a running sum": lambda x: x + ops.cumsum(x, 3),
    "a new axis": lambda x: (x + ops.ones((2, 1, 1, 1, 1)))[0] + x,
    "another transpose": lambda x: x + ops.transpose(x[:, :, :5], (0, 2, 1, 3))[:, :, :1],
}


def transposes_left(function, *inputs):
    return work_after("layouts", function, *inputs, tolerance=1e-4)["transpose"]


@pytest.mark.parametrize("name", BETWEEN)
def test_ops_between_two_convolutions_need_no_transpose(name, device, without_tf32):
    assert transposes_left(trained(lambda x: convolved(BETWEEN[name](convolved(x)))), X) == ENDS


@pytest.mark.parametrize("name", OFF_THE_PATH)
def test_other_ops_get_the_layout_that_they_were_written_for(name, device, without_tf32):
    assert transposes_left(trained(lambda x: convolved(OFF_THE_PATH[name](convolved(x)))), X) > ENDS


@pytest.mark.parametrize("shape", [(3, 4, 7), (1, 4, 7), (2, 4, 1), (2, 1, 7), (2, 4, 3, 1, 2)])
@pytest.mark.parametrize("axis", [1, -1])
def test_other_ranks_and_axes_of_length_1(shape, axis, device):
    mila.config.set_image_data_format(FIRST)
    conv = layers.Conv1D if len(shape) == 3 else layers.Conv3D
    stack = [conv(shape[1], 1), layers.BatchNormalization(axis), layers.Dropout(0), layers.ReLU(), conv(1, 1)]
    model = mila.Sequential([mila.Input(shape[1:]), *stack])
    step = trained(lambda x: model(x, training=True), lambda: model.trainable_weights)
    assert transposes_left(step, RNG.standard_normal(shape, "float32")) <= (2 if axis == 1 else 6)


def test_watched_features_get_their_own_gradients(device):
    def step(x):
        with GradientTape() as tape:
            features = convolved(x)
            rectified = ops.relu(features)
            last = ops.moveaxis(other := convolved(rectified), 1, -1)
            y = ops.sum(ops.sin(last)) + ops.sum(convolved(other + features) ** 2)
        return tape.gradient(y, [features, rectified, last])

    transposes_left(step, X)


def test_what_is_outside_the_tape_passes_no_gradient(device):
    def step(x):
        with (tape := GradientTape()):
            features = convolved(x)
        outside = ops.tanh(features)
        with tape:
            y = convolved(outside * features)
        return tape.gradient(y, x)

    transposes_left(step, X)


def test_models_with_channels_last_are_left_alone(monkeypatch):
    def attending(x):
        x = layers.Reshape((-1, 8))(layers.Conv2D(8, 2, 2)(x))
        heads = ops.transpose(ops.reshape(x, (-1, 24, 2, 4)), (0, 2, 1, 3))
        mixed = ops.softmax(heads @ (ops.swapaxes(heads, 2, 3) * 0.5)) @ heads
        x = layers.MultiHeadAttention(2, 4)(x, ops.reshape(ops.transpose(mixed, (0, 2, 1, 3)), (-1, 24, 8)))
        return x + layers.Permute((2, 1))(layers.Dense(24, "gelu")(layers.Permute((2, 1))(x)))

    monkeypatch.setattr(layouts, "Rewriter", None)
    for network in (resnet, u_net, depthwise, attending):
        model = mila.Model(inputs := mila.Input((12, 8, 3)), network(inputs))
        mila.jit(trained(model)).prepare(np.ones((2, 12, 8, 3), "float32"))

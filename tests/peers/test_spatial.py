"""Convolution, pooling, batch normalization and recurrence beside Keras: weights, configs, outputs and gradients."""

import json

import numpy as np
import pytest

import mila

SEQUENCES, IMAGES, VOLUMES = (3, 7, 4), (2, 7, 6, 4), (2, 4, 5, 3, 2)
MASK = np.array([[1, 1, 1, 1, 0, 0, 0], [0, 0, 1, 0, 1, 1, 1], [1] * 7], bool)
STATE = np.linspace(-1, 1, 15, dtype="float32").reshape(3, 5)
FIRST = {"data_format": "channels_first"}


def row(name, shape, *args, call=None, **kwargs):
    """An argument that is a function gets the library's `layers`."""

    def make(layers):
        given = [x(layers) if callable(x) else x for x in args]
        return getattr(layers, name)(*given, **{key: x(layers) if callable(x) else x for key, x in kwargs.items()})

    shown = [f"{key}={x}" for key, x in kwargs.items() if not callable(x)]
    return pytest.param(make, shape, call or {}, id=" ".join([name, *shown, *(call or {})]))


ROWS = [
    row("Conv1D", SEQUENCES, 5, 3, padding="causal", dilation_rate=2, activation="relu"),
    row("Conv1D", SEQUENCES, 6, 2, strides=3, padding="same", groups=2),
    row("Conv2D", IMAGES, 5, (3, 2), strides=2, padding="same", use_bias=False),
    row("Conv2D", IMAGES, 4, 2, dilation_rate=(2, 3), padding="same", groups=4, activation="tanh"),
    row("Conv3D", VOLUMES, 3, 2, strides=(1, 2, 1)),
    row("Conv1DTranspose", SEQUENCES, 3, 2, strides=3),
    row("Conv1DTranspose", SEQUENCES, 3, 2, strides=3, padding="same"),
    row("Conv1DTranspose", SEQUENCES, 3, 4, padding="same", dilation_rate=3),
    row("Conv2DTranspose", IMAGES, 3, (3, 4), strides=2, padding="same", activation="sigmoid"),
    row("Conv2DTranspose", IMAGES, 3, (3, 4), strides=3, padding="same", output_padding=(2, 1)),
    row("Conv2DTranspose", IMAGES, 3, (1, 2), strides=3, padding="same", output_padding=(1, 0)),
    row("Conv3DTranspose", VOLUMES, 2, 2, strides=2, output_padding=1, use_bias=False),
    row("DepthwiseConv1D", SEQUENCES, 3, strides=2, padding="same"),
    row("DepthwiseConv2D", IMAGES, (2, 3), depth_multiplier=2, dilation_rate=2, activation="relu"),
    row("SeparableConv1D", SEQUENCES, 3, 2, dilation_rate=2),
    row("SeparableConv2D", IMAGES, 3, 3, strides=2, padding="same", depth_multiplier=2),
    row("MaxPooling1D", SEQUENCES, 3, strides=2, padding="same"),
    row("MaxPooling2D", IMAGES),
    row("MaxPooling3D", VOLUMES, (2, 3, 1), padding="same"),
    row("AveragePooling1D", SEQUENCES, 2),
    row("AveragePooling2D", IMAGES, (3, 4), strides=(2, 1), padding="same"),
    row("AveragePooling3D", VOLUMES, 2, padding="same"),
    row("GlobalMaxPooling1D", SEQUENCES),
    row("GlobalMaxPooling2D", IMAGES, keepdims=True),
    row("GlobalMaxPooling3D", VOLUMES),
    row("GlobalAveragePooling1D", SEQUENCES, call={"mask": MASK}),
    row("GlobalAveragePooling2D", IMAGES),
    row("GlobalAveragePooling3D", VOLUMES, keepdims=True),
    row("Conv1D", SEQUENCES, 5, 2, padding="causal", **FIRST),
    row("Conv2D", IMAGES, 5, (3, 2), strides=2, padding="same", activation="softmax", **FIRST),
    row("Conv3DTranspose", VOLUMES, 2, 2, strides=(1, 2, 3), **FIRST),
    row("DepthwiseConv2D", IMAGES, (2, 3), depth_multiplier=2, **FIRST),
    row("SeparableConv1D", SEQUENCES, 3, 2, **FIRST),
    row("MaxPooling2D", IMAGES, (3, 2), **FIRST),
    row("AveragePooling1D", SEQUENCES, 3, padding="same", **FIRST),
    row("GlobalMaxPooling2D", IMAGES, keepdims=True, **FIRST),
    row("GlobalAveragePooling1D", SEQUENCES, call={"mask": MASK[:, :4]}, **FIRST),
    row("AdaptiveAveragePooling1D", SEQUENCES, 3),
    row("AdaptiveAveragePooling3D", VOLUMES, (2, 2, 1), **FIRST),
    row("AdaptiveMaxPooling2D", IMAGES, (4, 3)),
    row("ConvLSTM1D", (3, 7, 6, 2), 3, 2, dilation_rate=2, return_sequences=True),
    row("ConvLSTM1D", (3, 2, 2, 6), 1, 2, return_state=True, call={"initial_state": [STATE[:, None]] * 2}, **FIRST),
    row("ConvLSTM2D", VOLUMES, 3, (3, 2), strides=2, padding="same", go_backwards=True, activation="relu"),
    row("ConvLSTM3D", (2, 2, 2, 3, 4, 3), 2, 2, use_bias=False, return_sequences=True, **FIRST),
    row("Bidirectional", VOLUMES, lambda layers: layers.ConvLSTM2D(2, 2, return_sequences=True, return_state=True)),
    row("Flatten", IMAGES, **FIRST),
    row("ZeroPadding1D", SEQUENCES, (1, 2), **FIRST),
    row("Cropping3D", VOLUMES, ((1, 2), (0, 1), (0, 0)), **FIRST),
    row("UpSampling2D", IMAGES, (2, 3), interpolation="bilinear", **FIRST),
    row("BatchNormalization", IMAGES),
    row("BatchNormalization", IMAGES, momentum=0.7, call={"training": True}),
    row("BatchNormalization", IMAGES, axis=1, scale=False, call={"training": True}),
    row("BatchNormalization", SEQUENCES, center=False, momentum=0.5, call={"training": True, "mask": MASK}),
    row("BatchNormalization", IMAGES, renorm=True, momentum=0.6, renorm_momentum=0.3, call={"training": True}),
    row(
        "BatchNormalization",
        IMAGES,
        renorm=True,
        scale=False,
        renorm_clipping={"rmin": 0.9, "rmax": 1.1, "dmax": 0.1},
        call={"training": True},
    ),
    row("BatchNormalization", (5, 3), trainable=False, call={"training": True}),
    row("SimpleRNN", SEQUENCES, 5, return_sequences=True, call={"mask": MASK, "initial_state": [STATE]}),
    row("LSTM", SEQUENCES, 5),
    row("LSTM", SEQUENCES, 5, return_sequences=True, return_state=True, call={"initial_state": [STATE, -STATE]}),
    row("LSTM", SEQUENCES, 5, return_sequences=True, go_backwards=True, use_bias=False, call={"mask": MASK}),
    row("LSTM", SEQUENCES, 5, activation="relu", recurrent_activation="hard_sigmoid", call={"mask": MASK}),
    row("GRU", SEQUENCES, 5, return_state=True, zero_output_for_mask=True, call={"mask": MASK}),
    row("GRU", SEQUENCES, 5, return_sequences=True, call={"mask": MASK, "initial_state": [STATE]}),
    row("GRU", SEQUENCES, 5, reset_after=False),
    row("GRU", SEQUENCES, 5, activation="softsign", use_bias=False),
    row("RNN", SEQUENCES, lambda layers: layers.GRUCell(5), return_sequences=True),
    row("RNN", SEQUENCES, lambda layers: [layers.LSTMCell(3), layers.SimpleRNNCell(2)], return_state=True),
    row("Bidirectional", SEQUENCES, lambda layers: layers.LSTM(5, return_sequences=True), call={"mask": MASK}),
    row(
        "Bidirectional",
        SEQUENCES,
        lambda layers: layers.GRU(5, return_state=True),
        merge_mode=None,
        call={"initial_state": [STATE, -STATE]},
    ),
    row(
        "Bidirectional",
        SEQUENCES,
        lambda layers: layers.SimpleRNN(3),
        merge_mode="mul",
        backward_layer=lambda layers: layers.GRU(3, go_backwards=True),
    ),
    row("TimeDistributed", IMAGES, lambda layers: layers.Conv1D(3, 2)),
    row("LSTMCell", (3, 4), 5, call={"states": [STATE, -STATE]}),
    row("GRUCell", (3, 4), 5, call={"states": [STATE]}),
    row("SimpleRNNCell", (3, 4), 5, call={"states": STATE}),
    row(
        "StackedRNNCells", (3, 4), lambda layers: [layers.GRUCell(5), layers.GRUCell(5)], call={"states": [[STATE]] * 2}
    ),
]


def assert_all_close(ours, theirs):
    ours, theirs = mila.tree.flatten(ours), mila.tree.flatten(theirs)
    assert [x.shape for x in ours] == [x.shape for x in theirs]
    for x, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(x, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.filterwarnings("ignore:Layer .* does not support masking")
@pytest.mark.parametrize("make, shape, call", ROWS)
def test_layer(make, shape, call, keras):
    import jax

    rng, ours, theirs = np.random.default_rng(0), make(mila.layers), make(keras.layers)
    x = rng.standard_normal(shape, dtype="float32")
    ours.build(shape)
    theirs.build(shape)
    assert [(w.name, w.shape, w.trainable) for w in ours.weights] == [
        (w.name, w.shape, w.trainable) for w in theirs.weights
    ]
    weights = [rng.uniform(0.1 if "variance" in w.name else -0.6, 0.6, w.shape) for w in ours.weights]
    ours.set_weights(weights)
    theirs.set_weights(weights)

    def their_call(x, trained):
        fixed = [variable.value for variable in theirs.non_trainable_variables]
        outputs, updated = theirs.stateless_call(trained, fixed, x, **call)
        return sum(jax.numpy.sin(y).sum() for y in mila.tree.flatten(outputs)), (outputs, updated)

    trained = [weight.value for weight in theirs.trainable_weights]
    gradients, (outputs, updated) = jax.jit(jax.grad(their_call, (0, 1), has_aux=True))(x, trained)
    x = mila.ops.array(x)
    with mila.GradientTape() as tape:
        tape.watch(x)
        found = ours(x, **call)
        total = sum(mila.ops.sum(mila.ops.sin(y)) for y in mila.tree.flatten(found))
    assert mila.tree.outline(found) == mila.tree.outline(outputs)
    assert_all_close(found, outputs)
    assert_all_close(tape.gradient(total, [x, *ours.trainable_weights]), gradients)
    assert_all_close(ours.non_trainable_weights, updated[: len(theirs.non_trainable_weights)])


@pytest.mark.parametrize("make, shape, call", ROWS)
def test_each_reads_the_others_config(make, shape, call, keras):
    ours, theirs = make(mila.layers), make(keras.layers)
    our_config, their_config = (json.loads(json.dumps(layer.get_config())) for layer in (ours, theirs))
    assert our_config.keys() <= their_config.keys()
    plain = [key for key, value in our_config.items() if not isinstance(value, dict) and key not in ("name", "cells")]
    read = type(ours).from_config(their_config).get_config(), type(theirs).from_config(our_config).get_config()
    for config in (their_config, *json.loads(json.dumps(read))):
        assert [config[key] for key in plain] == [our_config[key] for key in plain]


@pytest.mark.parametrize(
    "name, shapes, settings",
    [
        ("conv", [IMAGES, (3, 2, 2, 6)], {"strides": (2, 1), "padding": "same"}),
        ("depthwise_conv", [SEQUENCES, (3, 4, 2)], {"dilation_rate": 2}),
        ("separable_conv", [IMAGES, (2, 2, 4, 2), (1, 1, 8, 3)], {"strides": 2}),
        ("conv_transpose", [IMAGES, (3, 3, 2, 4)], {"strides": 2, "padding": "same"}),
        ("max_pool", [IMAGES], {"pool_size": 3, "strides": 2, "padding": "same"}),
        ("average_pool", [VOLUMES], {"pool_size": 2, "strides": 2}),
        ("adaptive_average_pool", [IMAGES], {"output_size": (4, 3), **FIRST}),
        ("unfold", [IMAGES], {"kernel_size": (3, 2), "dilation": (1, 2), "padding": 1, "stride": 2}),
        ("fold", [(2, 12, 9)], {"output_size": (5, 4), "kernel_size": (3, 2)}),
        ("space_to_depth", [IMAGES], {"block_size": 2, **FIRST}),
        ("depth_to_space", [IMAGES], {"block_size": 2}),
        ("batch_normalization", [IMAGES, (7,), (7,)], {"axis": 1, "scale": np.arange(7, dtype="float32")}),
    ],
)
def test_op(name, shapes, settings, keras):
    arrays = [np.random.default_rng(0).random(shape, dtype="float32") for shape in shapes]
    assert_all_close(*(getattr(library.ops, name)(*arrays, **settings) for library in (mila, keras)))


@pytest.mark.parametrize("name", ["SimpleRNN", "LSTM", "GRU"])
def test_stateful(name, keras):
    x = np.random.default_rng(0).standard_normal(SEQUENCES, dtype="float32")
    ours, theirs = (getattr(library.layers, name)(3, stateful=True) for library in (mila, keras))
    ours.build(SEQUENCES)
    theirs.build(SEQUENCES)
    theirs.set_weights(ours.get_weights())
    for _ in range(2):
        assert_all_close(ours(x[:, :2]), theirs(x[:, :2]))

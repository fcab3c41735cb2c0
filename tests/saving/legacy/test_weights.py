"""Weights as Theano, Keras 1's "th" and cuDNN laid them out, against their arithmetic in NumPy."""

import json

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose

import mila
from mila import layers
from tests.saving.legacy.test_models import STEPS, arrays, node
from tests.saving.samples import entry, load, save, write_h5

IMAGES = arrays(x=(2, 3, 6, 6))["x"]
"""Channels first."""


def stack(shape, first, *others):
    first["config"]["batch_input_shape"] = [None, *shape]
    return {"class_name": "Sequential", "config": [first, *others]}


def windows(x, size, stride=1, before=0, after=0, fill=0.0):
    padded = np.pad(x, [(0, 0), (0, 0), (before, after), (before, after)], constant_values=fill)
    return sliding_window_view(padded, (size, size), (2, 3))[:, :, ::stride, ::stride]


@pytest.mark.parametrize("ending, flips", [("", True), (":0", False)], ids=["theano", "tensorflow"])
def test_keras_1_with_channels_first(device, tmp_path, ending, flips):
    w = arrays(conv=(3, 3, 3, 3), dense=(3 * 5 * 6, 2))
    config = stack(
        (3, 6, 6),
        entry("ZeroPadding2D", name="pad", padding=[1, 0, 0, 2]),
        entry("Convolution2D", name="conv", nb_filter=3, nb_row=3, nb_col=3, dim_ordering="th", bias=False),
        entry("Flatten", name="flatten"),
        entry("Dense", name="dense", output_dim=2, bias=False),
    )
    weights = {name: {f"{name}_W{ending}": array} for name, array in w.items()}
    model = load(path := write_h5(tmp_path / "m.h5", config, weights, "1.2.2", ""))
    padded, kernel = (
        np.pad(IMAGES, [(0, 0), (0, 0), (1, 0), (0, 2)]),
        w["conv"][..., ::-1, ::-1] if flips else w["conv"],
    )
    expected = np.einsum("bchwij,fcij->bfhw", windows(padded, 3), kernel).reshape(2, -1) @ w["dense"]
    (fresh := mila.models.clone_model(model)).load_weights(path)
    for each in (model, fresh):
        assert_allclose(each(IMAGES), expected, atol=1e-3)
    moving = [
        mila.Input((3, 6, 6)),
        *fresh.layers[:2],
        layers.Flatten("channels_first", name="flatten"),
        fresh.layers[3],
    ]
    with pytest.raises(ValueError, match="Flatten 'flatten' moves the channels"):
        mila.Sequential(moving).load_weights(path)


@pytest.mark.parametrize("size, stride, before", [(3, 2, 1), (2, 1, 1), (4, 3, 2)])
def test_theanos_convolutions_pad_more_before_the_image(device, tmp_path, size, stride, before):
    kernel = arrays(kernel=(size, size, 3, 2))["kernel"]
    window = {"kernel_size": size, "strides": stride, "padding": "same", "data_format": "channels_first"}
    config = stack((3, 6, 6), entry("Conv2D", name="conv", filters=2, use_bias=False, **window))
    model = load(path := write_h5(tmp_path / "m.h5", config, {"conv": {"conv/kernel": kernel}}, "2.2.4", "theano"))
    expected = np.einsum(
        "bchwij,ijcf->bfhw", windows(IMAGES, size, stride, before, (size - 1) // 2), kernel[::-1, ::-1]
    )
    for each in (model, load(save(model, tmp_path / "m.keras"))):
        assert_allclose(each.predict(IMAGES), expected, atol=1e-4)
    with pytest.warns(UserWarning, match="from Theano"):
        mila.Sequential([mila.Input((3, 6, 6)), layers.Conv2D(2, use_bias=False, **window)]).load_weights(path)


@pytest.mark.parametrize("size, stride, before", [(2, 2, 1), (3, 2, 1), (5, 1, 3)])
@pytest.mark.parametrize("kind, reduce", [("Max", np.nanmax), ("Average", np.nanmean)])
def test_so_does_its_pooling(device, tmp_path, size, stride, before, kind, reduce):
    window = {"pool_size": size, "strides": stride, "padding": "same", "data_format": "channels_first"}
    config = stack((3, 6, 6), entry(f"{kind}Pooling2D", name="pool", **window))
    expected = reduce(windows(IMAGES, size, stride, before, size - 1 - before, np.nan), (-1, -2))
    assert_allclose(load(write_h5(tmp_path / "m.h5", config, {}, "2.2.4", "theano"))(IMAGES), expected, atol=1e-6)
    if kind == "Average":
        with pytest.raises(ValueError, match="counts its padding"):
            load(write_h5(tmp_path / "m.h5", config, {}, "2.0.8", "theano"))


def test_theanos_depthwise_kernels_are_not_flipped(tmp_path):
    config = stack((6, 6, 3), entry("DepthwiseConv2D", name="conv", kernel_size=2, use_bias=False))
    weights = arrays(depthwise_kernel=(2, 2, 3, 1))
    model = load(write_h5(tmp_path / "m.h5", config, {"conv": weights}, "2.2.4", "theano"))
    assert_allclose(model.get_weights()[0], weights["depthwise_kernel"])


def test_keras_1s_convolutional_lstm_has_a_kernel_for_each_gate(tmp_path):
    shapes = {"W": (3, 3, 3, 3), "U": (3, 3, 3, 3), "b": (3,)}
    w = arrays(**{f"rnn_{part}_{gate}": shape for gate in "icfo" for part, shape in shapes.items()})
    layer = entry("ConvLSTM2D", name="rnn", nb_filter=3, nb_row=3, nb_col=3, dim_ordering="th", border_mode="same")
    model = load(write_h5(tmp_path / "m.h5", stack((2, 3, 6, 6), layer), {"rnn": w}, "1.2.2", ""))

    def product(x, name):
        return np.einsum("bchwij,fcij->bfhw", windows(x, 3, 1, 1, 1), w[name][..., ::-1, ::-1])

    h = c = np.zeros((1, 3, 6, 6))
    for x in IMAGES[:, None]:
        i, f, g, o = (
            product(x, f"rnn_W_{k}") + product(h, f"rnn_U_{k}") + w[f"rnn_b_{k}"][:, None, None] for k in "ifco"
        )
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
        h = sigmoid(o) * np.tanh(c)
    assert_allclose(model(IMAGES[None]), h, atol=1e-4)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def cudnn(w, steps):
    """Each gate's matrix is (units, inputs) in memory, and input and state each have a bias."""
    gates = w["kernel"].shape[1] // 3
    of_x, of_h = ([g.reshape(3, -1) for g in np.split(w[name], gates, 1)] for name in ("kernel", "recurrent_kernel"))
    biases = w["bias"].reshape(2, gates, 3)
    h = c = np.zeros((len(steps), 3))
    for x in steps.swapaxes(0, 1):
        a, b = (
            np.einsum("bi,gui->gbu", *pair) + bias[:, None]
            for *pair, bias in zip((x, h), (of_x, of_h), biases, strict=True)
        )
        if gates == 4:
            i, f, g, o = a + b
            c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
            h = sigmoid(o) * np.tanh(c)
        else:
            z, r = sigmoid(a[:2] + b[:2])
            h = z * h + (1 - z) * np.tanh(a[2] + r * b[2])
    return h


@pytest.mark.parametrize("wrapper", [None, "Bidirectional", "TimeDistributed"])
@pytest.mark.parametrize("kind, width", [("LSTM", 12), ("GRU", 9)])
def test_cudnns_layers_become_plain_ones(device, tmp_path, kind, width, wrapper):
    w = arrays(kernel=(4, width), recurrent_kernel=(3, width), bias=(2 * width,))
    layer, plain = entry(f"CuDNN{kind}", name="rnn", units=3, time_major=False), getattr(layers, kind)(3)
    x, stored, expected = STEPS, w, cudnn(w, STEPS)
    if wrapper == "Bidirectional":
        back = {name: -array for name, array in w.items()}
        stored = w | {f"backward/{name}": array for name, array in back.items()}
        expected = np.concatenate([expected, cudnn(back, STEPS[:, ::-1])], 1)
    elif wrapper:
        x, expected = STEPS[None], expected[None]
    if wrapper:
        layer, plain = entry(wrapper, name="rnn", layer=layer), getattr(layers, wrapper)(plain)
    path = write_h5(tmp_path / "m.h5", stack(x.shape[1:], layer), {"rnn": stored}, "2.2.4")
    (built := mila.Sequential([mila.Input(x.shape[1:]), plain])).load_weights(path)
    for model in (load(path), built):
        assert_allclose(model(x), expected, atol=1e-5)


def test_moments_in_an_old_layout_are_not_taken(tmp_path):
    config = stack((4, 4), entry("Conv1D", name="conv", filters=2, kernel_size=3, use_bias=False))
    training, weights = {"optimizer_config": entry("RMSprop"), "loss": "mse"}, arrays(kernel=(3, 4, 2))
    path = write_h5(tmp_path / "m.h5", config, {"conv": weights}, "2.2.4", "theano", training, weights)
    with pytest.warns(UserWarning, match="their old layout"):
        assert not load(path).optimizer.built


def test_a_conv_lstm_of_keras_2_takes_its_states_among_the_inputs():
    shapes = {"clips": [None, 2, 3, 6, 6], "h": [None, 2, 4, 4], "c": [None, 2, 4, 4]}
    inputs = [node(entry("InputLayer", name=name, batch_input_shape=shape)) for name, shape in shapes.items()]
    settings = {"filters": 2, "kernel_size": [3, 3], "data_format": "channels_first", "time_major": False}
    ports = [[name, 0, 0] for name in shapes]
    lstm = node(entry("ConvLSTM2D", name="lstm", recurrent_activation="hard_sigmoid", **settings), ports)
    graph = {"name": "model", "layers": [*inputs, lstm], "input_layers": ports, "output_layers": [["lstm", 0, 0]]}
    model = mila.models.model_from_json(json.dumps({"class_name": "Model", "config": graph, "keras_version": "2.4.0"}))
    clips, h, c = arrays(clips=(1, 2, 3, 6, 6), h=(1, 2, 4, 4), c=(1, 2, 4, 4)).values()
    assert_allclose(model.predict([clips, h, c]), model.layers[-1](clips, initial_state=[h, c]), atol=1e-6)
    assert model.layers[-1].recurrent_activation.__name__ == "keras2_hard_sigmoid"

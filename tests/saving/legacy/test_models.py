"""Files as older releases of Keras wrote them, against their arithmetic in NumPy."""

import json

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mila
from mila.saving.legacy import keras1
from tests.saving.samples import X, Y, entry, load, save, write_h5

STEPS = X.reshape(4, 4, 4)


def arrays(**shapes):
    rng = np.random.default_rng(len(shapes))
    return {name: rng.normal(size=shape).astype("float32") for name, shape in shapes.items()}


def hard_sigmoid(x):
    return np.clip(0.2 * x + 0.5, 0, 1)


def gates(names):
    shapes = {"W": (4, 3), "U": (3, 3), "b": (3,)}
    return arrays(**{f"rnn_{part}_{gate}": shape for gate in names for part, shape in shapes.items()})


def lstm(w):
    h = c = np.zeros((4, 3))
    for x in STEPS.swapaxes(0, 1):
        i, f, g, o = (x @ w[f"rnn_W_{gate}"] + h @ w[f"rnn_U_{gate}"] + w[f"rnn_b_{gate}"] for gate in "ifco")
        c = hard_sigmoid(f) * c + hard_sigmoid(i) * np.tanh(g)
        h = hard_sigmoid(o) * np.tanh(c)
    return h


def gru(w):
    h = np.zeros((4, 3))
    for x in STEPS.swapaxes(0, 1):
        z, r = (hard_sigmoid(x @ w[f"rnn_W_{gate}"] + h @ w[f"rnn_U_{gate}"] + w[f"rnn_b_{gate}"]) for gate in "zr")
        h = z * h + (1 - z) * np.tanh(x @ w["rnn_W_h"] + (r * h) @ w["rnn_U_h"] + w["rnn_b_h"])
    return h


@pytest.mark.parametrize("class_name, order, reference", [("LSTM", "icfo", lstm), ("GRU", "zrh", gru)])
def test_keras_1_recurrent_layers_keep_their_numbers_also_when_saved_again(tmp_path, class_name, order, reference):
    layer = entry(class_name, name="rnn", output_dim=3, batch_input_shape=[None, 4, 4], input_dtype="float32")
    layer["config"] |= {"inner_activation": "hard_sigmoid", "init": "uniform", "consume_less": "cpu", "dropout_W": 0}
    layer["config"]["W_regularizer"] = {"name": "WeightRegularizer", "l1": 0.0, "l2": 0.1}
    config = {"class_name": "Sequential", "config": [layer]}
    model = load(write_h5(tmp_path / "old.h5", config, {"rnn": gates(order)}, "1.2.2"))
    for loaded in (model, load(save(model, tmp_path / "new.keras"))):
        assert_allclose(loaded(STEPS), reference(gates(order)), atol=1e-5)


@pytest.mark.parametrize(
    "version, backend, layer, stored",
    [
        ("1.2.2", "", entry("Convolution1D", nb_filter=2, filter_length=4, bias=False), lambda k: k[:, None]),
        ("2.0.8", "theano", entry("Conv1D", filters=2, kernel_size=[4], use_bias=False), lambda k: k[::-1]),
        ("2.0.8", "tensorflow", entry("Conv1D", filters=2, kernel_size=[4], use_bias=False), lambda k: k),
    ],
)
def test_convolution_kernels(tmp_path, version, backend, layer, stored):
    kernel = arrays(kernel=(4, 4, 2))["kernel"]
    first = entry(layer["class_name"], **layer["config"], name="conv/1", batch_input_shape=[None, 4, 4])
    weights = {"conv/1": {"convolution1d_1_W:0" if version < "2" else "conv/1/kernel:0": stored(kernel)}}
    model = load(
        write_h5(tmp_path / "m.h5", {"class_name": "Sequential", "config": [first]}, weights, version, backend)
    )
    assert_allclose(model(STEPS)[:, 0], np.einsum("btc,tcf->bf", STEPS, kernel), atol=1e-5)


def node(layer, *calls):
    return layer | {"name": layer["config"]["name"], "inbound_nodes": list(calls)}


def graph(name, shape, layers, *outputs):
    source = node(entry("InputLayer", name="x", batch_input_shape=shape, dtype="float32"))
    return entry("Model", name=name, layers=[source, *layers], input_layers=[["x", 0, 0]], output_layers=list(outputs))


@pytest.mark.parametrize("first", [0, 1])
def test_calls_of_a_nested_model_may_count_from_either_number(tmp_path, first):
    dense = node(entry("Dense", name="dense", units=4, use_bias=False), [["x", 0, 0, {}]])
    inner = node(graph("inner", [None, 4], [dense], ["dense", 0, 0]), [["x", 0, 0, {}]], [["inner", first, 0, {}]])
    leaky = node(entry("LeakyReLU", name="leaky", alpha=0.5), [["inner", first, 0, {}]])
    config = graph("outer", [None, 4], [inner, leaky], ["leaky", 0, 0], ["inner", first + 1, 0])
    weights = arrays(kernel=(4, 4))
    leaked, twice = load(write_h5(tmp_path / "m.h5", config, {"inner": weights}, "2.3.1"))(X)
    once = X @ weights["kernel"]
    assert_allclose(leaked, np.maximum(once, once / 2), atol=1e-5)
    assert_allclose(twice, once @ weights["kernel"], atol=1e-5)


def test_an_initial_state_is_given_among_the_inputs(tmp_path):
    mean = node(entry("GlobalAveragePooling1D", name="mean"), [["x", 0, 0, {}]])
    rnn = entry("SimpleRNN", name="rnn", units=4, use_bias=False, activation="linear", time_major=False)
    config = graph("m", [None, 4, 4], [mean, node(rnn, [["x", 0, 0, {}], ["mean", 0, 0, {}]])], ["rnn", 0, 0])
    weights = {"rnn": {"kernel:0": np.zeros((4, 4)), "recurrent_kernel:0": 2 * np.eye(4)}}
    assert_allclose(load(write_h5(tmp_path / "m.h5", config, weights, "2.4.0"))(STEPS), 16 * STEPS.mean(1), atol=1e-5)


@pytest.mark.parametrize(
    "function, call, expected",
    [
        ("__operators__.add", ["x", 0, 0, {"y": ["x", 0, 0], "name": None}], X + X),
        ("math.subtract", ["_CONSTANT_VALUE", -1, 1.0, {"y": ["x", 0, 0]}], 1 - X),
        ("concat", [["x", 0, 0, {"axis": -1}], ["x", 0, 0, {"axis": -1}]], np.tile(X, 2)),
        ("split", ["x", 0, 0, {"num_or_size_splits": [3, 1], "axis": 1}], X[:, :3]),
        ("math.reduce_mean", ["x", 0, 0, {"axis": 1, "keepdims": True}], X.mean(1, keepdims=True)),
        ("__operators__.getitem", ["x", 0, 0, {"slice_spec": [{"class_name": "__ellipsis__"}, 2]}], X[:, 2]),
        ("__operators__.getitem", ["x", 0, 0, {"slice_spec": {"start": None, "stop": None, "step": 2}}], X[::2]),
        ("signal.fft", ["x", 0, 0, {}], None),
    ],
)
def test_tensorflow_functions_between_layers(tmp_path, function, call, expected):
    config = graph("m", [None, 4], [node(entry("TFOpLambda", name="op", function=function), call)], ["op", 0, 0])
    path = write_h5(tmp_path / "m.h5", config, {}, "2.15.0")
    if expected is None:
        with pytest.raises(ValueError, match=r"'op' calls `tf\.signal\.fft`"):
            load(path)
    else:
        assert_allclose(load(path)(X), expected, atol=1e-6)


def test_nadams_product_of_momenta_follows_from_the_step(tmp_path):
    config = entry(
        "Sequential", layers=[entry("Dense", name="d", units=2, use_bias=False, batch_input_shape=[None, 4])]
    )
    training = {"optimizer_config": entry("Custom>Nadam"), "loss": "mse"}
    state = {"iteration:0": 2, **arrays(m=(4, 2), v=(4, 2))}
    path = write_h5(tmp_path / "m.h5", config, {"d": arrays(k=(4, 2))}, "2.15.0", training=training, optimizer=state)
    assert float(load(path).optimizer.variables[-1]) == pytest.approx(0.9 * 0.52 * 0.9 * 0.5392)


def test_a_keras_archive_of_keras_2_from_windows(tmp_path):
    stack = [
        entry("Dense", name="d", units=2, use_bias=False, batch_input_shape=[None, 4]) | {"module": "keras.layers"}
    ]
    kernel = arrays(kernel=(4, 2))["kernel"]
    (tmp_path / "config.json").write_text(json.dumps(entry("Sequential", layers=stack) | {"module": "keras"}))
    (tmp_path / "metadata.json").write_text('{"keras_version": "2.13.1"}')
    with h5py.File(tmp_path / "model.weights.h5", "w") as file:
        file["_layer_checkpoint_dependencies\\dense/vars/0"] = kernel
    assert_array_equal(load(tmp_path).get_weights(), [kernel])


def test_a_nested_group_is_read_by_name_when_its_order_is_not_the_configs(tmp_path):
    inner = entry("Sequential", name="inner", layers=[entry("Dense", name=n, units=4, use_bias=False) for n in "ab"])
    config = entry("Sequential", layers=[entry("InputLayer", name="x", batch_input_shape=[None, 4]), inner])
    weights = arrays(**{"b/kernel:0": (4, 4), "a/kernel:0": (4, 4)})
    model = load(write_h5(tmp_path / "m.h5", config, {"inner": weights}, "2.2.4-tf"))
    assert_array_equal(model.get_weights(), [weights["a/kernel:0"], weights["b/kernel:0"]])


SLOTS = arrays(m_kernel=(4, 2), v_kernel=(4, 2), m_bias=(2,), v_bias=(2,))
SLOTS = {name: np.abs(slot) for name, slot in SLOTS.items()} | {"unused": [0.0], "unused_too": [0.0]}


@pytest.mark.parametrize(
    "version, step, order",
    [
        ("2.0.4", "iterations:0", "m_bias m_kernel v_bias v_kernel"),
        ("2.2.4", "Adam/iterations:0", "m_kernel m_bias v_kernel v_bias unused unused_too"),
        ("2.5.0", "Adam/iter:0", "m_kernel m_bias v_kernel v_bias"),
        ("2.15.0", "iteration:0", "m_kernel v_kernel m_bias v_bias"),
    ],
)
def test_each_layout_of_adams_state(tmp_path, version, step, order):
    config = entry("Sequential", layers=[entry("Dense", name="dense", units=2, batch_input_shape=[None, 4])])
    weights = {"dense": arrays(**{"dense/kernel:0": (4, 2), "dense/bias:0": (2,)})}
    metric = entry("MeanMetricWrapper", name="mae", dtype="float32", fn="mean_absolute_error")
    training = {
        "optimizer_config": entry("Custom>Adam", lr=0.1, decay=0.5, jit_compile=False, epsilon=None),
        "loss": entry("Huber", reduction="auto", delta=1.0, fn="huber"),
        "metrics": [[metric]],
    }
    state = {step: 6} | {name: SLOTS[name] for name in order.split()}
    model = load(write_h5(tmp_path / "m.h5", config, weights, version, training=training, optimizer=state))
    assert float(model.optimizer.learning_rate) == pytest.approx(0.1 / (1 + 0.5 * 6))
    for variable, expected in zip(model.optimizer.variables, [6, *SLOTS.values()], strict=False):
        assert_array_equal(variable.numpy(), expected)
    assert list(model.train_on_batch(X, Y, return_dict=True)) == ["loss", "mae"]


@pytest.mark.parametrize("wrapper", ["LossScaleOptimizer", "LossScaleOptimizerV3"])
def test_the_loss_stays_scaled_and_the_inner_optimizer_goes_on(tmp_path, wrapper):
    config = entry("Sequential", layers=[entry("Dense", name="dense", units=2, batch_input_shape=[None, 4])])
    weights = {"dense": arrays(**{"dense/kernel:0": (4, 2), "dense/bias:0": (2,)})}
    scaled = entry(wrapper, inner_optimizer=entry("Custom>Adam"), dynamic=True, initial_scale=32768.0)
    training = {"optimizer_config": scaled, "loss": "mse"}
    state = {"iteration:0": 6} | {name: SLOTS[name] for name in ("m_kernel", "v_kernel", "m_bias", "v_bias")}
    model = load(write_h5(tmp_path / "m.h5", config, weights, "2.15.0", training=training, optimizer=state))
    assert isinstance(model.optimizer, mila.optimizers.LossScaleOptimizer)
    assert_array_equal(model.optimizer.inner_optimizer.variables[2].numpy(), SLOTS["m_kernel"])
    model.train_on_batch(X, Y)
    assert int(model.optimizer.iterations) == 7


def test_an_unknown_loss_points_to_compile_false(tmp_path):
    config = entry("Sequential", layers=[entry("Flatten", name="flatten", batch_input_shape=[None, 4])])
    training = {"optimizer_config": entry("SGD", lr=0.1), "loss": "dice_loss"}
    path = write_h5(tmp_path / "m.h5", config, {}, "2.2.4", training=training)
    with pytest.raises(ValueError, match=r"'dice_loss'.*compile=False"):
        load(path)
    assert_array_equal(load(path, compile=False)(X), X)


def test_the_json_of_keras_2_makes_a_model():
    first = entry("Embedding", name="e", input_dim=5, output_dim=3, input_length=2, batch_input_shape=[None, 2])
    first["config"]["dtype"] = "int32"
    model = mila.models.model_from_json(json.dumps(entry("Sequential", layers=[first]) | {"keras_version": "2.0.8"}))
    assert (model.inputs[0].dtype, model.outputs[0].dtype, model.output_shape) == ("int32", "float32", (None, 2, 3))


@pytest.mark.parametrize("version, drops", [("3.4.1", True), ("3.16.0", False)])
def test_a_recorded_default_does_not_switch_dropout_off(tmp_path, version, drops):
    x = entry("__keras_tensor__", shape=[None, 4], dtype="float32", keras_history=["x", 0, 0])
    dropout = node(entry("Dropout", name="dropout", rate=0.5), {"args": [x], "kwargs": {"training": False}})
    layers = [node(entry("InputLayer", name="x", batch_shape=[None, 4])), dropout]
    config = entry("Functional", layers=layers, input_layers=[["x", 0, 0]], output_layers=[["dropout", 0, 0]])
    outputs = load(write_h5(tmp_path / "m.h5", config, {}, version))(X, training=True)
    assert (np.asarray(outputs) == 0).any() == drops


def test_a_users_keras_1_layer_keeps_the_names_of_its_arguments():
    class Own(mila.layers.Layer):
        def __init__(self, output_dim, **kwargs):
            super().__init__(**kwargs)

    with mila.saving.custom_object_scope({"Own": Own}):
        assert keras1.upgrade_layer("Own", {"output_dim": 3}) == ("Own", {"output_dim": 3})
    assert keras1.upgrade_layer("Dense", {"output_dim": 3}) == ("Dense", {"units": 3})

"""Nameless functions are stored as the ops that they call."""

import functools
import json
import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mila
from mila import layers, ops
from tests.saving.samples import MODEL_SUFFIXES, X, Y, bits, load, save, trained

SCALES = np.array([1.0, -2.0, 0.5, 4.0], "float32")
FROZEN = mila.Variable(3.0, trainable=False)
TRAINED = mila.Variable(np.ones(4, "float32"), name="gain")
DROPOUT = layers.Dropout(0.5)

FUNCTIONS = {
    "arithmetic": lambda x: 1 - abs(-x) ** 2 / 3,
    "identity": lambda x: x,
    "constants": lambda x: SCALES * x + ops.arange(4, dtype="float32") * np.float32(2) + FROZEN * (1 - FROZEN),
    "partial": functools.partial(ops.multiply, 2),
    "slices": lambda x: x[:, -1, None, ...][..., ::2],
    "half the steps": lambda x: x[:, : x.shape[1] // 2],
    "flattened": lambda x: ops.reshape(x, (ops.shape(x)[0], -1)),
    "mean by size": lambda x: x.sum(axis=1) / x.shape[1],
    "positions": lambda x: x + ops.cast(ops.arange(ops.shape(x)[1]), x.dtype)[None, :, None],
    "known size": lambda x: x / math.sqrt(x.shape[-1]) / np.sqrt(x.shape[-1]),
    "loop": lambda x: ops.stack([x[..., i] * i for i in range(x.shape[-1])], -1),
    "unpacked": lambda x: (lambda a, b: a * ops.sigmoid(b))(*ops.split(x, 2, axis=-1)),
    "branch on a size": lambda x: x[:, :3] if x.shape[1] > 5000 else x * 2 if x.shape[1] > 4 else -x,
    "activation": lambda x: mila.activations.relu(x, negative_slope=0.1, max_value=1.0),
    "several results": lambda x: {"low": ops.min(x, 1), "high": [ops.top_k(x, 2)[0]]},
    "masks": lambda x: ops.where((x > 0) & ~(x > 1), x, float("-inf")),
}


def sequences(rows, steps):
    return np.random.default_rng(steps).normal(size=(rows, steps, 4)).astype("float32")


def model_of(layer, shape=(None, 4)):
    x = mila.Input(shape)
    return mila.Model(x, layer(x))


def assert_same_results(loaded, original, x, **options):
    mila.tree.map_structure(assert_array_equal, loaded(x, **options), original(x, **options))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_lambda_comes_back_with_its_axes_free(name, tmp_path):
    loaded = original = model_of(layers.Lambda(FUNCTIONS[name]))
    for suffix in MODEL_SUFFIXES:
        loaded = load(save(loaded, tmp_path / f"m{suffix}"))
    loaded = pickle.loads(pickle.dumps(mila.Model.from_config(json.loads(json.dumps(loaded.get_config())))))
    assert loaded.output_shape == original.output_shape
    for x in (sequences(1, 2), sequences(3, 7), sequences(1, 5001)):
        assert_same_results(loaded, original, x)


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if name not in ("known size", "loop")])
def test_an_activation_is_stored_without_knowing_its_inputs(name):
    stored = mila.activations.deserialize(json.loads(json.dumps(mila.activations.serialize(FUNCTIONS[name]))))
    assert_same_results(stored, FUNCTIONS[name], ops.convert_to_tensor(sequences(3, 7)))


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("padded", [False, True])
def test_lists_arguments_flags_and_masks(training, padded, tmp_path):
    def mixed(xs, weight, training=None, mask=None):
        total = sum(xs) * (weight if training else 1)
        return total if mask is None or mask[0] is None else total * ops.cast(mask[0], "float32")[..., None]

    x = mila.Input((None, 4))
    layer = layers.Lambda(
        functools.partial(mixed),
        arguments={"weight": 5},
        output_shape=lambda shapes: shapes[0],
        mask=lambda xs, masks: None if masks is None else masks[0],
    )
    steps = layer([layers.Masking()(x) if padded else x, x + 1])
    original = mila.Model(x, layers.GlobalAveragePooling1D()(steps))
    batch = sequences(2, 3) * np.array([1, 1, 0], "float32")[:, None]
    assert_same_results(load(save(original, tmp_path / "m.keras")), original, batch, training=training)


def test_a_lambda_that_was_never_called_keeps_its_flag():
    layer = layers.Lambda(lambda x, training=False, mask=None: x * (2 if training else 3) if mask is None else -x)
    copy = layers.Lambda.from_config(json.loads(json.dumps(layer.get_config())))
    assert [copy(ops.ones(()), training=flag).item() for flag in (True, False)] == [2, 3]


def test_a_model_full_of_lambdas_trains_on_to_the_bit(tmp_path):
    dense = layers.Dense(
        2,
        activation=lambda x: x * ops.sigmoid(1.7 * x),
        kernel_initializer=lambda shape, dtype=None: np.random.normal(size=shape),
        bias_initializer=lambda shape, dtype=None: ops.ones(shape, dtype),
        kernel_regularizer=lambda w: 0.1 * ops.sum(w**2),
        kernel_constraint=lambda w: ops.clip(w, -1, 1),
    )
    original = mila.Sequential([dense, layers.Lambda(lambda x: x / ops.shape(x)[-1])])
    metrics = [lambda y, p: ops.max(p, -1)]
    original.compile("adam", lambda y, p: ops.mean(SCALES[:2] ** 2 * (y - p) ** 2, -1), metrics=metrics)
    loaded = load(save(trained(original), tmp_path / "m.keras"))
    assert bits(trained(loaded)) == bits(trained(original))
    assert loaded.evaluate(X, Y, verbose=0, return_dict=True) == original.evaluate(X, Y, verbose=0, return_dict=True)
    with pytest.raises(ValueError, match="initializer was a `lambda`"):
        mila.models.clone_model(loaded)


@pytest.mark.parametrize(
    "function, reason",
    [
        (lambda x: x + np.random.normal(), "other constants on each call"),
        (lambda x: x / math.sqrt(x.shape[1]), "size of an axis that may vary"),
        (lambda x: x * TRAINED, "trainable variable 'gain'"),
        (lambda x: x * ops.exp(TRAINED), "trainable variable 'gain'"),
        (lambda x: x * 2 if ops.is_tensor(x) else x, "other things with tensors"),
        (lambda x: DROPOUT(x), ""),
    ],
)
def test_what_cannot_be_stored_is_refused_before_a_file_or_a_run_is_touched(function, reason, tmp_path):
    path, model = tmp_path / "m.keras", model_of(layers.Lambda(function, name="odd"))
    path.write_text("earlier")
    with pytest.raises(ValueError, match=f"`function` of 'odd'.*{reason}.*register_keras_serializable"):
        model.save(path)
    assert path.read_text() == "earlier"
    saver = mila.callbacks.ModelCheckpoint(path)
    saver.set_model(model)
    with pytest.raises(ValueError, match="cannot be stored"):
        saver.on_train_begin()


def test_a_lambda_that_samples_goes_on_sampling(tmp_path):
    original = model_of(layers.Lambda(lambda x: x + mila.random.normal(ops.shape(x), dtype=ops.dtype(x))))
    loaded, draws = load(save(original, tmp_path / "m.keras")), []
    for model in (original, loaded):
        mila.utils.set_random_seed(0)
        draws.append([model(sequences(2, 3)).numpy() for _ in range(2)])
    assert_array_equal(*draws)
    assert (draws[1][0] != draws[1][1]).all()


def test_a_lambda_may_call_built_in_losses_and_metrics(tmp_path):
    model, labels = model_of(layers.Dense(2), (4,)), (Y > 0).astype("float32")
    entropy = functools.partial(mila.losses.binary_crossentropy, from_logits=True)
    metrics = [entropy, lambda y, p: mila.metrics.binary_accuracy(y, ops.sigmoid(p))]
    model.compile("sgd", lambda y, p: 2 * mila.losses.huber(y, p) + mila.losses.Huber(0.5)(y, p), metrics=metrics)
    loaded = load(save(model, tmp_path / "m.keras"))
    assert loaded.test_on_batch(X, labels, return_dict=True) == model.test_on_batch(X, labels, return_dict=True)


def test_a_partial_metric_keeps_its_name(tmp_path):
    def gap(y, p, power):
        return ops.abs(y - p) ** power

    model = model_of(layers.Dense(2), (4,))
    model.compile("sgd", "mse", metrics=[functools.partial(gap, power=3)])
    loaded = load(save(model, tmp_path / "m.keras"))
    assert loaded.test_on_batch(X, Y, return_dict=True) == model.test_on_batch(X, Y, return_dict=True)


def test_a_loss_that_cannot_be_stored_leaves_a_file_that_predicts(tmp_path):
    model = model_of(layers.Dense(2), (4,))
    model.compile("sgd", lambda y, p: ops.sum(TRAINED) * (y - p))
    path = save(model, tmp_path / "m.keras")
    with pytest.raises(ValueError, match=r"could not be stored.*compile=False"):
        load(path)
    assert_same_results(load(path, compile=False), model, X)


@pytest.mark.parametrize(
    "step",
    [
        ["python.eval", ["1"], {"dict": []}],
        ["os.system", ["true"], {"dict": []}],
        ["python.pow", [9, 10**9], {"dict": []}],
        ["python.mul", [[0], 10**6], {"dict": []}],
    ],
)
def test_a_file_can_call_only_ops_and_small_arithmetic(step):
    config = json.loads(model_of(layers.Lambda(lambda x: x)).to_json())
    config["config"]["layers"][1]["config"]["function"]["config"]["cases"][0]["steps"].append(step)
    with pytest.raises(ValueError, match="A stored function"):
        mila.models.model_from_json(json.dumps(config))

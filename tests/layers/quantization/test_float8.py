"""`quantize("float8")`: what it changes, how such a model trains, and its files."""

import copy
import pickle
from collections import Counter
from unittest import mock

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mila
from mila import layers, ops
from mila.backend.contracts.float8 import E4M3
from mila.dtype_policies import QuantizedFloat8DTypePolicy
from tests.backend.test_float8 import rounded

LEDGER = [f"{x}_{part}" for x in ("inputs", "kernel", "outputs_grad") for part in ("scale", "amax_history")]
RNG = np.random.default_rng(0)
X = RNG.standard_normal((64, 24)).astype("float32")
Y = np.tanh(X @ RNG.standard_normal((24, 3))).astype("float32")
IDS = (RNG.integers(1, 3, (32, 17)).cumsum(1) % 50).astype("int32")
QUIET = {"verbose": 0, "shuffle": False, "batch_size": 16}


@mila.saving.register_keras_serializable("test_float8")
class Tied(mila.Model):
    def __init__(self, head="plain ops", **kwargs):
        super().__init__(**kwargs)
        self.head, self.table = head, layers.Embedding(50, 32)
        self.attention, self.norm = layers.MultiHeadAttention(2, 16), layers.LayerNormalization()

    def call(self, ids):
        x = self.table(ids)
        x = self.norm(x + self.attention(x, x, use_causal_mask=True))
        if self.head == "project":
            return self.table.project(x)
        if self.head == "einsum":
            return ops.einsum("btc,vc->btv", x, self.table.embeddings)
        return ops.matmul(x, ops.transpose(ops.cast(self.table.embeddings, x.dtype)))


def language_model(mode="float8", **options):
    mila.utils.set_random_seed(0)
    model = Tied(**options)
    model(IDS[:1, :-1])
    if mode:
        model.quantize(mode)
    model.compile(mila.optimizers.AdamW(1e-2), mila.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model


def train(model, epochs=1, **options):
    return model.fit(IDS[:, :-1], IDS[:, 1:], epochs=epochs, **QUIET | options).history["loss"]


def regressor(mode="float8", optimizer="adam", **options):
    mila.utils.set_random_seed(0)
    model = mila.Sequential([mila.Input((24,)), layers.Dense(40, "relu"), layers.Dense(3)])
    if mode:
        model.quantize(mode)
    model.compile(optimizer, "mse", **options)
    return model


def distance(a, b):
    a, b = np.asarray(a, "float64"), np.asarray(b, "float64")
    return np.linalg.norm(a - b) / np.linalg.norm(b)


def test_a_layer_keeps_its_floats_and_gains_keras_weights(run):
    layer = layers.Dense(5, bias_initializer="ones")
    layer.build(X.shape)
    kernel = layer.kernel.numpy()
    layer.quantize("float8")
    assert (layer.dtype_policy.name, layer.quantization_mode) == ("float8_from_float32", "float8")
    assert [w.name for w in layer.weights] == ["kernel", "bias", *LEDGER] and len(layer.trainable_weights) == 2
    assert [getattr(layer, name).shape for name in LEDGER] == [(), (1024,)] * 3
    assert_array_equal(layer.kernel, kernel)
    assert_allclose(run(layer)(X), rounded(X, E4M3, 1) @ rounded(rounded(kernel, E4M3, 1), E4M3, None) + 1, atol=3e-3)


def test_a_policy_quantizes_and_keeps_its_length_of_history():
    layer = layers.Dense(5, dtype=QuantizedFloat8DTypePolicy("float8", "float32", amax_history_length=7))
    layer(X)
    twin = layers.Dense.from_config(layer.get_config())
    twin(X)
    layer.dtype_policy = "mixed_bfloat16"
    assert layer.dtype_policy.name == "float8_from_mixed_bfloat16" and layer.dtype_policy.amax_history_length == 7
    assert twin.kernel_amax_history.shape == (7,)
    with pytest.raises(ValueError, match="already quantized, as 'float8_from_mixed_bfloat16'"):
        layer.quantize("int8")


@pytest.mark.parametrize("head", ["plain ops", "project", "einsum"])
@pytest.mark.parametrize("policy", ["float32", "mixed_bfloat16", "mixed_float16"])
def test_every_product_is_in_8_bits_and_the_loss_follows_that_of_floats(policy, head, device):
    mila.mixed_precision.set_global_policy(policy)
    model = language_model(head=head)
    assert_allclose(train(model, 8), train(language_model(None, head=head), 8), rtol=0.05)
    nodes = model._train_program(IDS[:, :-1], IDS[:, 1:], 16)[0].program.graph.nodes
    products = Counter(node.op.label(node) for node in nodes if node.op.name in ("linear", "matmul", "float8_product"))
    assert products == {"matmul" if device == "cpu" else "float8_product": 9}
    assert model.table.quantization_mode is None and len(model.table.weights) == 1


@pytest.mark.parametrize("run_eagerly", [False, True])
def test_training_enters_the_peaks_in_the_ledger_and_nothing_else_does(run_eagerly, device):
    model = regressor(run_eagerly=run_eagerly)
    first, peak = model.layers[0], np.abs(model.layers[0].kernel).max()
    model.train_on_batch(X, Y)
    assert first.kernel_amax_history.numpy()[0] == peak and first.outputs_grad_amax_history.numpy()[0] > 0
    for factor in range(2, 8):
        model.train_on_batch(factor * X, Y)
    assert_array_equal(first.inputs_amax_history.numpy()[[0, -1, -2, 1]], np.abs(X).max() * np.float32([7, 6, 5, 0]))
    assert 224 <= 7 * np.abs(X).max() / float(first.inputs_scale) <= 448
    before, x = model.get_weights(), ops.array(X)
    model.predict(X, verbose=0), model.evaluate(X, Y, verbose=0)
    with mila.GradientTape() as tape:
        y = model(x)
    assert tape.gradient(y, x).numpy().any()
    with pytest.raises(ValueError, match="nan"):
        model.train_on_batch(X * np.nan, Y)
    np.testing.assert_equal(model.get_weights(), before)


@pytest.mark.parametrize("factor", [1e-12, 1e6])
def test_a_sudden_change_of_size_is_neither_clipped_nor_remembered(factor, device):
    model, floats = regressor(), regressor(None)
    for each in (model, floats):
        each.fit(X, Y, epochs=3, **QUIET)
    for a, b in zip(floats.trainable_weights, model.trainable_weights, strict=True):
        a.assign(b)
    mixed = np.concatenate([X * factor, X])
    for part in np.split(np.arange(128), 2):
        assert distance(model.predict_on_batch(mixed)[part], floats.predict_on_batch(mixed)[part]) < 0.1
    assert_allclose(*(each.train_on_batch(X * factor, Y) for each in (model, floats)), rtol=0.1)
    assert_allclose(*(each.fit(X, Y, epochs=3, **QUIET).history["loss"] for each in (model, floats)), rtol=0.05)


def test_an_overflow_under_loss_scaling_leaves_the_ledger_finite(device):
    mila.mixed_precision.set_global_policy("mixed_float16")
    model = regressor(optimizer=mila.optimizers.LossScaleOptimizer(mila.optimizers.SGD(), initial_scale=2.0**40))
    model.fit(X, Y, **QUIET)
    assert all(np.isfinite(w).all() for w in model.get_weights()) and np.isfinite(model.predict(X, verbose=0)).all()


@pytest.mark.parametrize("name", ["model.keras", "model.h5", "model.weights.h5"])
def test_a_run_resumes_to_the_bit(name, tmp_path, device):
    model = language_model()
    train(model, 2)
    if name.endswith("weights.h5"):
        model.save_weights(tmp_path / name)
        train(twin := language_model())
        twin.load_weights(tmp_path / name)
    else:
        model.save(tmp_path / name)
        twin = mila.saving.load_model(tmp_path / name)
    assert_array_equal(twin.predict(IDS, verbose=0), model.predict(IDS, verbose=0))
    assert train(twin, 2) == train(model, 2)
    np.testing.assert_equal(twin.get_weights(), model.get_weights())


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x)), mila.models.clone_model])
def test_a_copy_has_ledgers_of_its_own(copied):
    model = language_model()
    twin = copied(model)
    twin(IDS)
    twin.set_weights(model.get_weights())
    assert_array_equal(twin(IDS), model(IDS))
    twin.compile("sgd", model.loss)
    train(twin)
    assert [x.attention.output_dense.inputs_amax_history.numpy().any() for x in (twin, model)] == [True, False]


@pytest.mark.parametrize(("saved", "loading", "advice"), [("float8", None, "first"), (None, "float8", "then")])
def test_weights_of_the_other_kind_say_what_to_do(saved, loading, advice, tmp_path):
    regressor(saved).save_weights(tmp_path / "a.weights.h5")
    with pytest.raises(ValueError, match=rf'`quantize\("float8"\)` {advice}'):
        regressor(loading).load_weights(tmp_path / "a.weights.h5")


def test_programs_from_before_are_not_used_again():
    model = language_model(None)
    before = model.predict(IDS, verbose=0)
    model.quantize("float8", filters="embedding")
    assert 0.005 < distance(model.predict(IDS, verbose=0), before) < 0.1


def test_adapters_train_beside_a_frozen_base():
    model = regressor()
    model.enable_lora(4)
    kernel = model.layers[0].weights[0].numpy()
    losses = model.fit(X, Y, epochs=5, **QUIET).history["loss"]
    assert losses[-1] < losses[0] and np.array_equal(model.layers[0].weights[0], kernel)


def test_loops_second_derivatives_and_jacobians_are_near_those_of_floats(run):
    def derivatives(layer, x):
        with mila.GradientTape(persistent=True) as outer:
            with mila.GradientTape() as inner:
                y = ops.fori_loop(0, 3, lambda _, x: ops.tanh(layer(x)), x)
            penalty = ops.sum(inner.gradient(y, x) ** 2)
            once = layer(x)[0]
        return *outer.gradient(penalty, [layer.kernel]), outer.gradient(y, layer.kernel), outer.jacobian(once, x)

    mila.utils.set_random_seed(0)
    layer = layers.Dense(24)
    layer.build(X.shape)
    expected = derivatives(layer, ops.array(X))
    layer.quantize("float8")
    for got, want in zip(run(derivatives)(layer, ops.array(X)), expected, strict=True):
        assert 0.005 < distance(got, want) < 0.2


def test_a_penalty_on_a_kernel_and_a_product_outside_any_layer_stay_in_floats():
    layer = layers.Dense(5, dtype="float8_from_float32")
    layer(X)
    kernel, penalty = layer.kernel.numpy(), layers.Lambda(lambda _: ops.transpose(layer.kernel) @ layer.kernel)
    assert_allclose(penalty(X), kernel.T @ kernel, atol=1e-5)
    assert_allclose(ops.matmul(X, layer.kernel), X @ kernel, atol=1e-5)


def test_a_backup_resumes_to_the_bit(tmp_path, device):
    def stop(epoch, _):
        if epoch == 2:
            raise KeyboardInterrupt

    backup, (model, stopped, resumed) = mila.callbacks.BackupAndRestore, (language_model() for _ in range(3))
    train(model, 4)
    with pytest.raises(KeyboardInterrupt):
        train(stopped, 4, callbacks=[backup(tmp_path), mila.callbacks.LambdaCallback(on_epoch_begin=stop)])
    assert len(train(resumed, 4, callbacks=[backup(tmp_path)])) == 2
    np.testing.assert_equal(resumed.get_weights(), model.get_weights())


def test_a_file_that_asks_for_a_huge_history_is_refused(tmp_path):
    regressor().save(tmp_path / "a.h5")
    with h5py.File(tmp_path / "a.h5", "r+") as file:
        file.attrs["model_config"] = file.attrs["model_config"].replace(b": 1024", b": 100000000000").decode()
    with pytest.raises(ValueError, match="limit for a size"):
        mila.saving.load_model(tmp_path / "a.h5")


def test_a_gpu_without_fp8_says_so(tmp_path):
    regressor().save(tmp_path / "a.keras")
    model = regressor(None)
    with mock.patch.object(mila.backend.get_context(), "supports", lambda dtype: dtype != "float8"):
        with pytest.raises(ValueError, match=r"no FP8 units.*8\.9.*mixed_bfloat16"):
            model.quantize("float8")
        assert len(model.weights) == 4
        loaded = mila.saving.load_model(tmp_path / "a.keras")
        with pytest.raises(ValueError, match="no FP8 units"):
            loaded.predict(X, verbose=0)

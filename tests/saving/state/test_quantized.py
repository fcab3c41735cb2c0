import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mila
from mila import initializers, layers
from mila.quantizers import Int4QuantizationConfig
from tests.models.quantized import (
    CONFIGS,
    X,
    Y,
    functional,
    in_floats,
    modes,
    predicted,
    quantized,
    subclassed,
    with_adapters,
)
from tests.saving.samples import MODEL_SUFFIXES, SUFFIXES, save


def saved(model, folder, suffix):
    return save(model, folder / f"model{suffix}")


def blanked(model):
    model.set_weights([x if "g_idx" in w.name else np.ones_like(x) for w in model.weights for x in [w.numpy()]])
    return model


@pytest.mark.parametrize("config", CONFIGS.values(), ids=CONFIGS)
@pytest.mark.parametrize("make", [functional, subclassed])
def test_it_comes_back_to_the_bit(make, config, device, tmp_path):
    model = quantized(make, config)
    copies = [copy.deepcopy(model), pickle.loads(pickle.dumps(model)), mila.models.clone_model(model)]
    copies[-1].set_weights(model.get_weights())
    copies += [mila.saving.load_model(saved(model, tmp_path, suffix)) for suffix in MODEL_SUFFIXES]
    for suffix in SUFFIXES:
        copies.append(blanked(quantized(make, config)))
        copies[-1].load_weights(saved(model, tmp_path, suffix))
    for other in copies:
        assert modes(other) == modes(model)
        assert_array_equal(other(X), model(X))


@pytest.mark.parametrize("suffix", MODEL_SUFFIXES)
@pytest.mark.parametrize("make", [functional, subclassed])
def test_loading_draws_no_floats(make, suffix, tmp_path, monkeypatch):
    mila.config.set_dtype_policy("mixed_bfloat16")
    path = saved(quantized(make), tmp_path, suffix)
    monkeypatch.setattr(initializers.VarianceScaling, "__call__", None)
    assert set(modes(mila.saving.load_model(path))) == {"int4/32_from_mixed_bfloat16"}


def test_a_file_may_ask_for_the_floats_that_its_codes_stand_for(tmp_path, monkeypatch):
    model = mila.Sequential([mila.Input((512,)), layers.Dense(512, dtype="mixed_float16")])
    model.quantize(config=Int4QuantizationConfig(block_size=None))
    monkeypatch.setattr("mila.saving.limits._SLACK", 0)
    assert mila.saving.load_model(saved(model, tmp_path, ".keras")).count_params() == model.count_params()


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    ("here", "there", "message"),
    [
        ("int8", None, "Load the weights first"),
        (None, "int8", "Call `quantize` first"),
        ("int4", "int8", "another mode"),
        ("int4", Int4QuantizationConfig(block_size=16), "block size"),
        ("int4", Int4QuantizationConfig(block_size=33), "block size"),
    ],
)
def test_weights_that_are_quantized_otherwise_are_refused(here, there, message, suffix, tmp_path):
    model, other = (quantized(config=config) if config else functional() for config in (here, there))
    before = blanked(model).get_weights()
    with pytest.raises(ValueError, match=message):
        model.load_weights(saved(other, tmp_path, suffix))
    for now, earlier in zip(model.get_weights(), before, strict=True):
        assert_array_equal(now, earlier)


@pytest.mark.parametrize("suffix", MODEL_SUFFIXES)
@pytest.mark.parametrize("make", [functional, subclassed])
def test_adapters_go_on_to_the_bit(make, suffix, tmp_path):
    model = with_adapters(quantized(make))
    model.compile("adam", "mse")
    model.fit(X, Y, verbose=0)
    loaded = mila.saving.load_model(saved(model, tmp_path, suffix))
    for each in (model, loaded):
        each.fit(X, Y, shuffle=False, verbose=0)
    assert_array_equal(predicted(loaded), predicted(model))
    for each in (model, loaded):
        each.merge_lora()
    assert_array_equal(predicted(mila.saving.load_model(saved(loaded, tmp_path, suffix))), predicted(model))
    assert [weight.trainable for weight in loaded.weights] == [weight.trainable for weight in model.weights]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_model_without_adapters_takes_them_merged(suffix, tmp_path):
    model, plain = with_adapters(quantized(config="int8"), 0.1), quantized(config="int8")
    effect = np.std(predicted(model) - predicted(plain))
    plain.load_weights(saved(model, tmp_path, suffix))
    assert np.std(predicted(model) - predicted(plain)) < effect / 5


def test_a_backup_resumes(tmp_path):
    class Crash(mila.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            if epoch == 1:
                raise RuntimeError

    def run(*callbacks):
        model = with_adapters(quantized())
        model.compile("adam", "mse")
        model.fit(X, Y, epochs=3, verbose=0, callbacks=list(callbacks))
        return model

    with pytest.raises(RuntimeError):
        run(mila.callbacks.BackupAndRestore(tmp_path), Crash())
    resumed = run(mila.callbacks.BackupAndRestore(tmp_path))
    assert resumed.history.epoch[-1] == 2
    assert_array_equal(predicted(resumed), predicted(run()))


def test_adapters_pass_between_floats_and_codes(tmp_path):
    path = tmp_path / "task.lora.h5"
    for makers in ([quantized, lambda: in_floats(quantized())], [lambda: in_floats(quantized()), quantized]):
        source, target = (make() for make in makers)
        with_adapters(source).save_lora_weights(path)
        target.load_lora_weights(path)
        assert_allclose(predicted(target), predicted(source), atol=1e-3)
        assert [w.name for w in target.trainable_weights] == [w.name for w in source.trainable_weights]


def test_a_layer_that_trained_in_floats_is_quantized_as_it_is_loaded(tmp_path):
    source, target = with_adapters(functional()), quantized()
    head = source.get_layer("head")
    head.trainable = True
    head.set_weights([weight + 1 for weight in head.get_weights()])
    source.save_lora_weights(tmp_path / "task.lora.h5")
    target.load_lora_weights(tmp_path / "task.lora.h5")
    source.quantize("int4")
    assert_array_equal(predicted(target), predicted(source))

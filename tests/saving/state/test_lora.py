import h5py
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mila
from mila import layers
from tests.models.adapted import (
    X,
    assert_same_weights,
    functional,
    made,
    predicted,
    subclassed,
    switches,
    trained,
    tuned,
)
from tests.saving.samples import MODEL_SUFFIXES, SUFFIXES, save

pytestmark = [pytest.mark.usefixtures("device", "without_tf32"), pytest.mark.filterwarnings("error")]
both_kinds = pytest.mark.parametrize("make", [functional, subclassed])


@pytest.mark.parametrize(("policy", "suffixes"), [("float32", MODEL_SUFFIXES), ("bfloat16", [".keras"])])
@both_kinds
def test_a_loaded_model_trains_on_to_the_bit_and_merges(make, policy, suffixes, tmp_path):
    mila.config.set_dtype_policy(policy)
    model = tuned(make)
    before = switches(model)
    copies = [mila.saving.load_model(save(model, tmp_path / f"m{suffix}")) for suffix in suffixes]
    assert switches(model) == before
    trained(model)
    for loaded in copies:
        assert switches(loaded) == before
        assert_same_weights(trained(loaded), model)
        loaded.merge_lora()
        assert switches(loaded) == switches(make())


@both_kinds
def test_a_weights_file_resumes_to_the_bit(make, tmp_path):
    model, other = tuned(make), made(make, seed=1)
    other.enable_lora(2, ["query", "attention_output", "up", "table"])
    other.compile(mila.optimizers.Adam(0.03), "mse")
    other.load_weights(save(model, tmp_path / "m.weights.h5"))
    assert_same_weights(trained(other), trained(model))


@both_kinds
def test_weights_go_between_models_with_other_adapters_or_none(make, tmp_path):
    model, untuned, plain, other = tuned(make), made(make, seed=2), made(make, seed=1), tuned(make, ["key", "up"])
    other.merge_lora()
    other.enable_lora(3, ["value", "up"])
    first_weights = {target: target.get_weights() for target in (plain, trained(other))}
    for suffix in SUFFIXES:
        other.compile(None)
        for source, target in [(model, plain), (model, other), (untuned, other)]:
            target.set_weights(first_weights[target])
            target.load_weights(save(source, tmp_path / f"m{suffix}"))
            assert_allclose(predicted(target), predicted(source), atol=1e-5, err_msg=suffix)
        other.compile("adam", "mse")
        assert all(weight.numpy().any() for weight in trained(other).weights if weight.name.startswith("lora"))


def test_slots_for_adapters_are_not_given_to_other_weights(tmp_path):
    path, plain = save(tuned(functional), tmp_path / "m.weights.h5"), functional()
    plain.compile(mila.optimizers.Adam(0.03), "mse")
    with pytest.warns(UserWarning, match="other adapters"):
        plain.load_weights(path)
    assert not plain.optimizer.built


@pytest.mark.parametrize("policy", ["float32", "mixed_float16"])
def test_a_model_resumes_after_one_of_its_layers_was_merged(policy, tmp_path):
    mila.config.set_dtype_policy(policy)
    model = tuned(functional)
    model.get_layer("table").merge_lora()
    loaded = mila.saving.load_model(save(model, tmp_path / "m.keras"))
    assert_same_weights(trained(loaded), trained(model))


@pytest.mark.parametrize("policy", ["float32", "bfloat16"])
def test_nothing_stale_comes_back_after_a_merge(policy, tmp_path):
    mila.config.set_dtype_policy(policy)
    model = made(functional)
    model.compile(mila.optimizers.Adam(0.03, use_ema=True), "mse")
    trained(model, 2).enable_lora(2)
    trained(model, 2).merge_lora()
    loaded = mila.saving.load_model(save(model, tmp_path / "m.keras"))
    assert_same_weights(trained(loaded), trained(model))


@mila.saving.register_keras_serializable("lora")
class BornAdapted(mila.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.dense = layers.Dense(3, lora_rank=2)

    def call(self, x):
        return self.dense(x)


@pytest.mark.parametrize("is_merged", [False, True])
def test_a_file_says_more_than_the_constructor(is_merged, tmp_path):
    model = trained(BornAdapted(), 2)
    if is_merged:
        model.merge_lora()
    loaded = mila.saving.load_model(save(model, tmp_path / "m.keras"))
    assert_same_weights(trained(loaded), trained(model))


def test_a_layer_that_loads_itself_keeps_its_factors(tmp_path):
    class Own(layers.Dense):
        def load_own_variables(self, store):
            super().load_own_variables(store)

    model, other = (trained(mila.Sequential([Own(3, lora_rank=2)]), 2) for _ in range(2))
    other.load_weights(save(model, tmp_path / "m.weights.h5"))
    assert_same_weights(other, model)
    model.merge_lora()
    other.compile(None)
    other.load_weights(save(model, tmp_path / "m.weights.h5"))
    assert_allclose(predicted(other), predicted(model), atol=1e-5)


def test_an_interrupted_run_resumes_from_its_backup(tmp_path):
    def interrupt(epoch, logs):
        if epoch == 2:
            raise KeyboardInterrupt

    def run(*callbacks):
        model = made(subclassed)
        model.enable_lora(2)
        best = mila.callbacks.ModelCheckpoint(tmp_path / "last.keras")
        return trained(model, 4, callbacks=[mila.callbacks.BackupAndRestore(tmp_path / "backup"), best, *callbacks])

    whole = run()
    with pytest.raises(KeyboardInterrupt):
        run(mila.callbacks.LambdaCallback(on_epoch_begin=interrupt))
    resumed = run()
    assert resumed.history.epoch == [2, 3]
    assert_same_weights(resumed, whole)
    assert_same_weights(mila.saving.load_model(tmp_path / "last.keras"), whole)


@both_kinds
def test_an_adapter_file_turns_a_fresh_base_into_the_tuned_model(make, tmp_path):
    model, base = tuned(make), made(make)
    model.save_lora_weights(path := tmp_path / "m.lora.h5")
    sizes = []
    with h5py.File(path) as file:
        file["mila/lora"].visititems(lambda _, entry: sizes.append(getattr(entry, "size", 0)))
    assert sum(sizes) == sum(weight.size for weight in model.trainable_weights)
    for _ in range(2):
        base.load_lora_weights(path)
        assert switches(base) == switches(model)
        assert_same_weights(base, model)
        assert_array_equal(predicted(base), predicted(model))
        trained(base)


def test_an_adapter_file_has_the_layers_that_were_made_trainable(tmp_path):
    model, first, second = tuned(functional), made(functional), made(functional)
    model.get_layer("block").trainable = True
    trained(model).save_lora_weights(path := tmp_path / "m.lora.h5")
    first.load_lora_weights(path)
    first.save_lora_weights(path)
    second.load_lora_weights(path)
    assert_same_weights(second, model)


def drop_a_factor(model, path):
    with h5py.File(path, "r+") as file:
        del file["mila/lora/layers/embedding/weights/b"]


@pytest.mark.parametrize(
    ("make", "spoil", "message"),
    [
        (subclassed, lambda *_: None, "adapts another model"),
        (functional, lambda model, _: model.enable_lora(3, "up"), "rank 3, and the file has one of rank 2"),
        (functional, lambda model, _: model.enable_lora(2, "head"), "the file has none"),
        (functional, lambda model, _: setattr(model.layers[1], "embeddings_constraint", "non_neg"), "incompatible"),
        (functional, lambda model, path: save(model, path.with_name("m.weights.h5")).replace(path), "load_weights"),
        (functional, lambda _, path: path.write_bytes(path.read_bytes()[:999]), "truncated"),
        (functional, drop_a_factor, "damaged"),
    ],
)
def test_an_adapter_file_that_does_not_fit_changes_nothing(make, spoil, message, tmp_path):
    tuned(functional).save_lora_weights(path := tmp_path / "m.lora.h5")
    model = make()
    spoil(model, path)
    before, outputs = switches(model), model(X).numpy()
    with pytest.raises(ValueError, match=message):
        model.load_lora_weights(path)
    assert switches(model) == before
    assert_array_equal(model(X), outputs)


def test_an_adapter_file_is_not_taken_for_another_kind(tmp_path):
    with pytest.raises(ValueError, match="no adapters"):
        functional().save_lora_weights(tmp_path / "m.lora.h5")
    model = tuned(functional)
    with pytest.raises(ValueError, match=r"\.lora\.h5"):
        model.save_lora_weights(tmp_path / "m.keras")
    model.save_lora_weights(path := tmp_path / "m.lora.h5")
    with pytest.raises(ValueError, match="load_lora_weights"):
        model.load_weights(path, skip_mismatch=True)

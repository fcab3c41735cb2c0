import contextlib
import functools
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mila
from mila import layers, ops, optimizers
from mila.random import seeds
from tests.models.zoo import random_graph
from tests.saving.samples import MODEL_SUFFIXES, SUFFIXES, X, Y, bits, load, regressor, save, trained

every_format = pytest.mark.parametrize("suffix", SUFFIXES)
whole_models = pytest.mark.parametrize("suffix", MODEL_SUFFIXES)

RUNS = {
    "adam": ("float32", lambda: optimizers.Adam(0.01)),
    "schedule": ("float32", lambda: optimizers.SGD(optimizers.schedules.CosineDecay(0.1, 8), momentum=0.9)),
    "accumulation": ("float32", lambda: optimizers.RMSprop(0.01, use_ema=True, gradient_accumulation_steps=2)),
    "loss_scale": ("mixed_float16", lambda: optimizers.AdamW(0.01)),
    "masters": ("bfloat16", lambda: optimizers.AdamW(0.01)),
    "stochastic_rounding": ("bfloat16", lambda: optimizers.AdamW(0.01, master_weights=False)),
}


@every_format
@pytest.mark.parametrize("run", RUNS)
def test_training_goes_on_to_the_bit(tmp_path, suffix, run, device):
    policy, make_optimizer = RUNS[run]
    mila.config.set_dtype_policy(policy)
    original = trained(regressor(optimizer=make_optimizer()))
    restored = load(save(original, tmp_path / f"m{suffix}"), lambda: regressor(1, make_optimizer()))
    assert bits(restored) == bits(original)
    assert bits(trained(restored)) == bits(trained(original))


@mila.saving.register_keras_serializable("round_trips")
class Head(mila.Model):
    def build(self, shape):
        self.dense = layers.Dense(Y.shape[1])

    def call(self, x):
        return self.dense(x)


@whole_models
@pytest.mark.parametrize("kind", ["stack", "graph", "subclass"])
@pytest.mark.parametrize("saved_in, loaded_in", [("mixed_float16", "float32"), ("float32", "mixed_float16")])
def test_the_file_and_not_the_global_policy_says_whether_the_loss_is_scaled(
    tmp_path, suffix, kind, saved_in, loaded_in
):
    mila.config.set_dtype_policy(saved_in)
    x, dense = mila.Input(X.shape[1:]), layers.Dense(Y.shape[1])
    original = {"stack": mila.Sequential([x, dense]), "graph": mila.Model(x, dense(x)), "subclass": Head()}[kind]
    original.compile("adam", "mse")
    path = save(trained(original), tmp_path / f"m{suffix}")
    mila.config.set_dtype_policy(loaded_in)
    assert bits(trained(load(path))) == bits(trained(original))
    uncompiled = mila.saving.load_model(path, compile=False)
    uncompiled.compile("adam", "mse")
    assert type(uncompiled.optimizer) is type(original.optimizer)


@every_format
def test_a_resumed_fit_shuffles_as_the_original_does(tmp_path, suffix):
    original, options = regressor(), {"batch_size": 4, "verbose": 0}
    original.fit(X, Y, **options)
    path = save(original, tmp_path / f"m{suffix}")
    original.fit(X, Y, initial_epoch=1, epochs=3, **options)
    restored = load(path)
    restored.fit(X, Y, initial_epoch=1, epochs=3, **options)
    assert bits(restored) == bits(original)


def test_loading_weights_leaves_the_global_seed_alone(tmp_path):
    model = regressor()
    path = save(model, tmp_path / "m.weights.h5")
    seeds.set_seed(5)
    before = seeds.get_state()
    model.load_weights(path)
    assert seeds.get_state() == before


@every_format
def test_a_file_from_one_device_loads_on_another(tmp_path, suffix, device):
    with mila.device("cpu"):
        original = trained(regressor())
        expected, path = original.predict_on_batch(X), save(original, tmp_path / f"m{suffix}")
    moved = load(path)
    assert_allclose(moved.predict_on_batch(X), expected, atol=1e-5)
    save(moved, path)
    with mila.device("cpu"):
        assert bits(load(path)) == bits(original)


@whole_models
def test_freezing_and_exclusion_from_decay_survive(tmp_path, suffix):
    original = regressor(optimizer=optimizers.AdamW(0.01, weight_decay=0.5))
    original.optimizer.exclude_from_weight_decay([original.weights[2]], var_names=["bias"])
    trained(original).weights[0].trainable = False
    restored = load(save(original, tmp_path / f"m{suffix}"))
    assert [weight.trainable for weight in restored.weights] == [False, True, True, True]
    assert bits(trained(restored)) == bits(trained(original))


@every_format
def test_weights_of_a_partly_frozen_model_load_into_a_thawed_one(tmp_path, suffix):
    def nested(frozen):
        inner = mila.Sequential([layers.Dense(4, trainable=not frozen), layers.Dense(4)])
        return mila.Sequential([mila.Input((4,)), inner])

    original, thawed = nested(frozen=True), nested(frozen=False)
    thawed.load_weights(save(original, tmp_path / f"m{suffix}"))
    assert bits(thawed) == bits(original)


@whole_models
def test_a_layer_that_two_models_share_stays_one(tmp_path, suffix):
    shared, x = layers.Dense(4), mila.Input((4,))
    original = mila.Model(x, shared(mila.Sequential([shared, layers.Dense(4)])(x)))
    restored = load(save(original, tmp_path / f"m{suffix}"))
    assert len(restored.weights) == 4
    assert_array_equal(restored(X), original(X))


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs_come_back_the_same(tmp_path, seed):
    def make():
        return random_graph(np.random.default_rng(seed))

    original = make()
    original.set_weights([np.random.default_rng(i).uniform(0.1, 1, w.shape) for i, w in enumerate(original.weights)])
    for suffix in SUFFIXES:
        restored = load(save(original, tmp_path / f"m{suffix}"), make)
        assert bits(restored) == bits(original)
        assert_array_equal(restored(X), original(X))


class Tower(mila.Model):
    def __init__(self, widths, noise=0.1):
        super().__init__()
        self.stages = {"hidden": [layers.Dense(width, "relu") for width in widths]}
        self._noise = layers.Dropout(noise)
        self.top = layers.Dense(2)
        self.gain = self.add_weight((), "ones", name="gain")

    def call(self, x):
        for layer in self.stages["hidden"]:
            x = self._noise(layer(x))
        return self.top(x) * self.gain


def tower():
    model = Tower((5, 3))
    model.compile("adam", "mse")
    model(X)
    return model


@every_format
def test_a_subclass_with_plain_arguments_needs_no_config(tmp_path, suffix):
    original = trained(tower())
    restored = load(save(original, tmp_path / f"m{suffix}"), tower, custom_objects={"Tower": Tower})
    assert bits(trained(restored)) == bits(trained(original))


@whole_models
def test_an_unregistered_class_is_named(tmp_path, suffix):
    with pytest.raises(ValueError, match=r"m\.\w+.*'Tower'.*register_keras_serializable"):
        load(save(tower(), tmp_path / f"m{suffix}"))


@mila.saving.register_keras_serializable("tests")
class Pair(mila.Model):
    """Has no `call`, and an optimizer for each of its models, as a GAN does."""

    def __init__(self, first, second):
        super().__init__()
        self.first, self.second = first, second
        self.rules = [optimizers.Adam(0.1), optimizers.RMSprop(0.1)]

    def step(self):
        for part, rule in zip((self.first, self.second), self.rules, strict=True):
            with mila.GradientTape() as tape:
                loss = mila.ops.mean(part(X) ** 2)
            rule.apply(tape.gradient(loss, part.trainable_weights), part.trainable_weights)
        return self


@every_format
def test_a_model_with_several_optimizers(tmp_path, suffix):
    def make():
        return Pair(*(mila.Sequential([mila.Input((4,)), layers.Dense(2)]) for _ in range(2)))

    original = make().step()
    restored = load(save(original, tmp_path / f"m{suffix}"), make)
    assert bits(restored.step()) == bits(original.step())


@mila.saving.register_keras_serializable("tests")
class Notebook(layers.Layer):
    """Keeps state that is not a weight, through Keras's hooks."""

    count, note = 0, ""

    def call(self, x):
        return x

    def save_own_variables(self, store):
        store["count"] = self.count

    def load_own_variables(self, store):
        if store["count"] < 0:
            raise ValueError("a negative count")
        self.count = int(store["count"])

    def save_assets(self, folder):
        Path(folder, "note.txt").write_text(self.note, "utf-8")

    def load_assets(self, folder):
        self.note = Path(folder, "note.txt").read_text("utf-8")


def with_notebook(count=0, note=""):
    model = mila.Sequential([mila.Input((4,)), layers.Dense(2), Notebook()])
    model.layers[-1].count, model.layers[-1].note = count, note
    return model


@every_format
def test_layers_can_save_their_own_state_and_files(tmp_path, suffix):
    restored = load(save(with_notebook(7, "größe"), tmp_path / f"m{suffix}"), with_notebook)
    assert (restored.layers[-1].count, restored.layers[-1].note) == (7, "größe")


def test_a_zip_with_the_backslashes_of_windows_keeps_its_assets(tmp_path):
    path = save(with_notebook(7, "kept"), tmp_path / "m.keras")
    with zipfile.ZipFile(path) as archive, zipfile.ZipFile(tmp_path / "again.zip", "w") as again:
        for name in archive.namelist():
            again.writestr(f"model/{name}".replace("/", "\\"), archive.read(name))
    with mila.saving.source.opened(tmp_path / "again.zip") as source:
        assert source.assets == {"layers/notebook/note.txt": b"kept"}


@every_format
def test_a_layer_that_refuses_its_state_leaves_the_others_unchanged(tmp_path, suffix):
    model = with_notebook()
    before = bits(model)
    with pytest.raises(ValueError, match=r"Notebook '.*a negative count"):
        model.load_weights(save(with_notebook(-1), tmp_path / f"m{suffix}"))
    assert bits(model) == before


@whole_models
def test_any_layer_name_survives(tmp_path, suffix):
    names = [".", "..", "_.", "top_level_model_weights", "слой_層", "mila", "vars", "a b:0"]
    original = mila.Sequential([mila.Input((4,)), *(layers.Dense(4, name=name) for name in names)])
    restored = load(save(original, tmp_path / f"m{suffix}"))
    assert [layer.name for layer in restored.layers] == names
    assert bits(restored) == bits(original)


@whole_models
def test_the_optimizer_can_be_left_out(tmp_path, suffix):
    path, model = tmp_path / f"m{suffix}", trained(regressor())
    assert not load(save(model, path), compile=False).compiled
    model.save(path, include_optimizer=False)
    assert not load(path).compiled


@whole_models
def test_a_model_that_never_trained_comes_back_ready_to(tmp_path, suffix):
    original = regressor()
    assert bits(trained(load(save(original, tmp_path / f"m{suffix}")))) == bits(trained(original))


@pytest.mark.parametrize("policy", ["float32", "mixed_float16"])
def test_an_optimizer_with_another_rate_keeps_it_and_takes_the_moments(tmp_path, policy):
    mila.config.set_dtype_policy(policy)
    original, model = trained(regressor(), steps=6), regressor(optimizer=optimizers.Adam(0.5))
    model.load_weights(save(original, tmp_path / "m.weights.h5"))
    original.optimizer.learning_rate = 0.5
    assert bits(model) == bits(original)


@pytest.mark.parametrize("policy", ["float32", "mixed_float16"])
def test_the_same_program_goes_on_at_the_rate_that_it_had_reached(tmp_path, policy):
    mila.config.set_dtype_policy(policy)
    original = trained(regressor())
    original.optimizer.learning_rate = 0.001
    original = load(save(original, tmp_path / "m.keras"))
    assert bits(load(save(original, tmp_path / "m.weights.h5"))) == bits(original)


def test_an_optimizer_with_other_settings_keeps_them_unless_it_is_built(tmp_path):
    path = save(trained(regressor()), tmp_path / "m.weights.h5")
    model = regressor(optimizer=optimizers.Adam(0.5, beta_1=0.5))
    with pytest.warns(UserWarning, match=r"starts afresh.*optimizer\.build"):
        model.load_weights(path)
    assert (float(model.optimizer.learning_rate), int(model.optimizer.iterations)) == (0.5, 0)
    model.optimizer.build(model.trainable_variables)
    model.load_weights(path)
    assert (float(model.optimizer.learning_rate), int(model.optimizer.iterations)) == (pytest.approx(0.01), 3)


@every_format
@pytest.mark.parametrize("skip", [False, True])
def test_a_layer_that_does_not_fit_stops_the_load_or_is_skipped(tmp_path, suffix, skip):
    donor, model = regressor(1, outputs=3), regressor(2)
    path, before = save(donor, tmp_path / f"m{suffix}"), model.get_weights()
    report = functools.partial(pytest.warns, UserWarning) if skip else functools.partial(pytest.raises, ValueError)
    with report(match=r"m\..*Dense 'head' has shape \(6, 2\).*\(6, 3\)"):
        model.load_weights(path, skip_mismatch=skip)
    assert_array_equal(model.get_weights()[0], (donor.get_weights() if skip else before)[0])
    assert_array_equal(model.get_weights()[2], before[2])


@pytest.mark.parametrize("suffix", [".keras", ".weights.h5"])
def test_weights_that_have_no_layer_stop_the_load_or_are_skipped(tmp_path, suffix):
    deep, shallow = Tower((4,)), Tower((4,))
    deep.extra = layers.Dense(1)
    deep.extra(X)
    deep(X), shallow(X)
    path, before = save(deep, tmp_path / f"m{suffix}"), bits(shallow)
    with pytest.raises(ValueError, match=r"no layer for the weights at extra.*skip_mismatch"):
        shallow.load_weights(path)
    assert bits(shallow) == before
    with pytest.warns(UserWarning, match="no layer for the weights"):
        shallow.load_weights(path, skip_mismatch=True)
    assert_array_equal(shallow.top.kernel, deep.top.kernel)


def test_pairing_by_name_must_find_a_name(tmp_path):
    model = mila.Sequential([mila.Input((6,)), layers.Dense(2, name="other")])
    with pytest.raises(ValueError, match=r"None of the file's layers.*'head'.*'other'"):
        model.load_weights(save(regressor(), tmp_path / "m.h5"), by_name=True)


def test_layers_can_be_paired_by_name(tmp_path):
    donor = regressor()
    model = mila.Sequential([mila.Input((6,)), layers.Dense(2, name="head"), layers.Dense(1, name="new")])
    model.load_weights(save(donor, tmp_path / "m.h5"), by_name=True)
    assert_array_equal(model.get_weights()[0], donor.get_weights()[2])


def test_a_lambda_layer_of_a_named_function_loads_with_custom_objects(tmp_path):
    def triple(x):
        return 3 * x

    path = save(mila.Sequential([mila.Input((1,)), layers.Lambda(triple)]), tmp_path / "m.keras")
    assert mila.saving.load_model(path, custom_objects={"triple": triple})(np.ones((1, 1))).item() == 3


@pytest.mark.parametrize(
    "action, error, message",
    [
        (lambda model: model.save("m.pt"), ValueError, r"m\.pt.*\.keras or \.h5"),
        (lambda model: model.save_weights("m.h5"), ValueError, r"\.weights\.h5"),
        (lambda model: [model.save("m.h5", overwrite=False) for _ in range(2)], FileExistsError, "overwrite=True"),
        (lambda model: model.load_weights("absent.h5"), FileNotFoundError, r"absent\.h5"),
        (lambda model: mila.saving.load_model(save(model, Path("m.weights.h5"))), ValueError, "load_weights"),
        (
            lambda model: mila.Sequential([layers.Dense(2)]).load_weights(save(model, Path("m.h5"))),
            ValueError,
            "not built",
        ),
        (lambda model: mila.Sequential([layers.Dense(2)]).save_weights("m.weights.h5"), ValueError, "not built"),
    ],
)
def test_mistakes_are_explained(tmp_path, action, error, message):
    with contextlib.chdir(tmp_path), pytest.raises(error, match=message):
        action(regressor())


@pytest.mark.parametrize("name", ["m.keras", "m.h5"])
def test_own_objects_are_not_taken_for_builtins_of_their_name(name, tmp_path):
    class Normalize(layers.Layer):
        def __init__(self):
            super().__init__()

        def call(self, x):
            return x / 4

    def gelu(x):
        return x + 1

    source = mila.Input((1,))
    mila.Model(source, layers.Activation(gelu)(Normalize()(source))).save(tmp_path / name)
    own = {"Normalize": Normalize, "gelu": gelu}
    assert mila.saving.load_model(tmp_path / name, own)(np.full((1, 1), 8)).numpy().item() == 3
    for missing in own:
        with pytest.raises(ValueError, match=f"Unknown name '{missing}'"):
            mila.saving.load_model(tmp_path / name, {key: own[key] for key in own if key != missing})


def test_a_failed_first_call_leaves_no_shape_in_the_file(tmp_path):
    model = mila.Sequential([layers.Dense(2)])
    with pytest.raises(ValueError):
        model(np.ones(8))
    expected = model(np.ones((4, 8)))
    model.save(tmp_path / "m.keras")
    np.testing.assert_array_equal(mila.saving.load_model(tmp_path / "m.keras")(np.ones((4, 8))), expected)


@pytest.mark.parametrize("name", ["m.keras", "m.h5"])
def test_every_optimizer_is_kept_whatever_its_name(name, tmp_path):
    class Adversary(mila.Model):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            self.weight, self.optimizer_d = self.add_weight((2,)), mila.optimizers.Adam()
            self.optimizer_d.build([self.weight])

        def call(self, x):
            return x * self.weight

    model = Adversary()
    model(np.ones((1, 2)))
    model.optimizer_d.apply([ops.ones(2)], [model.weight])
    model.save(tmp_path / name)
    loaded = mila.saving.load_model(tmp_path / name, {"Adversary": Adversary})
    np.testing.assert_equal(*([v.numpy() for v in each.optimizer_d.variables] for each in (loaded, model)))


def test_an_asset_that_could_not_be_loaded_is_not_saved(tmp_path):
    class Wordy(layers.Identity):
        def save_assets(self, folder):
            (Path(folder) / "vocabulary:en.txt").touch()

    with pytest.raises(ValueError, match="Rename it"):
        mila.Sequential([mila.Input((1,)), Wordy()]).save(tmp_path / "m.keras")


@every_format
def test_the_order_of_columns_is_kept(tmp_path, suffix):
    frame = pytest.importorskip("pandas").DataFrame(X, columns=list("abcd"))
    model = regressor()
    model.fit(frame, Y, verbose=0)
    restored = load(save(model, tmp_path / f"m{suffix}"))
    assert_array_equal(restored.predict(frame[list("dbca")], verbose=0), model.predict(X, verbose=0))


@pytest.mark.parametrize("suffix", MODEL_SUFFIXES)
def test_a_loss_scale_keeps_its_optimizers_exclusions_from_weight_decay(tmp_path, suffix, monkeypatch):
    describe = mila.saving.state.optimizers.describe

    def as_in_older_files(optimizer, model):
        none = {"exclude_from_weight_decay": {"weights": [], "names": []}}
        return describe(optimizer, model) | (none if isinstance(optimizer, optimizers.LossScaleOptimizer) else {})

    monkeypatch.setattr(mila.saving.state.optimizers, "describe", as_in_older_files)
    inner = optimizers.AdamW(0.01, weight_decay=5.0)
    inner.exclude_from_weight_decay(var_names=["kernel"])
    original = trained(regressor(optimizer=optimizers.LossScaleOptimizer(inner)))
    loaded = load(save(original, tmp_path / f"m{suffix}"))
    assert bits(trained(loaded)) == bits(trained(original))

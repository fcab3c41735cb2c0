import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mila
from mila import layers, ops
from mila.utils import FeatureSpace
from mila.utils.features import space as space_module

FRAME = pd.DataFrame(
    {
        "size": [1.0, 3.0, 1.0, 3.0],
        "km/h": pd.array([10, 20, 30, 40], "Int64"),
        "shop": [2**40, 2**40 + 1, 2**40 + 1, 2**40 + 1],
        "city": pd.Categorical(["b", "é", "b", "b"]),
        "when": pd.date_range("2020-01-01", periods=4),
        "note": [None, None, None, "unused"],
        "tags": [[1], [], [1, 2], []],
        "gap": [1.0, np.nan, 2.0, 3.0],
    },
    index=[9, 3, 5, 1],
)
USED = FRAME.iloc[:, :4]
ENCODED = np.array(  # city, km/h, shop, size
    [
        [0, 1, 0, 1, 0, 0, 0, 1, -1],
        [0, 0, 1, 1, 0, 0, 1, 0, 1],
        [0, 1, 0, 0, 1, 0, 1, 0, -1],
        [0, 1, 0, 0, 1, 0, 1, 0, 1],
    ],
    "float32",
)
LABELS = np.array([0.0, 1.0, 1.0, 0.0])


def made(**options):
    speed = FeatureSpace.float_discretized(2, [25])
    features = {"size": "float_normalized", "km/h": speed, "shop": "integer_categorical", "city": "string_categorical"}
    return FeatureSpace(features, **options)


def adapted(data=FRAME, **options):
    space = made(**options)
    space.adapt(data, verbose=0)
    return space


def arrays(frame):
    return {name: np.asarray(column) for name, column in frame.items()}


@pytest.mark.parametrize(
    "data",
    [
        lambda: FRAME,
        lambda: (FRAME, pd.Series(LABELS)),
        lambda: FRAME.to_dict("list"),
        lambda: (FRAME[:1], FRAME[1:]),
        lambda: ((arrays(FRAME[start : start + 2]), LABELS[:2]) for start in (0, 2)),
        lambda: iter(FRAME.to_dict("records")),
        lambda: [(row, 1) for _, row in FRAME.iterrows()],
    ],
    ids=["frame", "with labels", "lists", "chunks", "batches", "samples", "rows"],
)
def test_adapting(data):
    assert_array_equal(adapted(data())(FRAME), ENCODED, strict=True)


def test_adapting_keeps_little_of_a_stream_in_memory(monkeypatch):
    monkeypatch.setattr(space_module, "_SPOOLED_IN_MEMORY", 1 << 16)
    space = FeatureSpace({"x": "float_normalized"})
    space.adapt({"x": [0, 1]}, verbose=0)
    tracemalloc.start()
    space.adapt(({"x": np.full(10_000, float(step))} for step in range(200)), verbose=0)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 200 * 10_000 * 8 / 4
    assert space.preprocessors["x"].mean.numpy().item() == 99.5


@pytest.mark.parametrize("batches", [1, 250, 2000])
def test_a_long_table_gets_even_bins(batches):
    x, space = np.random.default_rng(0).exponential(size=64_000), FeatureSpace({"x": "float_discretized"})
    space.adapt({"x": x} if batches == 1 else ({"x": part} for part in np.split(x, batches)), verbose=0)
    shares = np.searchsorted(np.sort(x), space.preprocessors["x"].bin_boundaries) / len(x)
    assert_allclose(shares, np.arange(1, 32) / 32, atol=0.01)


def test_samples_batches_and_dicts(device):
    space, by_name = adapted(), adapted(output_mode="dict")
    for sample in (FRAME.iloc[1], FRAME.to_dict("records")[1]):
        assert_array_equal(space(sample), ENCODED[1], strict=True)
        assert by_name(sample)["size"].numpy().tolist() == [1]
    assert_array_equal(space({name: x[:, None] for name, x in arrays(USED).items()}), ENCODED)
    assert_array_equal(ops.concatenate(list(by_name(FRAME).values()), axis=1), ENCODED)
    assert space(space.get_inputs()).shape == space.get_encoded_features().shape == (None, 9)


@mila.saving.register_keras_serializable("tests")
class Scorer(mila.Model):
    def __init__(self, space, **kwargs):
        super().__init__(**kwargs)
        self.space, self.out = space, layers.Dense(1)

    def call(self, x):
        return self.out(self.space(x))


MODELS = {
    "stack": lambda space: mila.Sequential([space, layers.Dense(1)]),
    "graph": lambda space: mila.Model(space.get_inputs(), layers.Dense(1)(space.get_encoded_features())),
    "called": lambda space: mila.Model(space.get_inputs(), layers.Dense(1)(space(space.get_inputs()))),
    "subclass": Scorer,
}


@pytest.mark.parametrize("kind", MODELS)
def test_a_model_trains_as_on_the_encoded_table_and_is_saved(kind, device, tmp_path):
    space = adapted(crosses=[("city", "shop")], crossing_dim=3)
    encoded, model, reference = space(FRAME).numpy(), MODELS[kind](space), mila.Sequential([layers.Dense(1)])
    histories = []
    for each, x in ((model, FRAME), (reference, encoded)):
        each.predict(x, verbose=0)
        each.layers[-1].set_weights([np.arange(12)[:, None] / 12, [0]])
        each.compile("sgd", "mse")
        histories.append(each.fit(x, LABELS, 3, 2, shuffle=False, verbose=0).history["loss"])
        histories[-1].append(each.evaluate(x, LABELS, verbose=0))
    assert_allclose(*histories, rtol=1e-5)
    copies = [pickle.loads(pickle.dumps(model))]
    for path in (tmp_path / "model.keras", tmp_path / "model.h5"):
        model.save(path)
        copies.append(mila.saving.load_model(path))
    for copy in copies:
        assert_allclose(copy.predict(FRAME.iloc[:, ::-1], verbose=0), reference(encoded), rtol=1e-5)


def test_a_space_is_traced_once_until_it_adapts_again(device):
    space, traces = adapted(crosses=[("city", "shop")], crossing_dim=3), []
    encode = mila.jit(lambda x: traces.append(1) or space(x))
    batches = [arrays(USED[start : start + 2].assign(shop=start)) for start in range(3)]
    for batch in batches:
        assert_array_equal(encode(batch), space(batch))
    assert len(traces) == 1
    space.adapt(batches[0], verbose=0)
    assert_array_equal(encode(batches[0]), space(batches[0]))


def test_a_stack_ignores_the_other_entries_of_a_dict():
    model = mila.Sequential([adapted()])
    for outputs in (model.predict(dict(FRAME), verbose=0), model(dict(FRAME)), model(FRAME)):
        assert_array_equal(outputs, ENCODED)


@pytest.mark.parametrize("suffix", ["keras", "h5"])
def test_a_saved_space_adapts_anew_but_keeps_a_given_vocabulary(suffix, tmp_path):
    given = FeatureSpace.feature("string", layers.StringLookup(vocabulary=["z"]), "one_hot")
    space = FeatureSpace({"learned": "string_categorical", "given": given, "size": "float_normalized"})
    space.save(path := tmp_path / f"space.{suffix}")
    with pytest.raises(ValueError, match=r"\['learned', 'size'\]"):
        mila.saving.load_model(path).get_inputs()
    space.adapt({"learned": ["a", "a"], "size": [0, 4]}, verbose=0)
    space.save(path)
    loaded, sample = mila.saving.load_model(path), {"learned": "a", "given": "z", "size": 4}
    assert loaded(sample).numpy().tolist() == [0, 1, 0, 1, 1]
    loaded.adapt({"learned": ["b", "c"], "given": ["b", "c"], "size": [0, 2]}, verbose=0)
    assert loaded(sample).numpy().tolist() == [0, 1, 1, 0, 0, 3]


def test_features_that_share_a_layer_share_its_vocabulary():
    space = FeatureSpace(dict.fromkeys(["to", "from"], FeatureSpace.string_categorical(output_mode="int")), "dict")
    space.adapt({"to": ["a", "b"], "from": ["b", "c"]}, verbose=0)
    assert space.preprocessors["to"].get_vocabulary() == ["[UNK]", "b", "c", "a"]


def test_a_layer_of_ones_own_may_fill_in_missing_values(device):
    fill = layers.Lambda(lambda x: ops.where(ops.isnan(x), 0, x))
    model = mila.Sequential([FeatureSpace({"gap": FeatureSpace.feature("float32", fill, "float")})])
    assert model.predict(FRAME[["gap"]], verbose=0).tolist() == [[1], [0], [2], [3]]


FLAWED = {
    "size": [[1.0, np.nan, 1, 1], pd.array([1, None, 1, 1], "Float64"), ["1", "3", "1", "?"], FRAME["when"]],
    "km/h": [[1.0, np.nan, 1, 1]],
    "shop": [pd.array([1, None, 1, 1], "Int64"), [1, 1.5, 1, 1], list("abcd")],
    "city": [["a", None, "a", "a"], [None] * 4, [1, 2, 3, 4]],
}


@pytest.mark.parametrize("use", ["adapt", "call", *MODELS])
def test_a_flawed_or_absent_column_is_named(use, device):
    space = adapted()
    action = {"adapt": adapted, "call": space}.get(use) or MODELS[use](space).predict
    for name in FLAWED.keys() - ({"km/h"} if use == "adapt" else set()):
        for frame in (FRAME.drop(columns=name), *(FRAME.assign(**{name: column}) for column in FLAWED[name])):
            with pytest.raises((ValueError, TypeError), match=rf"'{name}'(?!, ')"):
                action(frame)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: made()(FRAME), r"not learned the features \['size', 'shop', 'city'\]"),
        (lambda: mila.Sequential([made()]).predict(FRAME), "adapt"),
        (lambda: made().get_encoded_features(), "adapt"),
        (lambda: adapted(iter([])), "no data"),
        (lambda: adapted(np.ones((3, 4))), "dict of features"),
        (lambda: adapted()(FRAME.rename(columns={"gap": "size"})), "several columns named 'size'"),
        (lambda: adapted()(dict(FRAME) | {"size": [1]}), "as many rows"),
        (lambda: adapted(crosses=[("size", "city")]), "floats of 'size'"),
        (lambda: made(crosses=[("town", "city")]), "town"),
        (lambda: made(crosses=("shop", "city")), "at least two"),
        (lambda: FeatureSpace({"a": "floaty"}), "float_normalized"),
        (lambda: FeatureSpace({"a": FeatureSpace.integer_hashed(3, "int")})({"a": 1}), "ids of 'a'"),
        (lambda: FeatureSpace({"a": FeatureSpace.feature("int32", layers.Identity(), "one_hot")})({"a": 1}), "'a'"),
    ],
)
def test_refusals(action, message):
    with pytest.raises((ValueError, TypeError), match=message):
        action()

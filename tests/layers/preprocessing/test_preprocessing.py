import json
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mila
from mila import layers

DATA = np.random.default_rng(0).normal(1e4, [1, 2, 3], (9000, 3))
TEXTS = ["The cat, the hat!", "a cat"]


@pytest.mark.parametrize(
    "form",
    [
        np.asarray,
        np.ndarray.tolist,
        pd.DataFrame,
        lambda x: np.array_split(x, 7),
        lambda x: ((batch, None) for batch in np.array_split(x, 7)),
    ],
    ids=["array", "lists", "frame", "batches", "pairs"],
)
def test_normalization_adapts_to_any_form(form):
    layer = layers.Normalization()
    layer.adapt(form(DATA))
    assert_allclose(layer.mean, [DATA.mean(0)], rtol=1e-6)
    assert_allclose(layer.variance, [DATA.var(0)], rtol=1e-6)


def test_normalization_keeps_precision_under_a_mixed_policy(device):
    layer = layers.Normalization(dtype="mixed_bfloat16")
    layer.adapt(DATA)
    assert_allclose(np.asarray(layer(DATA), "float32"), (DATA - DATA.mean(0)) / DATA.std(0), atol=0.02)


TIMES = 1.7e9 + np.arange(60.0)[:, None]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (DATA[:, 0], "axis=None"),
        ([[1, np.nan], [2, 3]], r"features \[1\].*NaN"),
        ([np.ones((2, 2)), np.array([[np.inf, 1]])], r"features \[0\].*infinity"),
        (TIMES, "float32 cannot tell apart"),
        (TIMES.astype("int64"), "float32 cannot tell apart"),
        ([[1e-9], [3e-9]], "Rescale"),
        ([[1e20], [3e20]], "Rescale"),
    ],
)
def test_a_refused_adapt_leaves_normalization_as_it_was(data, message):
    layer = layers.Normalization()
    with pytest.raises(ValueError, match=message):
        layer.adapt(data)
    layer.adapt([[0] * 5, [4] * 5])
    assert_allclose(layer([[6] * 5]), [[2] * 5])


def test_a_flat_array_suits_a_layer_built_for_one_feature():
    model = mila.Sequential([mila.Input((1,)), layers.Normalization()])
    model.layers[0].adapt(np.array([0, 4]))
    assert_allclose(model(np.array([[6.0]])), [[2]])
    with pytest.raises(ValueError, match=r"features of shape \(1,\)"):
        model.layers[0].adapt(DATA)


@pytest.mark.parametrize(
    "constant",
    [np.zeros(9), np.full(9, 0.1), np.array([0.3, 0.1 + 0.2]), np.float32([0.1, np.nextafter(np.float32(0.1), 1)])],
)
def test_a_constant_feature_has_a_variance_of_one(constant):
    layer = layers.Normalization()
    layer.adapt(constant[:, None])
    assert_allclose(layer(constant[:, None] + 2), 2, rtol=1e-6)
    assert_allclose(layers.Normalization(mean=[0, 2], variance=[0, 4])([[3, 4]]), [[3, 1]])


def test_float64_layers_tell_timestamps_apart():
    scale, bins = layers.Normalization(dtype="float64"), layers.Discretization(num_bins=3, dtype="float64")
    scale.adapt(TIMES)
    bins.adapt(TIMES)
    assert_allclose(scale(TIMES), (TIMES - TIMES.mean()) / TIMES.std())
    assert_allclose(np.bincount(np.ravel(bins(TIMES))), 20, atol=1)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("data", [TIMES, TIMES.astype("int64")], ids=["floats", "integers"])
def test_timestamps_reach_a_float64_layer_whole(dtype, data):
    layer = layers.Normalization(dtype="float64")
    layer.adapt(data)
    model = mila.Sequential([mila.Input((1,), dtype=dtype), layer])
    assert_allclose(model.predict(data), (TIMES - TIMES.mean()) / TIMES.std())


def test_more_bins_than_epsilon_allows():
    layer, x = layers.Discretization(num_bins=256), np.arange(25600.0)
    layer.adapt(x)
    assert_allclose(np.bincount(layer(x)), [100] * 256, atol=10)


def test_ids_are_not_read_rounded_to_sixteen_bits():
    stack = [mila.Input((1, 1)), layers.Flatten(dtype="mixed_bfloat16"), layers.CategoryEncoding(999)]
    assert mila.Sequential(stack).predict(np.array([[[777]]])).argmax() == 777
    with pytest.raises(ValueError, match="as bfloat16"):
        layers.CategoryEncoding(999)(mila.ops.cast([[777]], "bfloat16"))


def test_float16_statistics_do_not_overflow():
    layer = layers.Normalization(dtype="float16")
    layer.adapt([[0], [2000]])
    assert_allclose(layer([[2000]]), [[1]])


@pytest.mark.parametrize("count", [0, 1, 2, 7, 8])
def test_discretization_finds_numpys_bins(device, count):
    boundaries, x = np.arange(count) // 2 * 1.0, np.array([-np.inf, *np.arange(-1, 5, 0.5), np.inf])
    assert_array_equal(layers.Discretization(boundaries)(x), np.digitize(x, boundaries))


@pytest.mark.parametrize(
    ("make", "before", "after"),
    [
        (lambda: layers.Normalization(), [-1, 1], [-2, 0]),
        (lambda: layers.Discretization(num_bins=2), [1, 1], [0, 1]),
        (lambda: layers.IntegerLookup(), [2, 1], [0, 2]),
    ],
)
def test_a_compiled_function_sees_a_later_adapt(device, make, before, after):
    layer, x = make(), np.array([[1], [3]])
    function = mila.jit(lambda x: layer(x))
    for data, expected in ((x, before), (x + 2 if after[0] == 0 else x + 1, after)):
        layer.adapt(data)
        assert_allclose(np.ravel(function(x)), expected)


def test_integer_lookup_in_a_model(device):
    tokens = np.random.default_rng(0).permutation(5000)[:777] * 3 - 900
    lookup = layers.IntegerLookup(vocabulary=tokens)
    model = mila.Sequential([mila.Input((), dtype="int32"), lookup])
    assert_array_equal(model.predict(np.append(tokens, [-(10**6), 1, 10**6]), verbose=0), [*range(1, 778), 0, 0, 0])


def test_lookups_invert(device):
    big = [2**40, 5]
    assert_array_equal(layers.IntegerLookup(vocabulary=big)([5, 2**40, 2**40 + 1]), [2, 1, 0])
    assert_array_equal(layers.IntegerLookup(vocabulary=big, invert=True)([0, 1, 9]), [-1, 2**40, -1])
    assert layers.StringLookup(vocabulary=["a", "é"], invert=True)([[2, 0, 9]]).tolist() == [["é", "[UNK]", "[UNK]"]]


@pytest.mark.parametrize(
    "form", [list, np.array, pd.Series, pd.DataFrame, lambda texts: [text.encode() for text in texts]]
)
def test_text_in_any_form(form):
    layer = layers.TextVectorization()
    layer.adapt(form(TEXTS))
    assert layer.get_vocabulary() == ["", "[UNK]", "the", "cat", "hat", "a"]
    assert_array_equal(layer(form(["HAT dog", "the"])), [[4, 1], [2, 0]])


def test_integer_lookup_takes_floats_only_where_they_are_exact(device):
    def predict(vocabulary, x):
        return mila.Sequential([mila.Input(()), layers.IntegerLookup(vocabulary=vocabulary)]).predict(np.array(x))

    assert_array_equal(predict([7, 2**24 - 1], [2**24 - 1, 7.0, 2**30]), [2, 1, 0])
    assert_array_equal(layers.IntegerLookup(vocabulary=[2**40 + 1])(np.array([2.0**40 + 1])), [1])
    with pytest.raises(ValueError, match=r"rounds|float32"):
        predict([2**24, 2**24 + 1], [2**24 + 1.0])
    with pytest.raises(ValueError, match=r"integers, but got 7\.5"):
        predict([7], [7.5])


def test_inverting_gives_the_mask_back(device):
    layer = layers.IntegerLookup(vocabulary=[5], mask_token=9, num_oov_indices=2, invert=True)
    assert_array_equal(layer([-1, 0, 1, 2, 3, 4]), [-1, 9, -1, -1, 5, -1])


def peak_bytes(action):
    action()
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("kind", "token", "invert"),
    [(layers.IntegerLookup, int, False), (layers.IntegerLookup, int, True), (layers.StringLookup, str, True)],
)
def test_a_lookup_costs_nothing_for_the_rest_of_the_vocabulary(kind, token, invert):
    layer = kind(vocabulary=list(map(token, range(100_000))), invert=invert)
    assert peak_bytes(lambda: layer([1, 2])) < 100_000


@pytest.mark.parametrize(
    ("options", "short", "long"),
    [
        ({"standardize": np.char.lower, "output_sequence_length": 2}, [2, 1], [1, 1]),
        ({"split": np.char.split, "output_sequence_length": 2}, [2, 1], [1, 1]),
        ({"output_mode": "count"}, [1, 1], [9000, 0]),
    ],
    ids=["standardize", "split", "count"],
)
def test_one_long_text_pads_no_others(options, short, long):
    layer, texts = layers.TextVectorization(vocabulary=["a"], **options), ["A b"] * 999
    texts.insert(5, "b " * 9000)
    assert_array_equal(layer(texts), [short] * 5 + [long] + [short] * 994)
    assert peak_bytes(lambda: layer(texts)) < 2**22


def test_every_alphabet_is_lowercased_unless_the_vocabulary_was_not():
    layer = layers.TextVectorization(vocabulary=["École", "école"])
    assert_array_equal(layer(["ÉCOLE école"]), [[2, 3]])
    layer.adapt(["Мир мир МИР", "École école"])
    assert layer.get_vocabulary(False) == ["мир", "école"]
    assert_array_equal(layer(["ÉCOLE"]), [[3]])


def test_text_with_functions_of_your_own():
    layer = layers.TextVectorization(standardize=np.char.upper, split=lambda texts: np.char.split(texts, ","))
    layer.adapt(["a b,c", "c"])
    assert layer.get_vocabulary(include_special_tokens=False) == ["C", "A B"]


def test_text_in_a_functional_model():
    layer = layers.TextVectorization(output_sequence_length=3, vocabulary=["cat"])
    texts = mila.Input((1,), dtype="string")
    model = mila.Model(texts, layers.Embedding(3, 2)(layer(texts)))
    assert model.output.shape == (None, 3, 2)
    assert_array_equal(model(np.array([["cat dog"]])), [model.get_weights()[0][[2, 1, 0]]])


@pytest.mark.parametrize("copy", [pickle.loads, None], ids=["pickle", "config"])
def test_an_adapted_vocabulary_survives(copy):
    layer = layers.TextVectorization(output_mode="tf_idf")
    layer.adapt(TEXTS)
    twin = copy(pickle.dumps(layer)) if copy else type(layer).from_config(json.loads(json.dumps(layer.get_config())))
    once, twice = np.log(2), np.log(5 / 3)
    assert_allclose(twin(["the the cat"]), [[0, 2 * once, twice, 0, 0]], rtol=1e-6)


def test_a_vocabulary_file_from_windows(tmp_path):
    (path := tmp_path / "words.txt").write_bytes("\ufeffcafé\r\nb\r\n".encode())
    assert layers.StringLookup(vocabulary=path).get_vocabulary() == ["[UNK]", "café", "b"]
    with pytest.raises(ValueError, match="may not read"):
        layers.StringLookup.from_config({"vocabulary": str(path)})
    for text, tokens in {"a \t\r\n \n b\n   \n\n": ["a", " ", " b"], "a \na\n": ["a ", "a"]}.items():
        path.write_bytes(text.encode())
        assert layers.StringLookup(vocabulary=path).get_vocabulary(False) == tokens
    path.write_text("")
    with pytest.raises(ValueError, match="no tokens"):
        layers.StringLookup(vocabulary=path)


def test_counts_with_weights(device):
    counts = layers.CategoryEncoding(3, "count")([[0, 2, 2], [1, -1, 1]], count_weights=[[1, 2, 3], [4, 5, 0.5]])
    assert_array_equal(counts, [[1, 0, 5], [0, 4.5, 0]])


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: layers.CategoryEncoding(3)([[3]]), "num_tokens"),
        (lambda: layers.CategoryEncoding(3, sparse=True), "sparse"),
        (lambda: layers.Discretization([2, 1]), "ascending"),
        (lambda: layers.Discretization([np.nan]), "ascending"),
        (lambda: layers.Discretization(3), "a list of"),
        (lambda: layers.Discretization(num_bins=2)([1.0]), "adapt"),
        (lambda: layers.Normalization(mean=1), "both"),
        (lambda: layers.Resizing(10**9, 2), "at most"),
        (lambda: layers.CategoryEncoding(10**9), "at most"),
        (lambda: layers.IntegerLookup(num_oov_indices=10**9), "at most"),
        (lambda: layers.IntegerLookup(10**9, output_mode="one_hot", pad_to_max_tokens=True)(mila.Input(())), "at most"),
        (lambda: layers.TextVectorization(ngrams=10**9), "at most"),
        (lambda: layers.Normalization().adapt(iter([])), "no data"),
        (lambda: layers.Normalization().adapt([np.ones((2, 3)), np.ones((2, 4))]), r"got shape \(2, 4\)"),
        (lambda: layers.IntegerLookup(vocabulary=[4], num_oov_indices=0)([5]), "not in the vocabulary"),
        (lambda: mila.jit(lambda x: layers.IntegerLookup()(x))(np.array([5])).numpy(), "adapt"),
        (lambda: layers.IntegerLookup(vocabulary=[4.5]), "4.5"),
        (lambda: layers.IntegerLookup(vocabulary=[4])([4.5]), "4.5"),
        (lambda: layers.IntegerLookup(vocabulary=[4])(np.uint64([2**63])), "int64 cannot hold"),
        (lambda: layers.IntegerLookup().adapt(np.float32([2**24 + 1])), "as float32, which rounds"),
        (lambda: layers.IntegerLookup().adapt(pd.Series([1, None])), "nan"),
        (lambda: layers.IntegerLookup(invert=True)([1]), "adapt"),
        (lambda: layers.StringLookup(vocabulary=["a"], invert=True)([0.9]), "0.9"),
        (lambda: layers.CategoryEncoding(3)([[1.5]]), "1.5"),
        (lambda: layers.CategoryEncoding(3)(mila.ops.convert_to_tensor([[2**32]], "int64")), "num_tokens"),
        (lambda: layers.Discretization(num_bins=2).adapt([1, np.nan]), "NaN"),
        (lambda: layers.Discretization(num_bins=2).adapt(TIMES), "cannot tell apart"),
        (lambda: layers.Discretization(TIMES[:3, 0]), "cannot tell apart"),
        (lambda: layers.Normalization(mean=0, variance=-1), "variance"),
        (lambda: layers.Normalization(mean=TIMES.mean(), variance=TIMES.var()), "cannot tell apart"),
        (lambda: layers.TextVectorization(standardize=lambda texts: texts[0]).adapt(TEXTS), "one result for each"),
        (lambda: layers.StringLookup(vocabulary=["a"], num_oov_indices=0)(["b"]), "no 'b'"),
        (lambda: layers.StringLookup(vocabulary=["a", "a"]), "repeats"),
        (lambda: layers.StringLookup(vocabulary=["a", "b"], max_tokens=2), "max_tokens"),
        (lambda: layers.StringLookup(vocabulary=["a"], output_mode="tf_idf"), "idf_weights"),
        (lambda: layers.TextVectorization()(TEXTS), "adapt"),
        (lambda: layers.TextVectorization().adapt({"review": TEXTS}), r"a dict with \['review'\]"),
        (lambda: layers.TextVectorization().adapt(pd.Series(["a", None])), "item 1"),
    ],
)
def test_refusals(action, message):
    with pytest.raises((ValueError, TypeError), match=message):
        action()


@mila.saving.register_keras_serializable("tests")
class Reader(mila.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.characters = layers.TextVectorization(standardize=None, split="character", output_mode="tf_idf")
        self.ids, self.scale = layers.IntegerLookup(), layers.Normalization(axis=None)

    def call(self, x):
        return self.scale(self.ids(x))


@pytest.mark.parametrize("name", ["m.keras", "m.h5"])
def test_a_subclassed_model_keeps_what_its_layers_learned(tmp_path, name):
    model, x = Reader(), np.array([[7, 9]])
    model.characters.adapt(["a\r\nb", "\n", "\ud83d"])  # Texts cut to a length may end in half of an emoji.
    model.ids.adapt([9, 9, 7])
    model.scale.adapt([[1, 4]])
    expected = model(x)
    model.save(tmp_path / name)
    loaded = mila.models.load_model(tmp_path / name)
    assert_array_equal(loaded(x), expected)
    assert_array_equal(loaded.characters(["\n\na\ud83d"]), model.characters(["\n\na\ud83d"]))


@pytest.mark.parametrize(
    ("make", "parts"),
    [
        (lambda: layers.Discretization(num_bins=3), [np.arange(9.0), np.arange(5.0, 20.0)]),
        (lambda: layers.IntegerLookup(output_mode="tf_idf"), [np.array([[4, 4], [7, 4]]), np.array([7, 9])]),
        (layers.StringLookup, [np.array(["a", "b"]), np.array([["b", "c"]])]),
        (lambda: layers.TextVectorization(output_mode="tf_idf"), [np.array(["A b", "b"]), np.array(["c b c"])]),
    ],
)
def test_adapting_by_hand_is_adapting(make, parts, tmp_path):
    whole, stepwise = make(), make()
    whole.adapt(iter(parts))
    stepwise.update_state(parts[1])
    stepwise.reset_state()
    for part in parts:
        stepwise.update_state(part)
    stepwise.finalize_state()
    assert stepwise.get_config() | {"name": whole.name} == whole.get_config()
    model = mila.Sequential([stepwise])
    expected = model(parts[0])
    model.save(tmp_path / "model.keras")
    np.testing.assert_allclose(mila.models.load_model(tmp_path / "model.keras")(parts[0]), expected, rtol=1e-6)


def test_adapt_calls_the_steps_of_a_subclass():
    class Evens(layers.IntegerLookup):
        def update_state(self, data):
            super().update_state(data[data % 2 == 0])

    layer = Evens()
    layer.adapt([1, 2, 3, 4, 4])
    assert layer.get_vocabulary() == [-1, 4, 2]


@pytest.mark.parametrize(("tokens", "weights"), [(["a", "b"], [1.0, 2.0]), (["[UNK]", "a"], [5.0, 2.0])])
def test_a_config_holds_the_vocabulary_as_it_was_given(tokens, weights, tmp_path):
    model = mila.Sequential([layers.StringLookup(vocabulary=tokens, idf_weights=weights, output_mode="tf_idf")])
    model(np.array([["a"]]))
    model.save(tmp_path / "model.keras")
    for each in (model, mila.models.load_model(tmp_path / "model.keras")):
        config = each.layers[0].get_config()
        assert (config["vocabulary"], config["idf_weights"]) == (tokens, weights)


def test_bins_may_be_learned_after_the_model_is_made(device):
    layer, x = layers.Discretization(num_bins=2, output_mode="one_hot"), np.arange(8.0)[:, None]
    model = mila.Sequential([mila.Input((1,)), layer])
    assert model.output_shape == (None, 2)
    with pytest.raises(ValueError, match="no boundaries yet"):
        model.predict(x, verbose=0)
    layer.adapt(x)
    assert model.predict(x, verbose=0)[[0, -1]].tolist() == [[1, 0], [0, 1]]


def test_counts_of_three_axes(device):
    ids = np.array([[[0, 0, 1], [2, 0, 1]]])
    assert layers.CategoryEncoding(3, "count")(ids).numpy().tolist() == [[[2, 1, 0], [1, 1, 1]]]
    assert layers.Discretization([1, 2], output_mode="count")(ids).numpy().tolist() == [
        [[1, 0, 1], [2, 0, 0], [0, 2, 0]]
    ]


def test_a_pipeline_passes_on_the_mask_of_an_array(device):
    pipeline = layers.Pipeline([layers.Rescaling(2), layers.GlobalAveragePooling1D()])
    assert pipeline(np.float32([[[1], [5]]]), mask=np.array([[True, False]])).item() == 2

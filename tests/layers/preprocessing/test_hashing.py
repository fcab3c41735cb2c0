"""The ids here are those of Keras on TensorFlow, which `tests/peers` asks anew."""

import pickle
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import mila
from mila import layers

WORDS = ["a", "", "é", "A\0b"]
NUMBERS = [0, -7, 2**24 + 1, -(2**63), 2**63 - 1]
MANY = 1_000_003
CASES = {
    "masked strings": (lambda: layers.Hashing(MANY, mask_value=""), WORDS, [813436, 0, 595046, 680530]),
    "salted strings": (lambda: layers.Hashing(MANY, salt=[-3, 5]), WORDS, [494972, 781209, 483968, 257307]),
    "integers": (lambda: layers.Hashing(MANY, mask_value=-7), NUMBERS, [817988, 0, 62712, 871413, 955728]),
    "salted integers": (
        lambda: layers.Hashing(2**40, salt=7),
        NUMBERS,
        [801143720720, 340732504204, 1057482341822, 371580989353, 967825474005],
    ),
    "cross": (lambda: layers.HashedCrossing(MANY), (WORDS, NUMBERS[1:]), [60926, 289550, 200952, 954609]),
    "unknown strings": (lambda: layers.StringLookup(None, 99, "", vocabulary=["a"]), WORDS, [100, 0, 53, 76]),
    "unknown integers": (
        lambda: layers.IntegerLookup(None, 99, vocabulary=[-7], oov_method="farmhash", salt=1),
        NUMBERS,
        [75, 99, 39, 44, 78],
    ),
}


def as_arrays(inputs):
    return tuple(map(np.array, inputs)) if isinstance(inputs, tuple) else np.array(inputs)


def symbols_for(inputs):
    return mila.tree.map_structure(lambda x: mila.Input((), dtype="int64" if x.dtype == int else "string"), inputs)


@pytest.mark.parametrize("case", CASES)
def test_ids_are_the_same_eagerly_in_programs_and_from_files(case, device, tmp_path):
    make, inputs, expected = CASES[case]
    assert make()(inputs).numpy().tolist() == expected
    x = as_arrays(inputs)
    symbols = symbols_for(x)
    models = [mila.Sequential([make()]), mila.Model(symbols, make()(symbols))]
    for model, suffix in zip(models, ["keras", "h5"], strict=True):
        assert model.predict(x, batch_size=3, verbose=0).tolist() == expected
        model.save(tmp_path / f"model.{suffix}")
        for copy in (mila.saving.load_model(tmp_path / f"model.{suffix}"), pickle.loads(pickle.dumps(model))):
            assert copy(x).numpy().tolist() == expected


@pytest.mark.parametrize("hold", [tuple, pd.Series, pd.Categorical, lambda words: [word.encode() for word in words]])
def test_strings_as_people_hold_them(hold):
    make, _, expected = CASES["masked strings"]
    assert make()(hold(WORDS)).numpy().tolist() == expected


def test_half_of_an_emoji_is_hashed_as_its_bytes():
    assert_array_equal(layers.Hashing(MANY)(["\ud83d"]), layers.Hashing(MANY)([b"\xed\xa0\xbd"]))


def test_repeated_calls_follow_their_inputs_and_whole_floats_are_integers(device):
    layer, numbers = layers.Hashing(MANY), np.arange(-8, 8)
    expected = layer([str(number) for number in numbers]).numpy()
    assert_array_equal(np.concatenate([layer(pair) for pair in numbers.astype("int32").reshape(8, 2)]), expected)
    assert_array_equal(mila.jit(layer)(numbers.astype("float32")), expected)


@pytest.mark.parametrize(("mode", "shape"), [("one_hot", (2, 2, 3)), ("multi_hot", (2, 3)), ("count", (2, 3))])
def test_vectors(mode, shape, run):
    words = np.array([["a", "a"], ["", "b"]])
    ones = np.eye(3)[layers.Hashing(3, mask_value="")(words).numpy()]
    layer = layers.Hashing(3, mask_value="", output_mode=mode)
    expected = {"one_hot": ones, "multi_hot": ones.max(1), "count": ones.sum(1)}[mode]
    assert_array_equal(run(layer)(words), expected.astype("float32"), strict=True)
    assert layer(mila.Input((2,), dtype="string")).shape == (None, *shape[1:])


def test_a_cross_learns_what_neither_feature_tells(device):
    frame = pd.DataFrame({"side": ["l", "l", "r", "r"] * 4, "id": [2**40, 2**40 + 1] * 8})
    inputs = [mila.Input((), dtype="string", name="side"), mila.Input((), dtype="int64", name="id")]
    ids = layers.HashedCrossing(64)([inputs[0], layers.Hashing(MANY)(inputs[1])])
    model, labels = mila.Model(inputs, layers.Embedding(64, 1)(ids)), np.array([0, 1, 1, 0] * 4)
    model.compile(mila.optimizers.SGD(1.0), "mse")
    model.fit(frame, labels, 8, 8, verbose=0)
    assert model.evaluate(frame, labels, verbose=0) < 1e-6


def test_only_hashing_needs_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "farmhash", None)
    monkeypatch.setitem(sys.modules, "siphash24", None)
    assert layers.StringLookup(vocabulary=["a"], salt=1)(["a", "b"]).numpy().tolist() == [1, 0]
    assert layers.IntegerLookup(vocabulary=[4], oov_method="farmhash")([4, 5]).numpy().tolist() == [1, 0]
    with pytest.raises(ImportError, match=r"mila-nn\[hashing\]"):
        layers.Hashing(3)(["a"])


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: layers.Hashing(0), "num_bins"),
        (lambda: layers.Hashing(2**40, dtype="int32"), "at most"),
        (lambda: layers.Hashing(2**40, output_mode="count"), "at most"),
        (lambda: layers.Hashing(3, dtype="float32"), "dtype"),
        (lambda: layers.Hashing(3, salt=[1, 2, 3]), "salt"),
        (lambda: layers.Hashing(3, sparse=True), "sparse"),
        (lambda: layers.Hashing(3)([np.nan, "a"]), "item 0 is nan"),
        (lambda: layers.Hashing(3)(pd.array([1, None], "Int64")), "nan"),
        (lambda: layers.Hashing(3)([1.5]), "1.5"),
        (lambda: layers.Hashing(3)(np.float32([2**24 + 1])), "rounds"),
        (lambda: mila.Sequential([mila.Input(()), layers.Hashing(3)]).predict(np.float32([2**25])), "rounds"),
        (lambda: layers.Hashing(3, mask_value="")([1]), "mask_value"),
        (lambda: layers.HashedCrossing(3)([[1, 2]]), "at least two"),
        (lambda: layers.HashedCrossing(3)(([1, 2], ["a"])), "one shape"),
        (lambda: layers.HashedCrossing(3, "count"), "output_mode"),
        (lambda: layers.IntegerLookup(salt=1), "farmhash"),
    ],
)
def test_refusals(action, message):
    with pytest.raises((ValueError, TypeError), match=message):
        action()

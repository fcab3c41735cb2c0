"""Keras's lookups and dataset helpers run on TensorFlow, whatever the backend."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import mila
from mila import layers, models, utils

TEXTS = ["The cat's hat, the END!", "a  b\tthe\ncat", "", "éclair été naïve\u00a0b", "b b cat [UNK]"]
WORDS = [["b", "a", "", "b"], ["c", "é", "b", "c"], ["d", "a", "b", "z"]]
NUMBERS = [[12, 36, 0, 12], [1138, -5, 12, 42], [42, 7, 7, 12]]
MODES = [{"output_mode": mode} for mode in ("int", "multi_hot", "count", "tf_idf")]
CASES = [
    *(("TextVectorization", options, TEXTS, [*TEXTS, "new THE"]) for options in MODES),
    *(
        ("TextVectorization", options, TEXTS, [[text] for text in TEXTS])
        for options in [
            {"max_tokens": 5, "output_sequence_length": 4},
            {"ngrams": 2, "standardize": "lower"},
            {"ngrams": (1, 3), "split": "character", "standardize": None, "output_mode": "count"},
            {"split": None, "standardize": "strip_punctuation"},
            {"max_tokens": 30, "pad_to_max_tokens": True, "output_mode": "tf_idf"},
        ]
    ),
    ("TextVectorization", {}, TEXTS, TEXTS[0]),
    ("TextVectorization", {"split": None}, TEXTS, TEXTS),
    *(("StringLookup", {"mask_token": ""} | options, WORDS[:2], WORDS) for options in MODES),
    ("StringLookup", {"output_mode": "one_hot", "max_tokens": 4}, WORDS[0], WORDS[2]),
    ("StringLookup", {"num_oov_indices": 0}, WORDS, WORDS),
    *(("IntegerLookup", {"mask_token": 0, "num_oov_indices": 3} | options, NUMBERS[:2], NUMBERS) for options in MODES),
    *(
        (name, {"num_oov_indices": 5, "salt": salt} | options, tokens[:1], tokens)
        for salt in (None, 3, [1, 2])
        for name, tokens, options in [
            ("StringLookup", WORDS, {"mask_token": ""}),
            ("StringLookup", WORDS, {"output_mode": "count"}),
            ("IntegerLookup", NUMBERS, {"oov_method": "farmhash", "mask_token": 0}),
        ]
    ),
    ("IntegerLookup", {"output_mode": "one_hot"}, NUMBERS[0], NUMBERS[2]),
    ("IntegerLookup", {"output_mode": "tf_idf"}, NUMBERS[0], NUMBERS),
]


@pytest.mark.parametrize(("name", "options", "corpus", "inputs"), CASES, ids=[f"{c[0]}{c[1]}" for c in CASES])
def test_lookup(keras, tmp_path, name, options, corpus, inputs):
    ours, theirs = getattr(layers, name)(**options), getattr(keras.layers, name)(**options)
    ours.adapt(corpus)
    theirs.adapt(corpus)
    expected = np.asarray(theirs(inputs))
    assert ours.get_vocabulary() == theirs.get_vocabulary()
    assert_allclose(np.asarray(ours(inputs)), expected, rtol=1e-5, strict=True)

    in_keras = type(theirs).from_config(json.loads(json.dumps(ours.get_config())))
    assert_allclose(in_keras(inputs), expected, rtol=1e-5)

    from_keras, store = type(ours).from_config(json.loads(json.dumps(theirs.get_config()))), {}
    theirs.save_own_variables(store)
    theirs.save_assets(str(tmp_path))
    if not any("\n" in str(token) for token in theirs.get_vocabulary()):
        from_keras.load_own_variables(store)
        from_keras.load_assets(str(tmp_path))
        assert_allclose(from_keras(inputs), expected, rtol=1e-5)


def assert_same_batches(ours, theirs):
    assert len(ours) == len(theirs)
    for actual, expected in zip(ours, theirs.as_numpy_iterator(), strict=True):
        for a, e in zip(actual, expected, strict=True):
            assert_allclose(a, e, atol=1e-3, strict=True)


@pytest.mark.parametrize(
    "options",
    [
        {"sequence_length": 4},
        {"sequence_length": 3, "sequence_stride": 2, "sampling_rate": 3, "start_index": 2, "end_index": 27},
        {"sequence_length": 3, "sequence_stride": 4, "batch_size": None},
    ],
    ids=str,
)
def test_timeseries(keras, options):
    data, targets, options = np.arange(60.0).reshape(30, 2), np.arange(22), {"batch_size": 4} | options
    assert_same_batches(*(u.timeseries_dataset_from_array(data, targets, **options) for u in (utils, keras.utils)))


@pytest.mark.parametrize(
    "options",
    [
        {"shuffle": False, "label_mode": "categorical", "color_mode": "rgba"},
        {"seed": 3, "validation_split": 0.4, "subset": "validation", "label_mode": "binary"},
        {"shuffle": False, "interpolation": "nearest", "class_names": ["b", "a"], "crop_to_aspect_ratio": True},
    ],
    ids=str,
)
def test_image_folder(keras, tmp_path, options):
    rng = np.random.default_rng(0)
    for index in range(9):
        (folder := tmp_path / "ab"[index % 2]).mkdir(exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (5 + index, 9, 3), "uint8")).save(folder / f"{index}.png")
    ours, theirs = (
        u.image_dataset_from_directory(tmp_path, image_size=(7, 6), batch_size=4, **options)
        for u in (utils, keras.utils)
    )
    assert (ours.class_names, ours.file_paths) == (theirs.class_names, theirs.file_paths)
    if "seed" not in options:
        assert_same_batches(ours, theirs)


def test_text_folder(keras, tmp_path):
    for index, text in enumerate(TEXTS):
        (folder := tmp_path / "ab"[index % 2]).mkdir(exist_ok=True)
        (folder / f"{index}.txt").write_text(text, "utf-8")
    (ours,), (theirs,) = (u.text_dataset_from_directory(tmp_path, shuffle=False) for u in (utils, keras.utils))
    assert list(ours[0]) == [text.decode() for text in theirs[0].numpy()]
    assert_array_equal(ours[1], theirs[1], strict=True)


def test_split_dataset(keras):
    data = np.arange(20.0).reshape(10, 2), np.arange(10)
    splits = (u.split_dataset(data, 0.5, 3, shuffle=True, seed=4) for u in (utils, keras.utils))
    for ours, theirs in zip(*splits, strict=True):
        assert_same_batches(ours, theirs)


@pytest.mark.filterwarnings("ignore:You are saving a model that has not yet been built")
@pytest.mark.parametrize("nested", [False, True])
def test_a_file_of_keras_keeps_its_capitals_and_its_zero_variance(keras, tmp_path, nested):
    def made(framework):
        class Reader(framework.layers.Layer):
            def __init__(self, **kwargs):
                super().__init__(**kwargs)
                self.ids = framework.layers.TextVectorization(vocabulary=["école"], output_sequence_length=2)
                self.scale = framework.layers.Normalization(axis=None, mean=0, variance=0)
                self._convert_input_args, self._allow_non_tensor_positional_args = False, True

            def call(self, texts):
                return self.scale(self.ids(texts))

            def compute_output_shape(self, shape):
                return shape[0], 2

        return Reader

    def applied(model):
        x = np.array([["École école"]], object)
        for layer in model.layers:
            x = layer(x)
        return np.asarray(x)

    reader = made(keras)()
    model = keras.Sequential([reader] if nested else [reader.ids, reader.scale])
    expected = applied(model)
    model.save(tmp_path / "model.keras")
    for _ in range(2):
        loaded = models.load_model(tmp_path / "model.keras", {"Reader": made(mila)})
        assert_allclose(applied(loaded), expected, rtol=1e-5)
        loaded.save(tmp_path / "model.keras")

import unicodedata

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose
from PIL import Image

import mila
from mila import Sequential, layers, ops, optimizers, utils

GREY = np.full((6, 8), 100, "uint8")


def save(path, image=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image or Image.fromarray(GREY)).save(path, **options)


def test_images_as_people_keep_them(tmp_path):
    grey = Image.fromarray(GREY)
    save(tmp_path / "chat/GREY.PNG")
    save(tmp_path / "chat/more/photo.JPG", grey.convert("RGB"))
    save(tmp_path / "chat/alpha.png", grey.convert("RGBA"))
    save(tmp_path / "chat/deep.png", Image.fromarray(GREY.astype("uint16") * 257))
    accented = tmp_path / unicodedata.normalize("NFD", "éléphant")
    save(accented / "palette.png", grey.convert("P"), transparency=bytes([128] * 256))
    save(accented / "dessin animé.gif")
    of_macos = ".DS_Store", "chat/._GREY.PNG", "__MACOSX/a.png"
    for junk in (*of_macos, "chat/Thumbs.db", "$RECYCLE.BIN/a.png", "chat/.ipynb_checkpoints/a.png"):
        (tmp_path / junk).parent.mkdir(exist_ok=True)
        (tmp_path / junk).write_bytes(b"junk")

    dataset = utils.image_dataset_from_directory(tmp_path, image_size=(3, 4), shuffle=False)
    ((images, labels),) = dataset
    assert dataset.class_names == ["chat", "éléphant"]
    assert labels.tolist() == [0, 0, 0, 0, 1, 1]
    assert_allclose(images, np.full((6, 3, 4, 3), 100, "float32"), atol=1, strict=True)


@pytest.mark.parametrize("options", [{}, {"interpolation": "bicubic"}, {"pad_to_aspect_ratio": True}], ids=str)
def test_resizes_like_the_op(tmp_path, options):
    pixels = np.random.default_rng(0).integers(0, 256, (9, 5, 3), "uint8")
    save(tmp_path / "a.png", Image.fromarray(pixels))
    (image,) = utils.image_dataset_from_directory(tmp_path, labels=None, image_size=(4, 7), batch_size=None, **options)
    assert_allclose(image, ops.image.resize(pixels.astype("float32"), (4, 7), **options), atol=1e-3)


@pytest.mark.parametrize("kept", [0, 45])
def test_a_broken_image_is_named(tmp_path, kept):
    save(path := tmp_path / "a/broken.png")
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ValueError, match=r"broken\.png"):
        list(utils.image_dataset_from_directory(tmp_path))


@pytest.fixture
def texts(tmp_path):
    for index in range(10):
        (folder := tmp_path / "ab"[index % 2]).mkdir(exist_ok=True)
        (folder / f"{index}.txt").write_text(str(index))
    return tmp_path


def test_texts_from_windows(texts):
    (texts / "a/0.txt").write_bytes("\ufeffcafé\r\nau lait".encode())
    first, _ = next(iter(utils.text_dataset_from_directory(texts, shuffle=False)))
    assert first[0] == "café\nau lait"
    (texts / "a/0.txt").write_bytes("café".encode("cp1252"))
    with pytest.raises(ValueError, match=r"0\.txt.*UTF-8"):
        list(utils.text_dataset_from_directory(texts))


def test_subsets_are_apart_and_training_is_shuffled_on_each_pass(texts):
    training, validation = utils.text_dataset_from_directory(texts, validation_split=0.3, subset="both", seed=1)
    ((first, labels),), ((second, _),), ((held_out, _),) = training, training, validation
    assert labels.tolist() == [int(text) % 2 for text in first]
    assert list(first) != list(second)
    assert sorted([*first, *held_out]) == sorted([*second, *held_out]) == list("0123456789")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"validation_split": 0.2, "subset": "training"}, "seed"),
        ({"validation_split": 0.2, "seed": 1}, "subset"),
        ({"subset": "training", "seed": 1}, "validation_split"),
        ({"validation_split": 0.01, "subset": "both", "seed": 1}, "none of the 10"),
        ({"validation_split": 0.5, "subset": "both", "shuffle": False}, r"all samples of the classes \['b'\]"),
        ({"labels": [1, 2] * 5, "label_mode": "binary"}, "0 and 1"),
        ({"max_length": -1}, "max_length"),
        ({"labels": [0, 1]}, "2 labels for the 10"),
        ({"class_names": ["a", "c"]}, "'c'"),
        ({"class_names": ["a"], "label_mode": "binary"}, "two classes"),
    ],
    ids=str,
)
def test_refusals(texts, options, message):
    with pytest.raises(ValueError, match=message):
        utils.text_dataset_from_directory(texts, **options)


def test_files_without_class_folders(texts):
    with pytest.raises(ValueError, match="labels=None"):
        utils.text_dataset_from_directory(texts / "a")


def test_from_a_folder_of_texts_to_a_trained_model(texts):
    raw = utils.text_dataset_from_directory(texts, batch_size=4)
    vectorize = layers.TextVectorization(output_mode="multi_hot")
    vectorize.adapt(raw.map(lambda text, label: text))
    model = Sequential([layers.Dense(1, "sigmoid")])
    model.compile(optimizers.Adam(0.3), "binary_crossentropy", metrics=["accuracy"])
    history = model.fit(raw.map(lambda text, label: (vectorize(text), label)), epochs=10, verbose=0).history
    assert history["accuracy"][-1] == 1


def subset(folder, name, **options):
    dataset = utils.text_dataset_from_directory(folder, validation_split=0.3, subset=name, **options)
    return [text for batch, _ in dataset for text in batch]


def test_the_seed_alone_picks_the_subsets(texts):
    for seed in range(4):
        training, validation = subset(texts, "training", seed=seed), subset(texts, "validation", seed=seed)
        ordered = subset(texts, "validation", seed=seed, shuffle=False)
        assert sorted(training + ordered) == list("0123456789")
        assert ordered == [text for text in "0246813579" if text in validation]


@pytest.mark.parametrize("options", [{"shuffle": False}, {"seed": 2}], ids=str)
def test_subsets_of_two_splits_are_refused(texts, options):
    subset(texts, "training", seed=1)
    with pytest.raises(ValueError, match="same `seed`"):
        subset(texts, "validation", **options)
    assert len(subset(texts, "validation", seed=1)) == 3


def test_folds_may_be_made_in_any_order(texts):
    trainings, validations = ([subset(texts, name, seed=n) for n in range(3)] for name in ("training", "validation"))
    assert [len({*a, *b}) for a, b in zip(trainings, validations, strict=True)] == [10] * 3


def test_the_last_files_may_have_labels_of_their_own(texts):
    subset(texts, "training", labels=list(range(10)), shuffle=False)
    assert subset(texts, "validation", labels=list(range(10)), shuffle=False) == list("579")


def test_a_class_may_be_empty_but_not_unreadable(texts):
    (texts / "a0").mkdir()
    assert utils.text_dataset_from_directory(texts).class_names == ["a", "a0", "b"]
    (texts / "a0/review.docx").touch()
    with pytest.raises(ValueError, match=r"only files such as .*review\.docx"):
        utils.text_dataset_from_directory(texts)


def write_sounds(folder, *kinds):
    for number, (rate, channels, length) in enumerate(kinds):
        (folder / f"class {number}").mkdir()
        soundfile.write(folder / f"class {number}" / "0.WAV", np.full((length, channels), 0.25), rate)


def test_sounds_are_padded_and_mixed_down_and_train_a_model(tmp_path):
    write_sounds(tmp_path, (8000, 1, 300), (8000, 2, 500))
    dataset = mila.utils.audio_dataset_from_directory(tmp_path, shuffle=False)
    ((sounds, labels),) = dataset
    np.testing.assert_array_equal(sounds[..., 0], 0.25 * (np.arange(500) < [[300], [500]]))
    assert labels.tolist() == [0, 1] and dataset.element_spec[0].shape == (None, None, 1)
    front = [mila.layers.Reshape((-1,)), mila.layers.MelSpectrogram(64, 32, num_mel_bins=8, sampling_rate=8000)]
    model = mila.Sequential([*front, mila.layers.Flatten(), mila.layers.Dense(2, "softmax")])
    model.compile(mila.optimizers.Adam(0.003), "sparse_categorical_crossentropy")
    model.fit(dataset, epochs=40, verbose=0)
    assert model.predict(dataset).argmax(axis=1).tolist() == [0, 1]


def test_sounds_of_several_rates_need_one_for_all(tmp_path):
    write_sounds(tmp_path, (8000, 2, 800), (16000, 2, 1600))
    with pytest.raises(ValueError, match=r"8000 Hz and .*16000 Hz\. Pass a `sampling_rate`"):
        mila.utils.audio_dataset_from_directory(tmp_path)
    ((sounds, _),) = mila.utils.audio_dataset_from_directory(tmp_path, sampling_rate=8000, output_sequence_length=900)
    assert sounds.shape == (2, 900, 2) and not sounds[:, 800:].any()
    np.testing.assert_allclose(sounds[:, 200:600], 0.25, atol=1e-3)

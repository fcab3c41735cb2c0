"""Strings and DataFrames as a model's inputs. The reference is the same model on ids that were made beforehand."""

import pickle

import h5py
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mila
from mila import callbacks, layers, ops

WORDS = ["good", "fine", "bad", "awful", "the", "film", "héllo"]
_rng = np.random.default_rng(0)
TEXTS = [" ".join(_rng.choice(WORDS, _rng.integers(1, 7))) for _ in range(24)]
LABELS = np.array(["good" in text for text in TEXTS], "float32")


def head():
    pooled = [layers.Embedding(12, 4, mask_zero=True), layers.GlobalAveragePooling1D()]
    return mila.Sequential([*pooled, layers.Dense(1)])


@mila.saving.register_keras_serializable("tests")
class Rater(mila.Model):
    def __init__(self, vectorize, **kwargs):
        super().__init__(**kwargs)
        self.vectorize, self.head = vectorize, head()

    def call(self, texts):
        return self.head(self.vectorize(texts))


def functional(vectorize):
    texts = mila.Input((1,), dtype="string")
    return mila.Model(texts, head()(vectorize(texts)))


def nested(vectorize):
    texts = mila.Input((), dtype="string")
    return mila.Model(texts, Rater(vectorize)(texts))


KINDS = {
    "stack": lambda vectorize: mila.Sequential([vectorize, head()]),
    "declared": lambda vectorize: mila.Sequential([mila.Input((), dtype="string"), vectorize, head()]),
    "functional": functional,
    "subclass": Rater,
    "nested": nested,
}


def compiled(model, inputs, **options):
    model.predict(inputs[:2], verbose=0)
    rng = np.random.default_rng(0)
    model.set_weights([rng.normal(size=weight.shape) for weight in model.weights])
    model.compile("adam", mila.losses.BinaryCrossentropy(from_logits=True), **options)
    mila.utils.set_random_seed(0)
    return model


@pytest.mark.parametrize("length", [None, 4])
@pytest.mark.parametrize("kind", KINDS)
def test_a_model_on_texts_is_the_model_on_their_ids(kind, length, device, tmp_path):
    vectorize = layers.TextVectorization(vocabulary=WORDS, output_sequence_length=length)
    ids = np.asarray(vectorize(TEXTS))
    options = {"batch_size": 8, "epochs": 2, "validation_split": 1 / 3, "verbose": 0}
    reference = compiled(head(), ids)
    expected = reference.fit(ids, LABELS, **options).history
    model = compiled(KINDS[kind](vectorize), TEXTS)
    history = model.fit(TEXTS, LABELS, **options).history
    assert_allclose([history["loss"], history["val_loss"]], [expected["loss"], expected["val_loss"]], rtol=1e-5)
    assert_allclose(model.evaluate(TEXTS, LABELS, verbose=0), reference.evaluate(ids, LABELS, verbose=0), rtol=1e-5)
    predicted = model.predict(TEXTS, batch_size=5, verbose=0)
    assert_allclose(predicted, reference.predict(ids, verbose=0), atol=1e-5)
    assert_allclose(model(TEXTS), predicted, atol=1e-5)
    for suffix in ("h5", "keras"):
        model.save(tmp_path / f"model.{suffix}")
        loaded = mila.saving.load_model(tmp_path / f"model.{suffix}")
        assert_array_equal(loaded.predict(TEXTS, batch_size=5, verbose=0), predicted)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(TEXTS, batch_size=5, verbose=0), predicted)


def on_disk(folder):
    file = h5py.File(folder / "texts.h5", "w")
    return file.create_dataset("texts", data=TEXTS)


@pytest.mark.parametrize(
    "make",
    [
        lambda _: np.array(TEXTS),
        lambda _: np.array(TEXTS, object)[:, None],
        lambda _: np.array(TEXTS, "T"),
        lambda _: np.array([text.encode() for text in TEXTS]),
        lambda _: tuple(TEXTS),
        lambda _: pd.Series(TEXTS),
        lambda _: pd.Series(TEXTS, dtype="category"),
        lambda _: pd.DataFrame({"review": TEXTS}),
        lambda _: ((np.array(TEXTS[start : start + 8]),) for start in range(0, 24, 8)),
        on_disk,
    ],
)
@pytest.mark.parametrize("kind", ["stack", "functional"])
def test_texts_as_people_hold_them(kind, make, tmp_path):
    model = KINDS[kind](layers.TextVectorization(vocabulary=WORDS))
    assert_allclose(model.predict(make(tmp_path), batch_size=8, verbose=0), model(TEXTS), atol=1e-6)


@pytest.mark.parametrize("mode", ["int", "multi_hot", "count", "tf_idf"])
def test_ids_are_traced_once_for_each_shape_and_follow_the_vocabulary(mode, device):
    vectorize, traces = layers.TextVectorization(output_mode=mode), []
    vectorize.adapt(TEXTS)

    @mila.jit
    def encode(texts):
        traces.append(texts.shape)
        return vectorize(texts)

    batches = [np.array(batch) for batch in (["good", "bad"], ["the film", ""], ["fine", "film"], ["a b", "bad film"])]
    for batch in batches:
        assert_array_equal(encode(batch), vectorize(batch))
    assert len(traces) == (2 if mode == "int" else 1)
    vectorize.adapt(["bad bad good"])
    assert_array_equal(encode(batches[0]), vectorize(batches[0]))


def test_a_model_may_answer_in_strings(device):
    ids, names = layers.StringLookup(vocabulary=WORDS), layers.StringLookup(vocabulary=WORDS, invert=True)
    word = mila.Input((), dtype="string")
    model = mila.Model(word, {"next": names(ids(word) + 1), "id": ids(word)})
    outputs = model.predict(WORDS[:-1], batch_size=4, verbose=0)
    assert outputs["next"].tolist() == WORDS[1:] and outputs["id"].tolist() == [1, 2, 3, 4, 5, 6]


def test_columns_of_texts_can_be_picked_and_reshaped():
    ids = layers.StringLookup(vocabulary=WORDS)
    pairs = mila.Input((2,), dtype="string")
    model = mila.Model(pairs, ids(ops.expand_dims(pairs[:, 1], -1)) - ids(ops.reshape(pairs, (-1, 1, 2))[..., 0]))
    given = [["good", "bad"], ["film", "fine"]]
    assert model.predict(given, verbose=0).tolist() == model(given).numpy().tolist() == [[2], [-4]]


def test_an_eager_fit_and_a_step_of_ones_own_take_texts():
    class Own(Rater):
        def train_step(self, data):
            return {"own": super().train_step(data)["loss"]}

    vectorize = layers.TextVectorization(vocabulary=WORDS)
    models = [(Rater, {}), (Rater, {"run_eagerly": True}), (Own, {})]
    histories = [compiled(cls(vectorize), TEXTS, **how).fit(TEXTS, LABELS, 8, verbose=0).history for cls, how in models]
    assert_allclose([histories[1]["loss"], histories[2]["own"]], [histories[0]["loss"]] * 2, rtol=1e-5)


def test_a_fit_on_texts_resumes_and_knows_other_texts(tmp_path):
    def run(texts, kill_at=None):
        def kill(*_):
            if int(model.optimizer.iterations) == kill_at:
                raise KeyboardInterrupt

        model = compiled(functional(layers.TextVectorization(vocabulary=WORDS)), TEXTS)
        hooks = [callbacks.BackupAndRestore(tmp_path, 2), callbacks.LambdaCallback(on_train_batch_begin=kill)]
        model.fit(texts, LABELS, 4, 2, verbose=0, callbacks=hooks)
        return model.get_weights()[0]

    expected = run(TEXTS)
    with pytest.raises(KeyboardInterrupt):
        run(TEXTS, 9)
    with pytest.raises(ValueError, match="another"):
        run(["other"] * 24)
    assert_array_equal(run(TEXTS), expected)


@pytest.mark.parametrize(
    "use, message",
    [
        (lambda model: model.predict(["good", None]), "item 1 is None"),
        (lambda model: model.predict(pd.Series([None, "good"])), "item 0 is"),
        (lambda model: model.predict(np.ones(3)), "expected strings"),
        (lambda model: model.fit(TEXTS, TEXTS), "`y` must hold numbers"),
        (lambda model: head().predict(TEXTS), "`x` must hold numbers"),
        (lambda model: mila.Sequential([mila.Input((1,)), layers.Dense(1)])(TEXTS), "expected numbers"),
        (lambda model: layers.Dense(1)(np.array([TEXTS])), "Dense.* expected numbers"),
        (lambda model: layers.Embedding(3, 1)(model.input), "Embedding.* expected numbers"),
        (lambda model: ops.exp(model.input), "Expected numbers, but got text"),
        (lambda model: functional(layers.TextVectorization()).predict(TEXTS), "no vocabulary"),
        (lambda model: model.fit(TEXTS, LABELS * np.nan, verbose=0), "`y` holds nan"),
    ],
)
def test_refusals(use, message):
    with pytest.raises((ValueError, TypeError), match=message):
        use(compiled(functional(layers.TextVectorization(vocabulary=WORDS)), TEXTS))


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA])
@pytest.mark.parametrize("hold", [list, tuple, pd.Series])
def test_a_missing_string_names_its_input_unless_nothing_reads_it(hold, missing):
    word = mila.Input((), dtype="string", name="word")
    model = mila.Model(word, layers.StringLookup(vocabulary=WORDS)(word))
    gappy = hold([missing, "good"])
    for use in (model, lambda x: model.predict(x, batch_size=1, verbose=0)):
        with pytest.raises(TypeError, match=r"input 'word'.* item 0 is"):
            use({"word": gappy})
        assert np.asarray(use({"word": hold(["bad", "good"]), "note": gappy})).tolist() == [3, 1]


FRAME = pd.DataFrame(
    {
        "note": ["unused", None, "too"],
        "city": pd.Categorical(["bad", "film", "x"]),
        "age": pd.array([30, 40, 50], "Int64"),
        "member": pd.array([True, False, True], "boolean"),
        "paid": [False, True, True],
        "grade": pd.Categorical([7, 9, 7]),
        "score": pd.array([0.5, 1.5, 2.5], "Float64"),
    },
    index=[9, 3, 5],
)
SUMS = [[3 + 30 + 1 + 0 + 7 + 0.5], [6 + 40 + 0 + 1 + 9 + 1.5], [0 + 50 + 1 + 1 + 7 + 2.5]]


def tabular(arrange):
    kinds = {
        "score": "float32",
        "age": "int32",
        "member": "bool",
        "paid": "float32",
        "grade": "int64",
        "city": "string",
    }
    inputs = {name: mila.Input((1,), dtype=dtype, name=name) for name, dtype in kinds.items()}
    numbers = inputs | {"city": layers.StringLookup(vocabulary=WORDS)(inputs["city"])}
    total = sum(ops.cast(x, "float32") for x in numbers.values())
    return mila.Model(arrange(inputs), layers.Dense(1, kernel_initializer="ones")(total))


@pytest.mark.parametrize("arrange", [dict, lambda inputs: list(inputs.values())])
def test_a_frame_gives_each_named_input_its_column(arrange, device, tmp_path):
    model = tabular(arrange)
    model.compile(mila.optimizers.SGD(0.0), "mse")
    assert model.fit(FRAME, np.array(SUMS), verbose=0).history["loss"] == [0]
    assert model.evaluate([(FRAME, np.array(SUMS))], verbose=0) == 0
    model.save(tmp_path / "model.h5")
    for outputs in (model(FRAME), mila.saving.load_model(tmp_path / "model.h5").predict(FRAME.iloc[:, ::-1])):
        assert_array_equal(outputs, SUMS)


def test_a_frame_gives_each_named_output_its_column():
    x = mila.Input((1,), name="score")
    model = mila.Model(x, [layers.Rescaling(10, 25, name="age")(x), layers.Identity(name="grade")(x)])
    model.compile(loss="mae")
    assert model.evaluate(FRAME, FRAME, verbose=0)[1:] == pytest.approx([0, (6.5 + 7.5 + 4.5) / 3])


@pytest.mark.parametrize(
    "frame, message",
    [
        (FRAME.drop(columns="age"), r"no column for \['age'\]"),
        (FRAME.rename(columns={"note": "age"}), "several columns named 'age'"),
        (FRAME.assign(score=pd.array([1, None, 2], "Float64")), "`x.*` holds nan in row 1"),
        (FRAME.assign(age=pd.array([1, None, 2], "Int64")), "nan for its input 'age'"),
        (FRAME.assign(paid=["yes", "no", "no"]), "numbers for its input 'paid'"),
    ],
)
def test_a_frame_that_does_not_fit_is_named(frame, message):
    model = tabular(dict)
    model.compile("sgd", "mse")
    with pytest.raises(ValueError, match=message):
        model.fit(frame, np.ones(3), verbose=0)


@mila.saving.register_keras_serializable("tests")
class Mixed(mila.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.lookup, self.table, self.out = layers.StringLookup(), layers.Embedding(9, 2), layers.Dense(1)

    def call(self, x):
        return self.out(ops.concatenate([self.table(self.lookup(x["city"])), x["score"][:, None]], axis=1))


@pytest.mark.parametrize("suffix", ["h5", "keras"])
def test_a_subclass_with_text_and_numbers_is_saved(suffix, tmp_path):
    model, x = Mixed(), {"city": FRAME["city"], "score": FRAME["score"]}
    model.lookup.adapt(x["city"])
    model.compile("adam", "mse")
    model.fit(x, np.array(SUMS), verbose=0)
    model.save(tmp_path / f"model.{suffix}")
    assert_array_equal(mila.saving.load_model(tmp_path / f"model.{suffix}").predict(x), model.predict(x))

"""A backup goes to the run that made it, and to no other."""

import shutil
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_equal

import mila
from mila import callbacks, layers, optimizers

X = np.random.default_rng(0).normal(size=(16, 4)).astype("float32")
Y = X.sum(axis=1, keepdims=True)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def kill(at):
    return callbacks.LambdaCallback(on_epoch_begin=lambda epoch, _: 1 / (epoch - at))


def network(activation="softmax", swapped=False, dropout=0.1, frozen=False, loss="mse", optimizer=None, **options):
    mila.utils.set_random_seed(0)
    x = mila.Input((4,))
    a, b = layers.Dense(4, activation, trainable=not frozen)(x), layers.Softmax()(layers.Dense(4)(x))
    joined = layers.Subtract()([a, b])
    y = layers.Dense(1)(layers.Dropout(dropout)(layers.Add()([joined, b if swapped else a])))
    model = mila.Model(x, y)
    model.compile(optimizer or optimizers.SGD(0.1), {model.output_names[0]: loss}, **options)
    return model


def train(model, *hooks, x=X, y=Y, folder="b", keep=False, **options):
    backup = callbacks.BackupAndRestore(folder, delete_checkpoint=not keep)
    return model.fit(x, y, **{"batch_size": 8, "epochs": 4, "verbose": 0, **options}, callbacks=[backup, *hooks])


def interrupt(model, *hooks, **options):
    with pytest.raises(ZeroDivisionError):
        train(model, *hooks, kill(2), **options)
    return Path("b/latest.weights.h5").read_bytes()


@cache
def plain_backup():
    return interrupt(network())


@pytest.fixture
def backup():
    """What a plain `network` leaves behind after two epochs."""
    Path("b").mkdir()
    Path("b/latest.weights.h5").write_bytes(contents := plain_backup())
    return contents


@pytest.mark.parametrize(
    "model, options, cause",
    [
        ({"activation": "tanh"}, {}, "activation is 'softmax' there, and 'tanh' here"),
        ({"swapped": True}, {}, "wiring"),
        ({"dropout": 0.5}, {}, "rate is 0.1 there"),
        ({"frozen": True}, {}, "trainable"),
        ({"loss": "mae"}, {}, "loss"),
        ({"optimizer": optimizers.SGD(0.01)}, {}, "learning_rate"),
        ({"optimizer": optimizers.SGD(0.1, clipnorm=1.0)}, {}, "clipnorm"),
        ({"optimizer": optimizers.Adam(0.1)}, {}, "SGD there, and Adam here"),
        ({}, {"x": X[1:], "y": Y[1:]}, "shapes"),
        ({}, {"y": -Y}, "`y` holds other values"),
        ({}, {"batch_size": 4}, "batch size"),
        ({}, {"epochs": 1}, "has done 2 epochs"),
        ({}, {"initial_epoch": 3}, "has done 2 epochs"),
    ],
)
def test_another_runs_backup_is_refused_and_kept(model, options, cause, backup):
    other = network(**model)
    before = other.get_weights()
    with pytest.raises(ValueError, match=f"another run: .*{cause}"):
        train(other, **options)
    assert Path("b/latest.weights.h5").read_bytes() == backup
    assert_equal(other.get_weights(), before)


@pytest.mark.parametrize(
    "model, options",
    [
        ({}, {"epochs": 6}),
        ({"metrics": ["mae"], "run_eagerly": True}, {}),
        ({}, {"x": X[::-1], "y": Y[::-1].astype("float64")}),
        ({}, {"validation_data": (X, Y)}),
        ({}, {"initial_epoch": 1}),
    ],
)
def test_the_same_run_resumes_under_other_names(model, options, backup):
    network()  # Uses up the names that the backup has.
    assert train(network(**model), **options).epoch[0] == 2


def test_a_model_that_its_callbacks_changed_resumes_unless_its_rate_was_set_since():
    def thaw(epoch, logs):
        if epoch == 0:
            model.trainable = True

    hooks = (
        callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2),
        callbacks.LambdaCallback(on_epoch_end=thaw),
    )
    train(model := network(frozen=True), *hooks)
    expected = model.get_weights()
    interrupt(model := network(frozen=True), *hooks)
    shutil.copytree("b", "again")
    rate, model.optimizer.learning_rate = float(model.optimizer.learning_rate), 1e-5
    with pytest.raises(ValueError, match="learning_rate"):
        train(model, *hooks)
    model.optimizer.learning_rate = rate
    assert train(model, *hooks).epoch == [2, 3]
    assert_equal(model.get_weights(), expected)
    model = network(frozen=True)
    assert train(model, *hooks, folder="again").epoch == [2, 3]
    assert_equal(model.get_weights(), expected)


def test_the_first_phase_does_not_take_the_seconds_backup():
    def script(first_folder, *hooks):
        train(model := network(), folder=first_folder)
        model.compile(optimizers.SGD(0.1), model.loss)
        return train(model, *hooks).epoch, model.get_weights()

    _, expected = script("b")
    with pytest.raises(ZeroDivisionError):
        script("b", kill(2))
    with pytest.raises(ValueError, match="a later `fit`"):
        script("b")
    assert_equal(script("a"), ([2, 3], expected))


def test_a_kept_backup_lets_the_model_go_on_but_not_train_nothing():
    train(model := network(), keep=True)
    with pytest.raises(ValueError, match="would train nothing"):
        train(model, keep=True)
    assert train(model, epochs=6).epoch == [4, 5]


def test_a_model_that_cannot_be_saved_is_backed_up():
    class Opaque(mila.Model):
        def __init__(self, *parts):
            super().__init__()
            self.square, self.head = layers.Lambda(lambda x: x * x), layers.Dense(1)

        def call(self, x):
            return self.head(self.square(x))

    def made():
        model = Opaque(object())
        model.compile("sgd", lambda y, guess: abs(y - guess))
        return model

    interrupt(made())
    assert train(made()).epoch == [2, 3]


def test_a_backup_of_format_version_1_resumes():
    shutil.copytree(Path(__file__).with_name("released"), "b")
    model = mila.Sequential([mila.Input((4,)), layers.Dense(1, kernel_initializer="zeros")])
    model.compile("adam", "mse")
    whole = mila.models.clone_model(model)
    whole.compile("adam", "mse")
    whole.fit(X, Y, batch_size=8, epochs=4, shuffle=False, verbose=0)
    assert train(model, callbacks.CSVLogger("log.csv"), shuffle=False).epoch == [2, 3]
    np.testing.assert_allclose(model.get_weights()[0], whole.get_weights()[0], rtol=1e-5)


def tagger():
    table = mila.initializers.Constant(np.random.default_rng().normal(size=(9, 4)))
    x = layers.Embedding(9, 4, embeddings_initializer=table)(ids := mila.Input((4,), dtype="int32"))
    x = layers.MultiHeadAttention(1, 2)(x, x) * 2 + layers.Lambda(lambda x: x + 1)(x)
    inner = mila.Sequential([layers.Bidirectional(layers.GRU(2)), layers.Dense(1)])
    return mila.Model(ids, inner(x))


def stack():
    return mila.Sequential([layers.Dense(2, kernel_regularizer="l2"), layers.BatchNormalization(), layers.Dense(1)])


@pytest.mark.parametrize("make", [tagger, stack])
@pytest.mark.parametrize("way", ["made again", "loaded"])
def test_a_model_made_or_loaded_again_is_the_same(make, way):
    def compiled():
        model = make()
        model.compile(optimizers.AdamW(optimizers.schedules.CosineDecay(0.01, 9)), mila.losses.Huber())
        return model

    ids = abs(X).astype(int)
    interrupt(compiled(), callbacks.ModelCheckpoint("m.keras"), x=ids)
    model = compiled() if way == "made again" else mila.saving.load_model("m.keras")
    assert train(model, x=ids).epoch == [2, 3]

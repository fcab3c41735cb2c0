import numpy as np
import pytest
from numpy.testing import assert_allclose

import mila
from mila import layers
from tests.layers.checks import CHECKS, Case

FIRST = {"data_format": "channels_first"}
CLIPS = np.random.default_rng(0).standard_normal((2, 4, 5, 6, 3), "float32")
CASES = [
    Case(lambda: layers.ConvLSTM1D(2, 3, dilation_rate=2, return_state=True, **FIRST), [(3, 2, 7)]),
    Case(lambda: layers.ConvLSTM2D(3, (2, 3), 2, "same", return_sequences=True), [(3, 5, 4, 2)]),
    Case(lambda: layers.Bidirectional(layers.ConvLSTM3D(2, 2, use_bias=False)), [(2, 3, 2, 3, 1)]),
]


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)
@pytest.mark.parametrize("case", CASES, ids=str)
def test_layer(case, check, device):
    check(case)


def test_a_window_of_one_is_an_lstm_for_each_pixel(device):
    layer, lstm = layers.ConvLSTM2D(2, 1), layers.LSTM(2)
    found = layer(CLIPS)
    lstm.build((None, None, 3))
    lstm.set_weights([weight.squeeze() for weight in layer.get_weights()])
    assert_allclose(found, lstm(CLIPS.transpose(0, 2, 3, 1, 4).reshape(-1, 4, 3)).reshape(found.shape), atol=1e-5)
    assert layer.get_weights()[2].tolist() == [0, 0, 1, 1, 0, 0, 0, 0]
    assert [operation.name for operation in layer.operations] == [f"{device}.convolution"] * 2


@pytest.mark.parametrize("options", [{}, FIRST])
def test_a_stateful_layer_goes_on_with_the_next_batch(options, device):
    layer = layers.ConvLSTM2D(2, 2, stateful=True, **options)
    whole = layer(CLIPS)
    layer.reset_state()
    layer(CLIPS[:, :1])
    assert_allclose(layer(CLIPS[:, 1:]), whole, atol=1e-5)


def test_masked_frames_are_skipped(device):
    layer, padded = layers.ConvLSTM2D(2, 2), CLIPS.copy()
    padded[:, 1] = np.nan
    assert_allclose(layer(padded, mask=np.array([[1, 0, 1, 1]] * 2, bool)), layer(CLIPS[:, [0, 2, 3]]), atol=1e-5)


@pytest.mark.parametrize("suffix", ["keras", "h5"])
def test_frames_of_any_size_train_and_load(suffix, tmp_path, device):
    mila.utils.set_random_seed(0)
    layer = layers.ConvLSTM2D(2, 3, padding="same", dropout=0.2, recurrent_dropout=0.2, return_sequences=True)
    model = mila.Sequential([mila.Input((None, None, None, 3)), layer])
    assert model.output_shape == (None, None, None, None, 2)
    model.compile(mila.optimizers.Adam(0.02), "mse")
    losses = model.fit(CLIPS, np.tanh(CLIPS[..., :2]), epochs=40, verbose=0).history["loss"]
    assert losses[-1] < 0.7 * losses[0]
    model.save(path := tmp_path / f"model.{suffix}")
    assert_allclose(mila.saving.load_model(path).predict(CLIPS[:, :, 1:]), model.predict(CLIPS[:, :, 1:]))


@pytest.mark.parametrize("kind", ["dropout", "recurrent_dropout"])
def test_dropout_that_keeps_everything_changes_nothing(kind, device):
    layer = layers.ConvLSTM2D(2, 2, **{kind: 1e-9}, **FIRST)
    assert_allclose(layer(CLIPS, training=True), layer(CLIPS), atol=1e-5)
    setattr(layer, kind, 0.5)
    assert not np.allclose(layer(CLIPS, training=True), layer(CLIPS), atol=1e-3)


@pytest.mark.parametrize(
    "mistake, message",
    [
        (lambda: layers.ConvLSTM2D(0, 3), "filters=0"),
        (lambda: layers.ConvLSTM2D(2, 3, units=2), "units"),
        (lambda: layers.ConvLSTM2D(2, 3)(CLIPS[0]), "5 axes"),
        (lambda: layers.ConvLSTM2D(2, 6)(CLIPS), "does not fit"),
        (lambda: layers.ConvLSTM1D(2, 3)(mila.Input((4, 5, None))), "know the channels"),
        (lambda: layers.ConvLSTM1D(2, 3, stateful=True)(mila.Input(batch_shape=(2, 4, None, 1))), "frames' size"),
        (lambda: layers.ConvLSTM2D(2, 3)(CLIPS, initial_state=[CLIPS[:, 0]] * 2), "initial_state"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()

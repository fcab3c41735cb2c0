"""Spectrograms, windows and sound files against Keras, SciPy and TensorFlow."""

import numpy as np
import pytest
import scipy.signal
import soundfile
from numpy.testing import assert_allclose, assert_array_equal

import mila
from mila import layers, ops
from mila.ops.signal import windows
from mila.utils import audio

rng = np.random.default_rng(0)
MEL = {"fft_length": 64, "sequence_stride": 16, "num_mel_bins": 6}


def noise(*shape):
    return rng.uniform(-1, 1, shape).astype("float32")


@pytest.mark.parametrize("name", windows.NAMED)
def test_windows(name):
    for length, periodic in np.ndindex(10, 2):
        expected = scipy.signal.get_window(name, length + 1, bool(periodic))
        assert_allclose(windows.named(name, length + 1, periodic), expected, atol=1e-14)


@pytest.mark.parametrize("window", ["hamming", None, np.hanning(13)[1:-1]], ids=["named", "none", "values"])
@pytest.mark.parametrize(("fft_length", "center"), [(16, True), (15, False)])
def test_stft_and_istft(window, fft_length, center, keras):
    x, settings = noise(2, 50), {"window": window, "center": center}
    expected = keras.ops.stft(x, 11, 4, fft_length, **settings)
    assert_allclose(ops.stft(x, 11, 4, fft_length, **settings), expected, atol=1e-5)
    bins = noise(*expected[0].shape), noise(*expected[0].shape)
    ours, theirs = (module.istft(bins, 11, 4, fft_length, **settings) for module in (ops, keras.ops))
    assert_allclose(ours, theirs, atol=1e-5, rtol=1e-4)


LAYERS = [
    ("MelSpectrogram", {}, (4000,)),
    ("MelSpectrogram", MEL | {"sequence_length": 41, "window": "hamming", "mag_exp": 1, "ref_power": -3.0}, (99,)),
    ("MelSpectrogram", MEL | {"window": None, "power_to_db": False, "min_freq": 0, "max_freq": 3000}, (20,)),
    *(
        ("STFTSpectrogram", {"mode": mode, "frame_length": 20, "window": "hamming"}, (75, 2))
        for mode in ("log", "magnitude", "psd", "real", "imag", "stft")
    ),
    *(
        ("STFTSpectrogram", {"mode": "stft", "frame_length": 8, "padding": "same", **more}, shape)
        for more, shape in [
            ({"expand_dims": True, "scaling": "spectrum", "periodic": True, "frame_step": 3}, (41, 2)),
            ({"data_format": "channels_first", "scaling": None, "fft_length": 32}, (2, 41)),
            ({"data_format": "channels_first", "expand_dims": True, "window": list(range(8))}, (2, 41)),
        ]
    ),
]


@pytest.mark.parametrize(("name", "settings", "shape"), LAYERS)
def test_layers_and_their_files(name, settings, shape, keras, tmp_path):
    ours, theirs = (
        library.Sequential([library.Input(shape), getattr(library.layers, name)(**settings)])
        for library in (mila, keras)
    )
    assert ours.layers[0].get_config().keys() == theirs.layers[0].get_config().keys()
    for found, expected in zip(ours.weights, theirs.weights, strict=True):
        assert (found.name, found.trainable) == (expected.name, expected.trainable)
        assert_allclose(found.numpy(), expected.numpy(), atol=1e-5)
    x = noise(2, *shape)
    ours.save(tmp_path / "ours.keras")
    theirs.save(tmp_path / "theirs.keras")
    for model in (
        ours,
        mila.saving.load_model(tmp_path / "theirs.keras"),
        keras.saving.load_model(tmp_path / "ours.keras"),
    ):
        assert_allclose(model(x), theirs(x), rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize(("name", "settings", "shape"), [LAYERS[1], LAYERS[5]])
def test_gradients(name, settings, shape, keras):
    import jax

    ours, theirs = (getattr(module, name)(**settings) for module in (layers, keras.layers))
    x = noise(1, *shape)
    weights = noise(*theirs(x).shape)
    with mila.GradientTape() as tape:
        total = ops.sum(ours(inputs := ops.array(x)) * weights)
    kernels = [kernel.value for kernel in theirs.weights]
    dx, dkernels = jax.grad(lambda x, w: (theirs.stateless_call(w, [], x)[0] * weights).sum(), (0, 1))(x, kernels)
    for found, expected in zip(tape.gradient(total, [inputs, *ours.weights]), [dx, *dkernels], strict=True):
        assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())


def test_angles(keras):
    """The first and last bins are real, so rounding decides between π and −π there."""
    x = noise(2, 75, 1)
    ours, theirs = (np.asarray(module.STFTSpectrogram("angle", 16)(x)) for module in (layers, keras.layers))
    assert_allclose(np.exp(1j * ours), np.exp(1j * theirs), atol=1e-3)


def test_a_file_of_keras_keeps_its_floor_for_the_whole_batch(keras, tmp_path):
    x, path = noise(2, 100) * np.float32([[1], [1e-5]]), tmp_path / "model.keras"
    theirs = keras.Sequential([keras.Input((100,)), keras.layers.MelSpectrogram(**MEL)])
    theirs.save(path)
    for _ in range(2):
        loaded = mila.saving.load_model(path)
        assert_allclose(loaded(x), theirs(x), atol=1e-3)
        loaded.save(path)
    assert_allclose(layers.MelSpectrogram(**MEL)(x), [theirs(clip[None])[0] for clip in x], atol=1e-3)


@pytest.mark.parametrize("length", [None, 40, 140])
def test_wav_files(length, tmp_path):
    import tensorflow as tf

    soundfile.write(path := tmp_path / "a.wav", noise(100, 2), 8000)
    expected, _ = tf.audio.decode_wav(path.read_bytes(), desired_samples=length or -1)
    assert_array_equal(audio.decode(path, None, length), expected.numpy(), strict=True)


def test_transforms_in_a_graph_are_saved_as_keras_saves_them(keras, tmp_path):
    def build(k):
        x = k.Input((64,))
        frames = k.ops.stft(x, 16, 8, 16)
        return k.Model(x, k.ops.istft(frames, 16, 8, 16, length=64) + k.ops.irfft(k.ops.rfft(x)))

    x = np.random.default_rng(0).normal(size=(2, 64)).astype("float32")
    for writer, reader in ((mila, keras), (keras, mila)):
        build(writer).save(tmp_path / "model.keras")
        np.testing.assert_allclose(reader.saving.load_model(tmp_path / "model.keras")(x), 2 * x, atol=1e-4)

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mila
from mila import initializers, layers, ops
from mila.layers.audio.stft import _leading_bits
from tests.layers.checks import CHECKS, Case
from tests.ops import rows_signal

rng = np.random.default_rng(0)
Mel = partial(layers.MelSpectrogram, fft_length=64, sequence_stride=16, num_mel_bins=6)
Stft = partial(layers.STFTSpectrogram, frame_length=32)
MODES = "log", "magnitude", "psd", "real", "imag", "angle", "stft"
CASES = [
    Case(Mel, [(100,)]),
    Case(partial(Mel, window=np.hamming(40), sequence_length=40, power_to_db=False, mag_exp=1), [(100,)]),
    Case(Stft, [(100, 2)]),
    Case(partial(Stft, "stft", window=np.hamming(32), padding="same", expand_dims=True), [(100, 2)]),
]


def noise(*shape):
    return rng.uniform(-1, 1, shape).astype("float32")


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)
@pytest.mark.parametrize("case", CASES, ids=str)
def test_layer(case, check, device):
    check(case)


def test_mel_against_numpy(run):
    x = noise(2, 100)
    real, imag = rows_signal.stft(x.astype("float64"), 64, 16, 64)
    edges, mels = np.linspace(np.log(720), np.log(8700), 8), np.log(700 + np.arange(33) * 250)
    filters = np.array([np.interp(mels, edges[band : band + 3], [0, 1, 0]) for band in range(6)])
    assert_allclose(run(Mel())(x), 10 * np.log10(filters @ (real**2 + imag**2).swapaxes(1, 2)), atol=1e-4)


def test_a_clip_does_not_depend_on_its_batch(device):
    x, layer = noise(2, 100) * np.float32([[1], [1e-4]]), Mel(top_db=10)
    together = np.asarray(layer(x))
    assert_allclose(together, [layer(clip) for clip in x], atol=1e-4)
    assert_allclose(np.ptp(together, (1, 2)), 10, atol=1e-4)


def test_what_is_split_off_for_tf32_fits_in_it(run):
    high = np.asarray(run(_leading_bits)(ops.array(x := noise(1000))))
    assert not (high.view("uint32") % 2**13).any()
    assert_allclose(high, x, rtol=2**-11)


def test_quiet_bins_survive_a_product_large_enough_for_tf32(run):
    x = np.float32(np.sin(np.arange(16000) * np.pi / 4) + 1e-4 * np.sin(np.arange(16000) * np.pi * 100 / 128))
    layer = layers.STFTSpectrogram("magnitude", periodic=True, scaling=None)
    bins = np.asarray(run(layer)(np.tile(x[:, None], (8, 1, 1))))
    assert_allclose(bins[..., 100], 64e-4, rtol=0.02)
    assert bins[..., 40:90].max() < 5e-4


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16", "float16"])
@pytest.mark.parametrize(
    ("make", "shape", "is_power"),
    [
        (Mel, (200,), False),
        (partial(Mel, power_to_db=False), (200,), True),
        (Stft, (200, 1), False),
        (partial(Stft, "psd"), (200, 1), True),
    ],
)
def test_16_bit_policies_round_only_the_result(make, shape, is_power, policy, device):
    x = np.float32(1e5 * np.sin(np.arange(200))).reshape(1, *shape) + 100 * noise(1, *shape)
    expected = np.asarray(make()(x))
    mila.config.set_dtype_policy(policy)
    model = mila.Sequential([mila.Input(shape), make()])
    dtype = "float32" if is_power and model.compute_dtype == "float16" else model.compute_dtype
    assert model.outputs[0].dtype == dtype
    for found in model(x), model.predict_on_batch(x), make()(x):
        assert_allclose(np.asarray(found, "float32"), expected, rtol=2**-8, atol=1e-3)


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        *((partial(Mel, mag_exp=exponent), (2, 200)) for exponent in (0.5, 1, 2)),
        *((partial(Stft, mode), (2, 200, 1)) for mode in MODES),
    ],
)
def test_gradients_are_finite_on_silence(make, shape, run):
    layer, x = make(), noise(*shape)
    x[0], x[1, 100:] = 0, 0
    layer.build(shape)

    def gradients(x):
        with mila.GradientTape() as tape:
            total = ops.sum(layer(x))
        return tape.gradient(total, [x, *layer.weights])

    for gradient in run(gradients)(ops.array(x)):
        assert np.isfinite(gradient).all()
        assert np.any(gradient)


@pytest.mark.parametrize(("make", "channels", "shape"), [(Mel, (), (6, None)), (Stft, (2,), (None, 34))])
def test_clips_of_any_length_train_and_are_saved(make, channels, shape, device, tmp_path):
    head = layers.Lambda(lambda y: ops.mean(y, (1, 2))[:, None]), layers.Dense(1)
    model = mila.Sequential([mila.Input((None, *channels)), make(), *head])
    assert model.layers[0].output.shape == (None, *shape)
    model.compile("adam", "mse")
    before = model.get_weights()
    for samples in 90, 130:
        model.train_on_batch(x := noise(4, samples, *channels), np.ones(4))
    assert not any(map(np.array_equal, before, model.get_weights()))
    model.save(tmp_path / "model.keras")
    assert_array_equal(mila.saving.load_model(tmp_path / "model.keras")(x), model(x))


def test_the_initializer_is_the_fourier_basis():
    real, imag = (initializers.STFT(side, None)((1000, 1, 513), "float64")[:, 0] for side in ("real", "imag"))
    assert_allclose(real + 1j * imag, np.fft.rfft(np.eye(1000), 1024), atol=1e-14)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Mel(sequence_length=65), "fft_length"),
        (lambda: Mel(min_freq=9000), "min_freq"),
        (lambda: Mel(window="round"), "window"),
        (lambda: Mel()(noise(2, 100, 1)), "squeeze"),
        (lambda: Stft("loud"), "mode"),
        (lambda: Stft(frame_step=33), "frame_step"),
        (lambda: Stft(fft_length=16), "fft_length"),
        (lambda: Stft(window=("kaiser", 8)), "a name or a vector"),
        (lambda: Stft(window=np.ones(8))(noise(2, 100, 1)), "32 values"),
        (lambda: Stft()(noise(2, 31, 1)), "does not fit"),
        (lambda: initializers.STFT()((32, 17)), "frame_length, 1, bins"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()

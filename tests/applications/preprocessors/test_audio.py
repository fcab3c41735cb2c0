import json

import numpy as np
import pandas as pd
import pytest
import soundfile

from mila.applications.preprocessors.audio import Speech


def speech(**options):
    return Speech({"preprocessor_config.json": json.dumps({"chunk_length": 1, **options}).encode()})


def tone(rate=16000, seconds=0.5, hertz=1000):
    return np.sin(2 * np.pi * hertz * np.arange(rate * seconds) / rate) / 2


def test_a_tone_is_in_its_band_and_silence_80_db_below():
    features = speech().batch(tone())
    assert (features.shape, features.dtype) == ((1, 80, 100), "float32")
    assert set(features[0, :, 2:48].argmax(0)) == {26}  # 1 kHz is 15 of 45.2 mels, which have 81 steps.
    np.testing.assert_array_equal(features[0, :, 53:], features.max() - 2)


def test_long_audio_has_all_its_frames_and_no_seams():
    features = speech().features(tone(seconds=25.005).astype("float32"))
    assert features.shape == (80, 2500)
    assert np.ptp(features[:, 2:-2], axis=1).max() < 1e-4


@pytest.mark.parametrize(("suffix", "rate"), [("wav", 44100), ("flac", 8000), ("aiff", 16000)])
def test_files_and_arrays_become_mono_at_the_models_rate(suffix, rate, tmp_path):
    stereo = np.outer(tone(rate), [1.5, 0.5])
    soundfile.write(path := tmp_path / f"tone.{suffix}", stereo, rate)
    for samples in (speech().samples(path), speech().samples(str(path), 22050), speech().samples(stereo, rate)):
        assert samples.dtype == "float32"
        np.testing.assert_allclose(samples[200:-200], tone()[200:-200], atol=1e-3)


@pytest.mark.parametrize(("dtype", "full", "zero"), [("int16", 2**15, 0), ("int32", 2**31, 0), ("uint8", 128, 128)])
def test_integers_are_scaled(dtype, full, zero):
    wave = np.array([-1, -0.5, 0, 0.25])
    np.testing.assert_array_equal(speech().samples((wave * full + zero).astype(dtype)), wave)


def test_one_clip_or_many(tmp_path):
    soundfile.write(path := tmp_path / "tone.wav", tone(), 16000, "FLOAT")
    expected, stereo = speech().batch(tone()), np.stack([tone()] * 2, axis=1)
    for one in (path, tone().tolist(), tone()[None], stereo, [tone()]):
        np.testing.assert_array_equal(speech().batch(one), expected)
    for two in ([path, tone()], stereo.T, np.stack([stereo] * 2), pd.Series([str(path)] * 2)):
        np.testing.assert_array_equal(speech().batch(two), [expected[0]] * 2)


@pytest.mark.parametrize(
    ("clip", "message"),
    [
        (tone(seconds=1.01), "transcribe"),
        (tone() * np.nan, "finite"),
        (tone() * 2**15, "Scale them"),
        (np.arange(9), "int64"),
        (np.zeros((5, 0)), "shape"),
        (np.zeros((2, 500)), "shape"),
        (None, "path or an array"),
        ({"array": tone()}, "path or an array"),
    ],
)
def test_a_wrong_clip_is_named(clip, message):
    with pytest.raises(ValueError, match=f"lip 1.*{message}"):
        speech().batch([tone(), clip])


def test_a_rate_in_kilohertz_is_refused():
    with pytest.raises(ValueError, match="sample_rate"):
        speech().samples(tone(), 44.1)


@pytest.mark.parametrize(
    ("name", "value"), [("dither", 0.1), ("feature_extractor_type", "Wav2Vec2FeatureExtractor"), ("n_fft", 10**9)]
)
def test_settings_that_cannot_be_followed_are_named(name, value):
    with pytest.raises(ValueError, match=name):
        speech(**{name: value})

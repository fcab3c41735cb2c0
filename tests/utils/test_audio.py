import re
import struct
import wave

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mila.utils import audio

soundfile = pytest.importorskip("soundfile")

RATE = 16000


def tones(rate, seconds=1.0, hertz=(440, 1000)):
    return 0.5 * np.sin(2 * np.pi * np.outer(np.arange(round(rate * seconds)) / rate, hertz))


@pytest.fixture
def written(tmp_path):
    def written(name, samples=None, rate=RATE, **options):
        soundfile.write(tmp_path / name, tones(rate) if samples is None else samples, rate, **options)
        return tmp_path / name

    return written


def assert_refused(path, function=audio.decode):
    with pytest.raises(ValueError, match=re.escape(str(path))):
        function(path)


def test_extensions():
    assert {".wav", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff"} <= set(audio.extensions())
    assert not {".raw", ".pcm", ".mat", ".wavex"} & set(audio.extensions())


@pytest.mark.parametrize(("length", "expected"), [(None, [-1, 0.5, 32767 / 32768]), (2, [-1, 0.5])])
def test_16_bits_are_divided_by_32768(length, expected, tmp_path):
    with wave.open(str(path := tmp_path / "größe 音.wav"), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(struct.pack("<3h", -32768, 16384, 32767))
    assert_array_equal(audio.decode(path, None, length), np.float32(expected)[:, None], strict=True)
    assert_array_equal(audio.decode(str(path), 8000, 5)[2:, 0], [32767 / 32768, 0, 0])
    assert audio.describe(path) == (8000, 1)


@pytest.mark.parametrize(
    ("name", "options", "tolerance"),
    [
        ("a.wav", {"subtype": "PCM_U8"}, 2**-7),
        *(("a.wav", {"subtype": subtype}, 2**-23) for subtype in ("PCM_24", "PCM_32", "FLOAT", "DOUBLE")),
        ("a.wav", {"format": "WAVEX", "subtype": "PCM_24"}, 2**-23),
        *((f"a.{suffix}", {}, 2**-15) for suffix in ("flac", "aiff", "au", "caf", "w64", "rf64", "nist")),
        ("misnamed.wav", {"format": "FLAC"}, 2**-15),
        ("a.ogg", {}, 0.05),
        ("a.opus", {"format": "OGG", "subtype": "OPUS"}, 0.05),
        ("a.mp3", {}, 0.05),
    ],
)
def test_each_format_reads_whole_and_is_refused_when_truncated(name, options, tolerance, written):
    path = written(name, tones(RATE, 5), **options)
    samples = audio.decode(path)
    assert (samples.shape, samples.dtype, audio.describe(path)) == ((5 * RATE, 2), "float32", (RATE, 2))
    assert_allclose(samples[1000:-1000], tones(RATE, 5)[1000:-1000], atol=tolerance)
    assert_array_equal(audio.decode(path, length=5000), samples[:5000])
    whole = path.read_bytes()
    for kept in (0, 10, 30, len(whole) * 3 // 4, len(whole) - 20):
        path.write_bytes(whole[:kept])
        assert_refused(path)


def with_size(wav, at, size):
    return wav[:at] + struct.pack("<I", size) + wav[at + 4 :]


@pytest.mark.parametrize(
    "edited",
    [
        lambda wav: with_size(wav[:36] + b"JUNK\3\0\0\0abc\0" + wav[36:], 4, len(wav) + 4),
        lambda wav: with_size(wav + b"LIST\4\0\0\0INFO", 4, len(wav) + 4),
        lambda wav: with_size(wav, 4, len(wav)),
        lambda wav: with_size(with_size(wav, 4, 2**32 - 1), 40, 2**32 - 1),
        lambda wav: with_size(with_size(wav, 4, 0x7FFFF024), 40, 0x7FFFF000),
    ],
    ids=["odd chunk", "chunk at the end", "wrong total", "piped from ffmpeg", "piped from sox"],
)
def test_headers_as_programs_write_them(edited, written):
    path = written("a.wav")
    clean = audio.decode(path)
    path.write_bytes(edited(path.read_bytes()))
    assert_array_equal(audio.decode(path), clean)


def test_truncation_shows_behind_many_chunks(written):
    wav = (path := written("a.wav")).read_bytes()
    path.write_bytes(wav[:36] + b"JUNK\3\0\0\0abc\0" * 400 + wav[36:-100])
    assert_refused(path)


def test_a_flac_from_a_pipe_and_a_tagged_ogg(written):
    flac, ogg = written("a.flac"), written("a.ogg")
    clean = audio.decode(flac), audio.decode(ogg)
    flac.write_bytes(with_size(flac.read_bytes(), 22, 0))
    ogg.write_bytes(ogg.read_bytes() + b"TAG" + bytes(125))
    assert_array_equal((audio.decode(flac), audio.decode(ogg)), clean)


def test_an_mp3_that_does_not_state_its_length_is_not_taken_for_truncated(written):
    path = written("a.mp3", rate=44100, bitrate_mode="CONSTANT", compression_level=0.5)
    whole = path.read_bytes()
    tag = b"ID3\3\0\0\0\0\x10\0" + bytes(2048)
    path.write_bytes(tag + whole.replace(b"Info", bytes(4), 1))
    assert 44100 <= len(audio.decode(path)) < soundfile.info(path).frames
    path.write_bytes(tag + whole[:-3000])
    assert_refused(path)


def test_files_without_sound_are_refused(written, tmp_path):
    (tmp_path / "page.au").write_text("<html>Not found</html>" * 100)
    for path in tmp_path / "page.au", written("empty.wav", np.zeros(0)):
        assert_refused(path)
        assert_refused(path, audio.describe)
    assert_refused(written("nan.wav", np.array([0, np.nan]), subtype="FLOAT"))
    with pytest.raises(FileNotFoundError):
        audio.decode(tmp_path / "missing.wav")


def test_no_more_is_read_than_is_needed(written):
    path = written("a.wav", np.append(np.zeros(2000), np.nan), subtype="FLOAT")
    assert audio.decode(path, None, 2000).shape == (2000, 1)
    assert audio.decode(path, 8000, 900).shape == (900, 1)


@pytest.mark.parametrize(("old", "new"), [(44100, 16000), (48000, 16000), (8000, 22050), (8001, 8000)])
def test_resampling_keeps_the_band_in_time_and_level(old, new, written):
    hertz = 100, 0.45 * min(old, new)
    path = written("a.wav", tones(old, hertz=hertz), old, subtype="FLOAT")
    samples = audio.decode(path, new)
    assert (samples.shape, samples.dtype) == ((new, 2), "float32")
    assert_allclose(samples[200:-200], tones(new, hertz=hertz)[200:-200], atol=5e-5)
    assert_allclose(audio.decode(path, new, 777), samples[:777], atol=1e-6)
    assert_array_equal(audio.decode(path, new, new + 5), np.pad(samples, [(0, 5), (0, 0)]))


def test_what_the_new_rate_cannot_hold_loses_90_decibels(written):
    path = written("a.wav", tones(44100, hertz=(8010, 8100, 9000, 20000)), 44100, subtype="FLOAT")
    assert np.abs(audio.decode(path, 16000)[200:-200]).max() < 0.5 * 10 ** (-90 / 20)


@pytest.mark.parametrize(("samples", "expected"), [(1, 0), (2, 1), (7, 3)])
def test_resampling_a_few_samples(samples, expected, written):
    assert audio.decode(written("a.wav", np.full(samples, 0.5), 44100), 16000).shape == (expected, 1)

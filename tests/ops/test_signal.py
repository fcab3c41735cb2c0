import numpy as np
import pytest
from numpy.testing import assert_allclose

import mila
from mila import layers, ops
from mila.backend.core import Spec
from mila.compiler import passes
from mila.compiler.function import trace
from mila.graph import primitives
from mila.graph.scope import scope
from tests.ops import rows_signal

rng = np.random.default_rng(0)


def joined(pair):
    return np.asarray(pair[0]) + 1j * np.asarray(pair[1])


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 5e-7), ("float64", 2e-15)])
@pytest.mark.parametrize("n", [2, 13, 34, 400, 1001, 1009, 2048, 65537])
def test_any_length_is_accurate(n, dtype, tolerance, device):
    x = rng.normal(size=(2, n)).astype(dtype)
    expected, found = np.fft.rfft(x.astype("float64")), ops.rfft(ops.array(x, dtype))
    assert found[0].dtype == found[1].dtype == dtype
    assert np.linalg.norm(joined(found) - expected) < tolerance * np.linalg.norm(expected)
    assert np.linalg.norm(np.asarray(ops.irfft(found, n)) - x) < 2 * tolerance * np.linalg.norm(x)


@pytest.mark.parametrize("n", [2**16, 44100, 65537])
def test_the_graph_is_small_and_has_no_product_that_a_gpu_would_round(n):
    graph, _ = trace(ops.fft, [(Spec((3, n), "float32"),) * 2], {})
    nodes = passes.optimize(graph).nodes
    assert 4 <= len(nodes) < 80
    assert not any(node.op is primitives.matmul for node in nodes)
    assert max(y.size for node in nodes for y in node.results) <= 3 * 2.25 * n


def test_a_tape_keeps_none_of_the_terms():
    x = ops.ones((3, 400))
    with mila.GradientTape():
        ops.fft((x, x))
        assert sum(y.size for node in scope.tapes[0].nodes for y in node.results) == 2 * x.size


def test_a_quiet_tone_shows_beside_a_loud_one(run):
    time = np.arange(40000) / 1024
    x = np.float32(np.sin(2 * np.pi * 100 * time) + 1e-5 * np.sin(2 * np.pi * 300 * time))
    bins = np.abs(joined(run(lambda x: ops.stft(x, 1024, 256, 1024, center=False))(x)))
    assert_allclose(bins[:, 300], 256e-5, rtol=0.01)


def test_16_bits_do_not_overflow(device):
    real, _ = ops.rfft(ops.full((512,), 1000, "float16"))
    assert (real.dtype, float(real[0])) == ("float32", 512000)


@pytest.mark.parametrize("settings", [(400, 160, 512), (64, 16, 64), (33, 1, 33)])
def test_istft_undoes_stft(settings, run):
    x = rng.normal(size=(2, 1000)).astype("float32")
    assert_allclose(run(lambda x: ops.istft(ops.stft(x, *settings), *settings, length=1000))(x), x, atol=5e-6)


@pytest.mark.parametrize("samples", [1, 2, 5, 8, 9])
def test_a_signal_shorter_than_its_margin_is_reflected_again(samples, device):
    x = rng.normal(size=samples).astype("float32")
    assert_allclose(ops.stft(x, 16, 4, 16), rows_signal.stft(x, 16, 4, 16), atol=1e-5)


def test_no_rows(device):
    assert ops.stft(ops.zeros((0, 50)), 16, 4, 16)[0].shape == (0, 13, 9)


def test_second_derivatives(device):
    """By Parseval's theorem, the energy of the bins is n times that of the samples."""
    x = ops.array(rng.normal(size=20), "float32")
    with mila.GradientTape() as outer:
        with mila.GradientTape() as inner:
            real, imag = ops.fft((x, ops.zeros(20)))
            energy = ops.sum(real * real + imag * imag)
        total = ops.sum(inner.gradient(energy, x))
    assert_allclose(outer.gradient(total, x), 40, rtol=1e-5)


def test_in_a_loop(run):
    x = rng.normal(size=(9, 3, 20)).astype("float32")
    assert_allclose(run(lambda x: ops.map(lambda row: ops.rfft(row)[1], x))(x), np.fft.rfft(x).imag, atol=1e-5)


def test_a_mask_of_steps_passes_a_transform_of_their_features():
    x = np.float32([[[1, 2, 3, 4], [0, 0, 0, 0], [1, 0, 0, 1]]] * 2)
    assert ops.rfft(layers.Masking()(x))[0]._keras_mask.tolist() == [[True, False, True]] * 2


@pytest.mark.parametrize(
    ("function", "known", "unknown"),
    [
        (lambda x: ops.fft((x, x))[0], (1000,), (None,)),
        (lambda x: ops.rfft(x)[0], (501,), (None,)),
        (lambda x: ops.irfft(ops.rfft(x, 512)), (512,), (512,)),
        (lambda x: ops.extract_sequences(x, 400, 160), (4, 400), (None, 400)),
        (lambda x: ops.stft(x, 400, 160, 512)[1], (7, 257), (None, 257)),
        (lambda x: ops.stft(x, 400, 160, 512, center=False)[1], (4, 257), (None, 257)),
        (lambda x: ops.istft(ops.stft(x, 512, 256, 512), 512, 256, 512), (768,), (None,)),
        (lambda x: ops.istft(ops.stft(x, 512, 256, 512), 512, 256, 512, 900), (900,), (900,)),
    ],
)
def test_symbolic_tensors(function, known, unknown, device):
    assert function(mila.Input((1000,))).shape == (None, *known)
    model, x = mila.Model(inputs := mila.Input((None,)), function(inputs)), np.float32(rng.normal(size=(2, 1000)))
    assert model.output_shape == (None, *unknown)
    assert_allclose(model.predict_on_batch(x), function(x), atol=1e-4)

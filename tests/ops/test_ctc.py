"""CTC as an op and as a loss, beyond the short rows of the table."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mila
from mila import layers, losses, ops

RNG = np.random.default_rng(0)
LOGITS = RNG.normal(size=(3, 6, 4)).astype("float32")
LABELS, LENGTHS, FRAMES = np.array([[1, 1, 3], [2, 3, 0], [3, 0, 0]]), np.array([3, 2, 1]), np.array([6, 4, 2])
ARE_FRAMES = np.arange(6) < FRAMES[:, None]


def with_gradient(labels, logits, *lengths):
    with mila.GradientTape() as tape:
        loss = ops.ctc_loss(labels, logits, *lengths)
    return loss, tape.gradient(loss, logits)


def test_a_long_sequence_keeps_its_precision(device):
    """With even chances, the loss follows from the number of paths."""
    frames, labels, classes = 3000, np.arange(200)[None] % 29 + 1, 30
    arguments = [200], [frames]
    compiled = mila.jit(lambda logits: with_gradient(labels, logits, *arguments))
    loss, _ = compiled(ops.zeros((1, frames, classes)))
    assert_allclose(loss, [frames * math.log(classes) - math.log(math.comb(frames + 200, 400))], rtol=2e-6)
    logits = 3 * RNG.normal(size=(1, frames, classes)).astype("float32")
    assert_allclose(compiled(ops.array(logits))[1], compiled(ops.array(logits, "float64"))[1], atol=1e-3)


def test_padding_may_hold_anything(run):
    spoilt = np.where(LABELS > 0, LABELS, -7), np.where(ARE_FRAMES[..., None], LOGITS, np.nan)
    found, expected = (run(with_gradient)(*map(ops.array, x), LENGTHS, FRAMES) for x in (spoilt, (LABELS, LOGITS)))
    assert_array_equal(found[0], expected[0])
    assert_array_equal(found[1], expected[1])


def test_a_class_that_cannot_occur_leaves_the_gradient_finite(device):
    logits = np.where(np.arange(4) == 2, -np.inf, LOGITS[:1])
    loss, gradient = with_gradient(LABELS[:1], ops.array(logits), [3], [6])
    assert_allclose(loss, ops.ctc_loss([[1, 1, 2]], logits[..., [0, 1, 3]], [3], [6]), rtol=1e-6)
    assert np.isfinite(gradient).all()


def test_the_output_of_a_softmax_does_not_go_through_another(device):
    chances = ops.softmax(LOGITS)
    assert_allclose(losses.ctc(LABELS, chances), losses.ctc(LABELS, LOGITS), rtol=1e-6)
    assert_allclose(*(ops.ctc_decode(x, FRAMES, "beam_search")[1] for x in (chances, LOGITS)), rtol=1e-6)


def test_the_loss_skips_blanks_wherever_they_pad_the_labels(device):
    expected = ops.ctc_loss(LABELS, LOGITS, LENGTHS, [6] * 3)
    assert_allclose(losses.ctc([[1, 1, 3], [2, 0, 3], [0, 0, 3]], LOGITS), expected, rtol=1e-6)


def test_a_row_that_weighs_nothing_may_lack_frames(run):
    loss, logits = run(losses.CTC(reduction="sum").__call__), LOGITS[:, :3]
    assert_allclose(loss(LABELS, logits, np.float32([0, 1, 1])), loss(LABELS[1:], logits[1:]), rtol=1e-6)
    with pytest.raises(ValueError, match="CTC 'ctc' needs a frame for each label"):
        np.asarray(loss(LABELS, logits))


@pytest.mark.parametrize("loss", ["ctc", losses.CTC()], ids=["function", "object"])
def test_a_model_leaves_out_masked_frames_and_learns(loss, device):
    model = mila.Sequential([layers.Masking(), layers.Dense(32, "relu"), layers.Dense(4)])
    model.compile(mila.optimizers.Adam(0.05), loss, metrics=[losses.ctc])
    x = LOGITS * ARE_FRAMES[..., None]
    expected = np.mean(np.asarray(ops.ctc_loss(LABELS, model.predict(x, verbose=0), LENGTHS, FRAMES)))
    assert model.evaluate(x, LABELS, verbose=0) == pytest.approx([expected] * 2, rel=1e-5)
    model.fit(x, LABELS, epochs=60, verbose=0)
    (found,), _ = ops.ctc_decode(model.predict(x, verbose=0), FRAMES, "beam_search")
    assert_array_equal(np.maximum(np.asarray(found)[:, :3], 0), LABELS)


def test_a_model_of_any_length_is_saved(tmp_path, device):
    inputs = [mila.Input(shape, dtype=dtype) for shape, dtype in [((None,), "int32"), ((None, 4), "float32")]]
    inputs += [mila.Input((1,), dtype="int32") for _ in range(2)]

    def outputs(labels, logits, lengths, frames):
        decoded = (ops.ctc_decode(logits, frames, strategy)[0][0] for strategy in ("greedy", "beam_search"))
        return [ops.ctc_loss(labels, logits, lengths, frames), *decoded]

    model = mila.Model(inputs, outputs(*inputs))
    assert model.output_shape == [(None,), (None, None), (None, None)]
    model.save(tmp_path / "model.keras")
    data = [LABELS, LOGITS, LENGTHS[:, None], FRAMES[:, None]]
    found = mila.saving.load_model(tmp_path / "model.keras").predict(data, verbose=0)
    for got, wanted in zip(found, outputs(*data), strict=True):
        assert_allclose(got, wanted, rtol=1e-5)


def test_a_beam_search_shows_a_nan(device):
    assert np.isnan(ops.ctc_decode(LOGITS * np.nan, FRAMES, "beam_search", 3)[1]).all()
